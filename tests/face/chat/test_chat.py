"""`meshd chat` against real daemons. `study` is a Hand and a Mind, behind a proxy."""

import shlex
import subprocess
from contextlib import closing

import pytest
from rich.text import Text

from meshd_nodes.face.chat import panels, screen
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.pending import PendingCall
from meshd_nodes.mind.models.settings import Price
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Question
from meshd_protocol.messages import runs as run_messages
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.messages.links import Empty
from tests.devices import eventually, pair
from tests.face.chat.rig import chatting, on_asyncio
from tests.mind.rig import Mind
from tests.policies import ask, set_policy
from tests.proxy import Proxy
from tests.scripted_model import Call, Cut, Say, ScriptedModel, Stall

HOSTILE = "[bold red]m[/] [@click=app.quit]c[/] <b>h</b> \x1b[2J\x1b]0;t\x07 \u202e"
AS_TEXT = r"[bold red]m[/] [@click=app.quit]c[/] <b>h</b> \x1b[2J\x1b]0;t\x07 \u202e"


@pytest.fixture(scope="module")
def study(module_device, laptop):
    study = module_device("study")
    with closing(Proxy(study)) as study.proxy:
        pair(laptop, study, at=study.proxy.address)
        yield study


@pytest.fixture(scope="module")
def shared_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(autouse=True)
def model(shared_model, laptop, study):
    shared_model.reset()
    for device in (laptop, study):
        shared_model.install(device.state)
    for kept in (laptop.state / "chat").glob("*"):
        kept.unlink()
    grant(study, laptop, "operator")
    study.proxy.heal()
    eventually(lambda: laptop.sees(study))
    yield shared_model
    for device in (laptop, study):  # After a failure, so that it does not fail the next test too.
        for each in conversations(device):
            if each["state"] == "running":
                device.request("conversation.stop", {"conversation": each["id"]})
    assert shared_model.rejected == []


def grant(study, laptop, face):
    allowed = ({"effect": "allow", "tool": "run", "command": word} for word in ("cat", "sleep"))
    set_policy(study, {laptop: {"access": "admin", "approver": True, "face": face}}, *allowed)


def conversations(device):
    return device.request("conversation.list")["conversations"]


@pytest.mark.needs("bwrap")
@on_asyncio
async def test_an_answer_streams_and_a_call_folds_open_to_its_live_output(laptop, study, model):
    (study.shared / "log").write_text("".join(f"line {n}\n" for n in range(6)))
    run = Call("run", device="study", command="cat log; sleep 99")
    model.script(Say("# Plan\n\nSome **bold** ", gate := Stall(), "words.", run))
    async with chatting(laptop, size=(120, 36)) as you:
        await you.sees("● laptop this device", "● study online", "+ New on study")
        await you.say("Look.")
        await you.sees("Some bold", "● running", without="**")
        gate.release()
        await you.sees("Some bold words.", "line 5", "tokens · context", without="line 0")
        await you.click("study run")
        await you.sees("command: cat log; sleep 99", "line 0")
        await you.press("tab", "enter")
        await you.sees("line 5", without="line 0")
        await you.press("escape", "escape")
        await you.sees("cancelled", "Stopped.")


@on_asyncio
async def test_input_is_queued_taken_back_interjected_held_and_resumed(laptop, model):
    model.script(
        Say(first := Stall(), Call("devices")), Say(silent := Stall()), "The held one ran."
    )
    async with chatting(laptop) as you:
        await you.say("Begin.")
        await you.until(first.reached.is_set)
        await you.say("Latr.")
        await you.sees("queued   Latr.")
        await you.press("up")
        await you.until(lambda: you.draft == "Latr.")
        await you.press("left", "left", "e", "enter")
        await you.say("Also this.", "ctrl+s")
        await you.sees("queued   Later.", "joining  Also this.")
        first.release()
        await you.until(silent.reached.is_set)
        assert model.requests[-1].said == ["Begin.", "Also this."]

        await you.press("escape")
        await you.sees("Stopped.", "held     Later.")
        await you.until(model.requests[-1].closed.is_set)
        await you.press("ctrl+g")
        await you.sees("The held one ran.", without="held     ")


@on_asyncio
async def test_an_approval_shows_its_whole_diff_and_typing_cannot_answer_it(laptop, study, model):
    (file := study.shared / "a.txt").write_text("old\n")
    long = "".join(f"row {n}\n" for n in range(25))
    write = {"device": "study", "path": "a.txt"}
    model.script(
        Say(Call("write_file", **write, content="new\n")),
        Say(Call("write_file", **write, content=long)),
        Say(Call("write_file", **write, content="unasked\n")),
        "Written.",
    )
    async with chatting(laptop) as you:
        await you.say("Write.")
        await you.sees("wants to call write_file on study", "│ -old", "│ +new")
        await you.until(lambda: you.main.card.ready)
        await you.press("y")
        await you.click("Refuse")
        await you.sees("+row 0", "more lines", without="+row 24")
        assert (file.read_text(), you.draft) == ("old\n", "y")

        await you.answer("ctrl+t")  # It only makes room to read the rest.
        await you.sees("+row 6")
        await you.press("pagedown", "pagedown")
        await you.sees("+row 24", without="more line")
        assert file.read_text() == "old\n"
        await you.answer("ctrl+t")
        await you.sees("Written.", without="Approve?")
    assert file.read_text() == "unasked\n"
    assert "person, chat" in study.request("audit")["entries"][0]["approved_by"]


@pytest.mark.needs("bwrap")
@on_asyncio
async def test_a_call_from_outside_the_chat_can_be_answered_in_it(laptop, study):
    with laptop.connect("model", "an agent") as agent:
        run = ask(agent, study, "touch made")
        async with chatting(laptop) as you:
            await you.sees("From outside this chat", "│ touch made", "sandboxed and offline")
            await you.press("ctrl+l")
            await you.sees("Devices", without="touch made")
            await you.answer("ctrl+y")  # What is out of sight is only brought back.
            await you.sees("│ touch made")
            assert not (study.shared / "made").exists()
            await you.answer("ctrl+y")
            await you.sees(without="Approve?")
        assert run.wait().state == "succeeded"


@on_asyncio
async def test_the_mode_can_be_chosen_and_a_refusal_is_shown(laptop, study, model):
    model.script(Say(Call("info", device="study")), "Refused, then.")
    async with chatting(laptop, "study") as you:
        await you.press("shift+tab", "up", "enter")
        await you.say("Look.")
        await you.sees("the mode is strict", "strict mode", without="1 h")
        await you.answer("ctrl+r")
        await you.sees("Denied by laptop", "Refused, then.")
        await you.press("shift+tab", "end", "enter")
        await you.sees("An operator cannot loosen", "strict mode")


@on_asyncio
async def test_refused_input_comes_back_with_the_remedy_and_nothing_is_stored(laptop, study):
    grant(study, laptop, "observer")
    (laptop.state / "model.toml").unlink()
    before = [conversations(device) for device in (laptop, study)]
    for mind, remedy in (("study", "--face operator"), ("local", "meshd model set")):
        async with chatting(laptop, mind, size=(200, 24)) as you:
            await you.type("My words.")
            you.main.action_send(False)
            you.chat.stop()  # Before the refusal can come. Its own failure must not hide that.
            await you.until(lambda: not you.chat.unsent)
            await you.sees(remedy, "My words.", without="sending")
            assert you.draft == "My words."
    assert [conversations(device) for device in (laptop, study)] == before


@on_asyncio
async def test_a_cut_link_shows_keeps_what_was_there_and_ends_in_one_message(laptop, study, model):
    model.script(Say("First half, ", gate := Stall(), "second half."), "And the next.")
    async with chatting(laptop, "study", size=(120, 30)) as you:
        await you.say("Over the link.")
        await you.sees("First half,", "● Over the link.")
        study.proxy.cut()
        gate.release()
        await you.say("Typed meanwhile.")
        await you.sees("study is out of reach", "sending  Typed meanwhile.", "○ study offline")
        await you.sees("It is out of reach.", "Over the link.", "First half,", "not up to date")
        study.proxy.heal()
        await you.sees("First half, second half.", "And the next.", without="out of reach")
        assert you.screen.count("First half") == you.screen.count("Typed meanwhile.") == 1


@on_asyncio
async def test_reopening_mid_answer_keeps_the_conversation_and_the_draft(laptop, model):
    model.script(Say("Void ", Cut()), Say("One ", gate := Stall(), "whole message."))
    async with chatting(laptop) as you:
        await you.say("Talk.")
        await you.sees("One", "Asking the model again", without="Void")
        await you.type("A draft\r\nof two lines")
        for size in ((130, 40), (40, 12), (80, 24)):
            await you.pilot.resize_terminal(*size)
            await you.sees("One", "of two lines")
    async with chatting(laptop, reopen=True) as you:
        await you.sees("Talk.", "One", "● running")
        gate.release()
        await you.sees("One whole message.", "done")
        assert (you.screen.count("One"), you.draft) == (1, "A draft\nof two lines")


@on_asyncio
async def test_unacknowledged_input_is_there_once_after_a_restart(laptop, study, model):
    model.otherwise = lambda request: f"Heard {len(request.said)}."
    before = len(conversations(study))
    async with chatting(laptop, "study") as you:
        study.proxy.tamper = lambda message: [message.data] * message.inbound  # No reply arrives.
        await you.say("Stored, never acknowledged.")
        await you.until(lambda: len(conversations(study)) > before)
        study.proxy.cut()
        await you.say("Never sent.")
        await you.sees("sending  Stored, never", "sending  Never sent.")
    async with chatting(laptop, reopen=True) as you:
        await you.sees("sending  Stored, never", "sending  Never sent.")
        study.proxy.heal()
        await you.sees("Heard 2.", without="sending")
    assert model.requests[-1].said == ["Stored, never acknowledged.", "Never sent."]
    assert len(conversations(study)) == before + 1
    assert not [*(laptop.state / "chat").glob("unsent-*")]


@on_asyncio
async def test_two_minds_stream_at_once_and_nothing_crosses_over(laptop, model):
    model.script(Say("Apples ", late := Stall(), "late."), Say("Pears ", gate := Stall(), "too."))
    async with chatting(laptop, size=(120, 50)) as you:
        await you.say("First topic.")
        await you.sees("Apples")
        await you.type("Draft for the first")
        await you.click("+ New on study")
        await you.sees("study  New conversation", without="Draft for")
        await you.say("Second topic.")
        await you.sees("Pears", "● First topic.")
        late.release()
        await you.sees("  First topic.")
        gate.release()
        await you.sees("Pears too.", without="Apples")
        await you.click("First topic.")
        await you.sees("Apples late.", "Draft for the first", without="Pears")


@on_asyncio
async def test_a_failed_query_is_shown_beside_what_was_known(laptop, study, model):
    model.script("Known answer.")
    async with chatting(laptop, "study", size=(120, 40)) as you:
        await you.say("Known title.")
        await you.sees("Known answer.", "done")
        await you.until(lambda: you.screen.count("Known title.") == 3)
        grant(study, laptop, "none")
        await you.sees("study has not made this")
        assert you.screen.count("Known title.") == 3
        assert "Known answer." in you.screen


@on_asyncio
async def test_a_stopped_daemon_brings_up_no_mind_that_gave_no_grant(new_device):
    pair(desk := new_device("desk"), new_device("attic"), "none")
    async with chatting(desk, size=(120, 40)) as you:
        await you.sees("attic online", "New on desk")
        desk.kill()
        attic = you.main.chat.polls.conversations["attic"]
        await you.until(lambda: attic.failure and attic.failure.code == "no_daemon")
        await you.sees("attic unknown", without="New on attic")


@on_asyncio
async def test_a_mind_killed_mid_turn_shows_as_interrupted_with_its_queue(new_device, model):
    desk = new_device("desk")
    model.install(desk.state)
    model.script(Say("Cut off ", Stall()))
    async with chatting(desk) as you:
        await you.say("Work.")
        await you.sees("Cut off")
        await you.say("Then this.")
        await you.sees("queued   Then this.")
        desk.kill()
        await you.sees("meshd up", "Cut off", "not up to date")
        desk.up()
        await you.sees("Interrupted.", "held     Then this.", without="meshd up")


@on_asyncio
async def test_markup_and_escapes_are_shown_as_text(laptop, study, model):
    (study.shared / "odd").write_text(HOSTILE)
    read = Call("read_file", device="study", path="odd")
    write = Call("write_file", device="study", path=f"[b]x{HOSTILE[-1]}", content=HOSTILE)
    model.script(Say(f"{HOSTILE} &#27;[2J", read, Call("[/x]\x1b")), Say(write))
    with Mind(laptop) as mind:
        place = OpenConversation("local", mind.ask(HOSTILE).id)
    async with chatting(laptop, place=place, size=(160, 60)) as you:
        await you.sees("Approve?", f"+{AS_TEXT}", r"[b]x\u202e", r"[/x]\x1b", "&#27;[2J")
        await you.press("ctrl+o")
        await you.type(HOSTILE)
        # The title, the input, the answer, a result, an argument, the diff and the draft.
        await you.until(lambda: you.screen.count(AS_TEXT) == 7)
        assert you.screen.replace("\n", "").isprintable()
        await you.press("escape")
        await you.sees("Stopped.")


@on_asyncio
async def test_a_long_conversation_opens_at_its_end_and_scrolls_to_its_start(laptop, model):
    model.otherwise = lambda request: f"Answer {len(request.said)}."
    with Mind(laptop) as mind:
        watch = mind.ask("The very first.\n\nSecond line.")
        for number in range(2, 51):
            watch.say(f"Question {number}.")
        watch.ended(50)
    async with chatting(laptop, place=OpenConversation("local", watch.id)) as you:
        await you.sees("Answer 50.")
        assert you.chat.view.after
        await you.press("pageup")
        await you.sees("Answer 46.", without="Answer 50.")
        before = you.screen.splitlines()[1:18]
        with Mind(laptop) as mind:
            mind.request("send", id="more", conversation=you.chat.place.conversation, text="51")
        await you.until(lambda: you.chat.view.head.turn == "more")
        await you.sees("done")
        assert [line[:70] for line in you.screen.splitlines()[1:18]] == [b[:70] for b in before]
        await you.until(
            lambda: you.main.transcript.scroll_home(animate=False) or "▌ Second line." in you.screen
        )
        await you.say("Back to the end.")
        await you.sees("Answer 52.")


@on_asyncio
async def test_selected_text_is_copied(laptop, model):
    model.script("Copy 日本 these words.")
    async with chatting(laptop) as you:
        await you.say("Speak.")
        await you.sees("these words.", "done")
        row = next(n for n, line in enumerate(you.screen.splitlines()) if "Copy" in line)
        await you.pilot.mouse_down(offset=(3, row))
        await you.pilot.hover(offset=(17, row))
        await you.pilot.mouse_up(offset=(17, row))
        await you.press("ctrl+c")
        await you.until(lambda: you.app.clipboard == "Copy 日本 these")


def test_without_a_terminal_it_points_to_ask(laptop):
    done = laptop.cli("chat")
    assert (done.returncode, done.stdout) == (2, "")
    assert "meshd ask" in done.stderr


@pytest.mark.needs("tmux")
def test_in_a_real_terminal_it_reopens_where_it_was_closed(laptop, model, tmp_path):
    def tmux(*words):
        command = ["tmux", "-u", "-S", tmp_path / "s", "-f", "/dev/null", *words]
        return subprocess.run(command, env=laptop.env, capture_output=True, text=True).stdout

    def sees(*texts):
        eventually(lambda: all(text in tmux("capture-pane", "-p") for text in texts))

    model.script("Typed **fast**.")
    chat = shlex.join([*laptop.command, "chat"])
    tmux("new-session", "-d", "-x80", "-y24", f"{chat} --new; echo left $?; read x; {chat}")
    try:
        sees("What should be done?")
        tmux("send-keys", "one", "C-j", "two", "Enter", "a draft")
        sees("Typed fast.", "a draft")
        assert model.requests[-1].said == ["one\ntwo"]
        tmux("send-keys", "C-q")
        sees("left 0")
        tmux("send-keys", "Enter")
        sees("Typed fast.", "a draft")
    finally:
        tmux("kill-server")


def test_a_call_swapped_under_the_same_id_and_preview_gets_a_new_card():
    def key(command="ls", hand="a", expires_in=60.0):
        call = run_messages.Call("same", "run", {"command": command}, "model")
        pending = Pending("mind", "study", call, "it asks", expires_in, preview="ls")
        return PendingCall("desk", pending, Question("c", "desk", hand, "00", pending), "study").key

    assert key() == key(expires_in=59.0)
    assert len({key(), key(command="rm -r ."), key(hand="b")}) == 3


@on_asyncio
async def test_pasted_writing_keeps_its_spaces_and_joiners(laptop, model):
    text = "東京\u3000都 10\u202fkm می\u200cشود"
    model.otherwise = lambda request: f"Intact: {text in request.said[-1]}."
    async with chatting(laptop) as you:
        await you.say(text)
        await you.sees("Intact: True.", f"▌ {text}")


@on_asyncio
async def test_a_panel_needs_only_a_class_and_a_place_in_the_list(laptop, monkeypatch):
    class DaemonPanel(panels.Panel):
        heading = "Daemon"

        def __init__(self, chat):
            super().__init__(chat)
            self.status = chat.polls.watch(lambda mesh: mesh.send(methods.STATUS, Empty()))

        def rows(self):
            if self.status.value:
                yield Row("pid", Text(f"pid {self.status.value.pid}"))

    monkeypatch.setattr(screen, "PANELS", (*screen.PANELS, DaemonPanel))
    async with chatting(laptop, size=(120, 30)) as you:
        await you.sees("Daemon", f"pid {laptop.pid}")


@on_asyncio
async def test_the_model_can_be_changed_and_its_cost_is_shown(laptop, model):
    model.add(laptop.state, "large", price=Price(3, 15))
    model.script("First.", Say("Second.", usage=(100_000, 10_000)))
    async with chatting(laptop, size=(120, 24)) as you:
        await you.say("One.")
        await you.sees("First.")
        await you.press("f2")
        await you.sees("scripted  ", "the default")
        await you.press("down", "enter")
        await you.sees("large · normal mode")
        await you.say("Two.")
        await you.sees("The model is large.", "Second.", "at least $0.45")
    assert [each.body["model"] for each in model.requests] == ["scripted", "large"]


@on_asyncio
async def test_the_task_list_is_shown_and_a_question_is_answered_or_withdrawn(laptop, model):
    model.install(laptop.state, window=200_000)
    which = Call("ask_user", question="Which [b]one?", options=["SQLite", "Postgres"])
    model.script(Call("set_tasks", done=["Read"], to_do=["Mend [b]it", "Test"]), which, which)
    async with chatting(laptop) as person:
        await person.say("Work")
        await person.sees("1 of 3 done", "▸ Mend [b]it", "Which [b]one?", "2. Postgres")
        await person.until(lambda: not person.chat.busy)
        await person.say("2")
        await person.until(lambda: len(model.requests) == 3 and not person.chat.busy)
        await person.sees("waiting for an answer")
        await person.press("escape")
        await person.sees("The question was withdrawn.", without="waiting for an answer")
    assert model.requests[2].said[-1] == "2"
