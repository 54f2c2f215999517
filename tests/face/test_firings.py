"""Cancelling a firing ends its own work, however far that has come."""

import pytest

from meshd import connect_async
from meshd_nodes.face import firings
from meshd_nodes.face.firings import OpenFiring
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.schedules import ScheduleDetail
from tests.devices import eventually
from tests.face.chat.rig import on_asyncio
from tests.mind.rig import Mind
from tests.scripted_model import ScriptedModel, Stall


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
            assert "being cancelled" in await firings.cancel(mesh, running)
            assert outcome(desk, "c") == "stopped"

            watch.say("Mine again.")
            assert later.reached.wait(45)
            assert "Nothing" in await firings.cancel(mesh, running)
            assert mind.request("list")["conversations"][0]["state"] == "running"

            watch.request("delete")
            assert "Nothing" in await firings.cancel(mesh, running)


@on_asyncio
async def test_a_firing_that_has_sent_no_call_has_nothing_to_cancel(desk):
    unsent = OpenFiring("local", "backup.000000.20270104T000000Z")
    async with connect_async(home=desk.state) as mesh:
        assert not await firings.still_runs(mesh, unsent)
        assert "Nothing" in await firings.cancel(mesh, unsent)
