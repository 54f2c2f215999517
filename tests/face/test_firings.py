"""Cancelling a firing ends its own work, however far that has come."""

import time
from contextlib import closing

import pytest
from attrs import evolve

from meshd import connect_async
from meshd_nodes.face import firings
from meshd_nodes.mind.schedules.store import MIGRATIONS, ScheduleStore
from meshd_nodes.storage.database import Database
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.schedules import ScheduleDetail
from tests.devices import eventually, pair
from tests.face.chat.rig import on_asyncio
from tests.mind.rig import Mind, processes, sleeper
from tests.mind.workflows.rig import govern
from tests.scripted_model import Call, ScriptedModel, Stall


@pytest.fixture(scope="module")
def desk(module_device):
    return module_device("desk")


def asked(desk, name, conversation):
    """The firing of a new schedule, once its question is in that conversation."""
    plan = {"name": name, "every": 1, "runs": 1, "ask": name, "conversation": conversation}
    desk.request("schedule.add", {"id": name, "plan": plan})

    def sent():
        detail = structure(desk.request("schedule.show", {"name": name}), ScheduleDetail)
        return (work := firings.open_firing("local", detail)) and work.conversation and work

    return eventually(sent)


def outcome(desk, name):
    def ended():
        shown = desk.request("schedule.show", {"name": name})["schedule"]
        return shown["state"] == "finished" and shown["last"]

    return eventually(ended)


@on_asyncio
async def test_a_question_is_cancelled_whether_it_waits_is_held_or_runs(desk):
    with ScriptedModel() as model, Mind(desk, model) as mind:
        model.script(mine := Stall(), its := Stall(), later := Stall())
        watch = mind.ask()
        assert mine.reached.wait(45)
        waiting, held, running = (asked(desk, name, watch.id) for name in ("a", "b", "c"))
        async with connect_async(home=desk.state) as mesh:
            assert "being cancelled" in await firings.cancel(mesh, waiting)
            assert not await firings.still_runs(mesh, waiting)
            assert outcome(desk, "a") == "cancelled"

            watch.request("stop")
            watch.ended()
            assert await firings.still_runs(mesh, held)
            assert "being cancelled" in await firings.cancel(mesh, held)
            assert outcome(desk, "b") == "cancelled"

            watch.request("resume")
            assert its.reached.wait(45)
            watch.say("Mine again.")
            assert "being cancelled" in await firings.cancel(mesh, running)
            assert outcome(desk, "c") == "stopped"
            assert later.reached.wait(45)  # The queue was not held.
            assert "No firing" in await firings.cancel(mesh, running)
            assert mind.request("list")["conversations"][0]["state"] == "running"

            watch.request("delete")
            assert "No firing" in await firings.cancel(mesh, running)


def test_a_command_that_waits_for_its_link_is_cancelled_and_never_runs(desk, new_device):
    pair(desk, shed := new_device("shed"))
    for name in ("late", "next"):
        plan = {"name": name, "every": 3600, "target": "shed", "args": {"argv": ["touch", name]}}
        desk.request("schedule.add", {"id": name, "plan": plan})
    shed.kill()
    desk.kill()
    with closing(Database(desk.state / "schedules.db", MIGRATIONS)) as database:
        store = ScheduleStore(database)
        for name in ("late", "next"):  # They are due now, and have a whole minute to wait.
            store.save(evolve(store.named(name), due=int(time.time()) - 1))
    desk.up()
    eventually(lambda: desk.json("schedule", "show", "late")["last"] == "waiting")
    assert "meshd schedule cancel late." in desk.cli("schedule", "pause", "late").stdout
    assert desk.json("schedule", "cancel", "late") == {"cancelled": True}

    def last(name):
        return desk.request("schedule.show", {"name": name})["schedule"]["last"]

    eventually(lambda: last("late") == "cancelled")
    shed.up()
    eventually(lambda: last("next") == "succeeded")
    assert [each.name for each in shed.shared.iterdir()] == ["next"]
    assert desk.json("schedule", "cancel", "late") == {"cancelled": False}


@pytest.mark.needs("bwrap")
def test_a_cancel_ends_the_background_runs_of_its_own_turn_only(new_device):
    govern(desk := new_device("bench", up=False))
    with ScriptedModel() as model, Mind(desk.up(), model) as mind:
        mine, its = sleeper(), sleeper()
        first, second = (Call("start_run", device="bench", command=each) for each in (mine, its))
        model.script(first, "It runs.", second, thinks := Stall())
        (watch := mind.ask(mode="auto")).ended()
        work = asked(desk, "a", watch.id)
        assert thinks.reached.wait(45)
        eventually(lambda: processes(mine) and processes(its))
        assert desk.request("schedule.cancel", {"id": work.firing}) == {"goes_on": True}
        eventually(lambda: not processes(its))
        assert outcome(desk, "a") == "stopped" and processes(mine)
        watch.request("stop")
