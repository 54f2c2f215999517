"""After a kill or a partition, nothing is lost or run twice, and the conversation goes on."""

from contextlib import closing

import pytest

from meshd_nodes.face.view import ModelAnswer
from tests.devices import eventually, pair
from tests.mind.rig import Mind, Watch, processes, sleeper
from tests.proxy import Proxy
from tests.scripted_model import Call, Say, Stall

pytestmark = pytest.mark.needs("bwrap")


def counted(name):
    line = f"echo x >> {name}; until [ -e {name}.go ]; do sleep 0.02; done; echo {name} ended"
    return Call("run", device="study", command=line)


def test_a_mind_killed_at_each_point_of_a_turn(mind, laptop, study, script):
    """Five conversations are at different points when the one kill comes."""
    first = {
        "streaming": Say("Some words ", pause := Stall(), "and more ", Stall()),
        "asking": Call("write_file", device="study", path="unapproved", content="x"),
        "running": Say(counted("running"), counted("second")),
        "finishing": counted("finishing"),
        "delegating": Call("subtask", task="helper"),
        "helper": Stall(),
    }
    script.otherwise = lambda request: first.pop(request.said[-1], "Going on.")
    helper = first["helper"]
    watches = {name: mind.ask(name) for name in [*first][:5]}
    watches["streaming"].until(lambda view: view.draft and "words" in view.draft.text)
    watches["streaming"].say("Queued", id="queued")
    watches["asking"].question()
    for name in ("running", "finishing"):
        watches[name].answer(lasts=60)
        eventually((study.shared / name).exists)
    assert helper.reached.wait(30) and not pause.released.wait(1.1)  # Past the draft's interval.
    pause.release()
    watches["streaming"].until(lambda view: "more" in view.draft.text)
    laptop.kill()
    (study.shared / "finishing.go").touch()
    eventually(
        lambda: study.request("audit", {"states": ["succeeded"], "search": "finishing"})["entries"]
    )

    with Mind(laptop.up()) as mind:
        watches = {name: Watch(mind, watch.id) for name, watch in watches.items()}
        assert {watch.ended()["state"] for watch in watches.values()} == {"interrupted"}
        streaming, asking, running, finishing, delegating = watches.values()
        assert streaming.items(ModelAnswer)[0].text.startswith("Some words and")
        assert streaming.view.head.held == ["queued"]
        assert asking.states == ["cancelled"] and not asking.view.head.questions
        assert running.states == ["running", "cancelled"] and finishing.states == ["succeeded"]
        assert delegating.states == ["cancelled"]
        (study.shared / "running.go").touch()
        running.until(lambda _: running.states[0] == "succeeded")
        streaming.request("resume")
        assert streaming.ended(2)["state"] == "done"
        for watch in (asking, delegating, running, finishing):
            watch.say("Go on")
            assert watch.ended(2)["state"] == "done"
    assert "has ended: succeeded" in script.requests[-2].said[-1]
    assert "finishing ended" in script.requests[-1].results[0]
    written = {file.name: file.read_text() for file in study.shared.iterdir() if not file.suffix}
    assert written == {"running": "x\n", "finishing": "x\n"}


def test_down_waits_for_a_turn_unless_forced(mind, laptop, script):
    script.script(Say("Partly ", Stall()))
    watch = mind.ask()
    watch.until(lambda view: view.draft)
    assert laptop.json("down")["error"]["code"] == "busy"
    laptop.cli("down", "--force", check=True)
    assert (watch.ended()["state"], watch.ended()["text"]) == ("interrupted", "Partly ")
    laptop.up()


def test_a_hand_that_goes_out_of_reach_is_shown_as_it_is(mind, laptop, new_device, script):
    far, line = new_device("far"), sleeper()
    with closing(Proxy(far)) as proxy:
        pair(laptop, far, at=proxy.address)
        script.script(Call("run", device="far", command=line), Call("info", device="far"), "Away.")
        watch = mind.ask()
        watch.answer()
        eventually(lambda: processes(line))
        proxy.cut()
        watch.until(lambda _: watch.states == ["stale"])
        watch.request("stop")
        assert watch.ended()["state"] == "stopped" and watch.states == ["stopping"]
        watch.say("Try again")
        assert watch.ended(2)["state"] == "done" and watch.states == ["stopping", "unreachable"]
        proxy.heal()
        watch.until(lambda _: watch.states[0] == "cancelled")
        assert not processes(line)
