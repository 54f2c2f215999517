"""Queue, interjection, stop, budgets and subtasks."""

import psutil
import pytest

from meshd import MeshError
from meshd_nodes.face.view import ModelAnswer, Said, ToolUse
from tests.devices import eventually
from tests.mind.rig import Watch, processes, sleeper
from tests.scripted_model import Call, Cut, Say, Stall, Status


def test_stop_while_the_model_is_silent_closes_the_request(mind, script):
    script.script(silence := Stall(), "Back.")
    watch = mind.ask("First")
    assert silence.reached.wait(30)
    assert watch.request("stop")["state"] == "stopping"
    assert watch.ended()["state"] == "stopped" and script.requests[0].closed.wait(30)
    assert not watch.items(Said)[0].delivered
    watch.say("Second")
    assert watch.ended(2)["text"] == "Back."
    assert [said.delivered for said in watch.items(Said)] == [True, True]


@pytest.mark.needs("bwrap")
def test_stop_with_three_tools_asked_kills_the_first_and_starts_no_other(mind, study, script):
    line, touch = sleeper(), Call("run", device="study", command="touch started")
    script.script(Say(Call("run", device="study", command=line), touch, touch), "Fine.")
    watch = mind.ask()
    watch.answer(lasts=60)
    eventually(lambda: processes(line))
    watch.request("stop")
    assert watch.ended()["state"] == "stopped"
    assert watch.states == ["cancelled"] * 3 and not processes(line)
    watch.say("And now?")
    assert watch.ended(2)["state"] == "done" and not (study.shared / "started").exists()
    assert ["Nothing ran" in each for each in script.requests[1].results] == [False, True, True]


def test_a_stop_for_an_earlier_turn_does_nothing(mind, script):
    script.script("One.", Say(gate := Stall(), "Two."))
    watch = mind.ask(id="earlier")
    watch.say("More")
    assert gate.reached.wait(30)
    watch.request("stop", turn="earlier")
    gate.release()
    assert watch.ended(2)["state"] == "done"


def test_an_interjection_joins_the_turn_and_queued_input_waits(mind, script):
    script.script(Say(gate := Stall(), "First."), "Interjected.", "Queued.")
    watch = mind.ask("a")
    assert gate.reached.wait(30)
    watch.say("later")
    watch.say("now", interject=True)
    watch.until(lambda view: len(view.head.queue) == 2 and view.head.in_turn)
    gate.release()
    assert [watch.ended(n)["text"] for n in (1, 2)] == ["Interjected.", "Queued."]
    assert [each.said for each in script.requests] == [["a"], ["a", "now"], ["a", "now", "later"]]


def test_input_keeps_the_model_and_mode_that_it_was_accepted_with(mind, laptop, script):
    script.script(Say(gate := Stall(), "One."), Call("info", device="laptop"), "Two.")
    watch = mind.ask()
    assert gate.reached.wait(30)
    watch.say("Next")
    watch.request("mode", mode="strict")
    script.install(laptop.state, name="another")
    gate.release()
    assert watch.ended(2)["text"] == "Two." and not watch.of("approval")


def test_last_is_where_a_person_last_wrote(mind, script):
    script.script(Say(gate := Stall(), "Slow."), "Quick.", "Timed.")
    slow = mind.ask()
    assert gate.reached.wait(30)
    (mine := mind.ask()).ended()
    gate.release()
    slow.ended()
    mind.ask(scheduled=True).ended()
    assert mind.request("resume", conversation="last")["id"] == mine.id


def test_only_a_budget_ends_a_long_turn(mind, script):
    script.otherwise = Say(Call("devices"), usage=(9, 1))
    ended = mind.ask(tokens=1200).ended()
    assert (ended["state"], ended["error"]["code"]) == ("exhausted", "budget")
    assert len(script.requests) == 120
    script.script(Stall())
    assert mind.ask(seconds=0.2).ended()["state"] == "exhausted"


def test_conversations_stream_at_once_and_nothing_crosses_over(mind, script):
    gates = {str(number): Stall() for number in range(8)}
    script.otherwise = lambda r: Say(f"{r.said[0]} begins ", gates[r.said[0]], f"{r.said[0]} ends")
    watches = {name: mind.ask(name) for name in gates}
    for watch in watches.values():
        watch.until(lambda view: view.draft)
    for name in reversed(gates):
        gates[name].release()
    for name, watch in watches.items():
        watch.ended()
        assert [answer.text for answer in watch.items(ModelAnswer)] == [
            f"{name} begins {name} ends"
        ]
        assert {event["conversation"] for event in watch.events} == {watch.id}


def test_a_retry_doubles_nothing_and_a_cut_off_call_never_runs(mind, script):
    note = Call("save_note", title="cut", text="x")
    script.script(Status(429, retry_after=0), Say("Doubled? ", note, Cut()), "Once.")
    watch = mind.ask()
    watch.ended()
    assert [answer.text for answer in watch.items(ModelAnswer)] == ["Once."] and not watch.states


def test_a_failing_model_ends_the_turn_with_the_cause_and_the_next_one_works(mind, script):
    script.script(Status(400, "No thanks"), Say("Half", finish="length"), "Fine.")
    watch = mind.ask()
    assert "No thanks" in watch.ended()["error"]["message"]
    watch.say("Again")
    assert (watch.ended(2)["state"], watch.ended(2)["text"]) == ("failed", "Half")
    watch.say("Again")
    assert watch.ended(3)["state"] == "done"


def test_a_subtask_has_its_own_history_and_draws_on_its_parents_budget(mind, script):
    def costing(*parts):
        return Say(*parts, usage=(90, 10))

    subtask = Call("subtask", task="Count")
    script.script(costing(subtask), costing(Call("devices")), costing("Two."), costing(subtask))
    watch = mind.ask("Private words", tokens=400)
    assert watch.ended()["state"] == "exhausted" and len(script.requests) == 4
    assert script.requests[1].said == ["Count"]
    assert script.requests[3].results == ["[subtask: succeeded]\nTwo."]
    assert watch.view.head.spent.charged == 400
    child = watch.items(ToolUse)[0].subtask
    assert child not in [each["id"] for each in mind.request("list")["conversations"]]
    with pytest.raises(MeshError, match="is a subtask"):
        Watch(mind, child).say("Hello")


def test_the_model_is_told_of_work_that_was_cut_short(mind, script):
    cut = Say(Call("subtask", task="Go"), Call("devices"), finish="length", usage=(9, 1))
    script.script(cut, Say(Call("devices"), usage=(90, 10)), silence := Stall(), "I see.")
    watch = mind.ask()
    assert silence.reached.wait(30)
    watch.request("stop")
    watch.ended()
    assert watch.view.head.spent.charged == 110
    watch.say("Go on")
    watch.ended(2)
    assert "may have done part" in script.requests[-1].results[0]
    assert "ran out of room" in script.requests[-1].said[-1]


@pytest.mark.needs("bwrap")
def test_a_subtask_shares_its_parents_approvals_and_stop(mind, study, script):
    kept, held = sleeper(), sleeper()
    runs = [
        Call(tool, device="study", command=c) for tool, c in (("start_run", kept), ("run", held))
    ]
    script.script(Call("subtask", task="Wait"), Say(*runs))
    watch = mind.ask()
    assert watch.answer(lasts=60).pending.call.scope == watch.id
    eventually(lambda: processes(held))
    watch.request("stop")
    assert watch.ended()["state"] == "stopped" and not processes(held)
    eventually(lambda: not processes(kept))
    assert Watch(mind, watch.items(ToolUse)[0].subtask).ended()["state"] == "stopped"


def test_a_face_that_does_not_read_is_sent_one_window_and_then_misses_nothing(mind, laptop, script):
    mind.configure("input_kib = 1024")
    script.script(gate := Stall())
    watch = mind.ask()
    assert gate.reached.wait(30)
    for number in range(12):
        watch.say("." * 1_000_000, id=f"big{number}")
        watch.request("drop", id=f"big{number}")
    watch.request("stop")
    assert 7 <= sum(event["type"] == "input" for event in watch.feed.events) <= 9
    watch.ended()
    assert len(watch.of("input")) == 13


def test_a_conversation_opens_at_its_end_and_gives_the_same_view(mind, script):
    script.script(*[Say("Step.", Call("devices"))] * 100, "Last.")
    whole = mind.ask()
    whole.ended()
    tail = Watch(mind, whole.id, last=20)
    tail.until(lambda view: view.current)
    assert 20 < len(tail.events) < 100 and tail.view.head == whole.view.head
    assert tail.view.items == whole.view.items[-len(tail.view.items) :]
    ahead = Watch(mind, whole.id, after=10**6)
    ahead.until(lambda view: view.current)
    assert ahead.view.head == whole.view.head


def test_input_past_a_limit_is_refused_by_name(mind, script):
    mind.configure("queued = 1\ninput_kib = 1")
    script.script(gate := Stall())
    watch = mind.ask()
    assert gate.reached.wait(30)
    with pytest.raises(MeshError, match=r"mind\.input_kib"):
        watch.say("x" * 1025)
    watch.say("Waits")
    with pytest.raises(MeshError, match=r"mind\.queued"):
        watch.say("One too many")
    mind.configure("tokns = 5")
    with pytest.raises(MeshError, match=r"line \d+.*Did you mean 'tokens'"):
        mind.ask()
    assert watch.request("stop")["queued"] == 1


def test_a_daemon_without_conversations_has_not_loaded_the_mind(study):
    study.request("approvals")
    assert not (study.state / "mind.db").exists()
    assert not any("pydantic" in each.path for each in psutil.Process(study.pid).memory_maps())
