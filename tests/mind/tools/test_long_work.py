"""The task list, and a question to the person."""

import signal

import pytest

from meshd_nodes.client.run import new_id
from tests.devices import eventually
from tests.mind.rig import Mind, Watch
from tests.mind.test_terminal import Terminal
from tests.scripted_model import Call, Say, Stall

BEGUN = Call("set_tasks", to_do=["Read", "Mend\n\x1b[2J", "Test"])
HALFWAY = Call("set_tasks", done=["Read"], to_do=["Mend\n\x1b[2J", "Test"])
WHICH = Call("ask_user", question="Which one?\x1b]0;t", options=["SQLite", "Postgres"])


@pytest.fixture(autouse=True)
def large(mind, laptop, script):
    script.install(laptop.state, window=200_000)


def test_the_list_is_printed_as_it_changes_and_outlasts_compactions(mind, laptop, script):
    script.script(Say("First a plan.", BEGUN), HALFWAY, "Paused.")
    asked = laptop.cli("ask", "Work", check=True)
    assert asked.stdout == "Paused.\n"
    assert asked.stderr.endswith("Tasks: 1 of 3 done\n  ✓ Read\n  ▸ Mend \\x1b[2J\n")
    assert "▸ Read\n      · Mend" in laptop.cli("history", "last", check=True).stdout
    watch = Watch(mind, "last")
    for turns in (3, 5):
        script.script("SUMMARY", "Going on.")
        watch.request("compact", id=new_id())
        watch.say("Go on")
        watch.ended(turns)
        sent = script.requests[-1]
        assert not sent.results
        assert "done: Read\nto do: Mend \x1b[2J\nto do: Test" in "".join(sent.said)


def test_a_list_that_is_too_long_is_refused_and_the_old_one_stays(mind, script):
    script.script(BEGUN, Call("set_tasks", to_do=["More"] * 41), "Sorry.")
    watch = mind.ask()
    watch.ended()
    assert "40 tasks" in script.requests[-1].results[-1] and len(watch.view.head.tasks.to_do) == 3


def test_a_question_ends_the_turn_outlasts_a_crash_and_the_next_input_answers(new_device, script):
    device = new_device("desk")
    with Mind(device) as mind:
        script.install(device.state, window=200_000)
        script.script(Say(WHICH, Call("ask_user", question="And?")), "So be it.")
        watch = mind.ask(attended=True)
        assert watch.ended()["state"] == "done" and len(script.requests) == 1
    device.kill()
    device.up()
    with Mind(device) as mind:
        watch = Watch(mind, watch.id, last=0)
        assert watch.until(lambda view: view.head.inquiry).options == ["SQLite", "Postgres"]
        assert "waiting for an answer" in device.cli("history").stdout
        watch.say("2")
        assert watch.ended()["text"] == "So be it." and not watch.view.head.inquiry
    sent = script.requests[-1]
    assert sent.said[-1] == "2" and "Only your first question" in sent.results[1]


def test_input_that_was_written_before_a_question_is_not_its_answer(mind, script):
    stall = Stall()
    script.script(Say(stall, WHICH), "I will read it.", "Read.")
    watch = mind.ask(attended=True)
    watch.say("Yes, delete the other thing")
    stall.release()
    watch.ended(2)
    assert not watch.of("inquiry") and "Not asked" in script.requests[1].results[0]


def test_a_schedule_waits_for_the_answer_to_an_open_question(mind, laptop, script):
    stall = Stall()
    script.script(Say(stall, WHICH), "So be it.", "Early.", "Late.")
    watch = mind.ask(attended=True)
    watch.say("Before the question", scheduled=True)
    stall.release()
    watch.ended()
    plan = {"name": "nightly", "every": 1, "runs": 1, "ask": "After it", "conversation": watch.id}
    laptop.request("schedule.add", {"id": new_id(), "plan": plan})
    eventually(
        lambda: "has a question" in str(laptop.request("schedule.show", {"name": "nightly"}))
    )
    assert watch.view.head.inquiry and len(script.requests) == 1
    watch.say("2")
    watch.ended(4)
    assert script.requests[-1].said == ["Go.", "2", "Before the question", "After it"]


def test_nobody_is_asked_from_a_script_or_a_subtask(mind, laptop, script):
    script.script(WHICH, "I assumed SQLite.")
    assert laptop.cli("ask", "Work", check=True).stdout == "I assumed SQLite.\n"
    assert "ask_user" not in script.requests[0].tools and "Verify it" in script.requests[0].system
    script.reset()
    script.script(Call("subtask", task="Look"), "Looked.", "Done.")
    mind.ask(attended=True).ended()
    assert ["ask_user" in sent.tools for sent in script.requests] == [True, False, True]


def test_a_small_window_gets_neither_tool(mind, laptop, script):
    script.install(laptop.state, window=32_768)
    script.script(Call("unlock_extras"), "Done.")
    mind.ask(attended=True).ended()
    for sent in script.requests:
        assert not {"set_tasks", "ask_user"} & {*sent.tools} and "set_tasks" not in sent.system


def test_at_a_terminal_it_is_answered_there_or_elsewhere_and_ctrl_c_ends_it(mind, laptop, script):
    script.script(WHICH, WHICH, WHICH)
    terminal = Terminal(laptop, "ask", "--tokens", "900000", "Work", typed=b"too early\n")
    terminal.until(b"Your answer: ")
    terminal.type(b"\n")
    terminal.until(b"Your answer: ", 2)
    terminal.type("Neither:\n東京\n".encode())
    terminal.until(b"Your answer: ", 3)
    assert script.requests[1].said[-1] == "Neither:\n東京"
    watch = Watch(mind, "last")
    watch.say("From the phone", attended=True)
    terminal.until(b"Your answer: ", 4)
    terminal.process.send_signal(signal.SIGINT)
    terminal.until(b"Stopped.")
    assert terminal.process.wait() == 130
    terminal.close()
    assert b"2. Postgres" in terminal.shown and b"\x1b]" not in terminal.shown
    watch.until(lambda view: watch.of("stop") and not view.head.inquiry)
    assert watch.of("input")[1]["tokens"] == 900_000 and len(script.requests) == 3
