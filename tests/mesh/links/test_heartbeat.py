"""When a silent link is closed, on trio's virtual clock."""

from types import SimpleNamespace

import pytest
import trio

from meshd_nodes.mesh.links.heartbeat import beat
from meshd_nodes.mesh.rpc.connection import Caller, Connection, ignore


def hearing_at(*moments):
    due = list(moments)

    async def receive():
        await trio.sleep_until(due.pop(0) if due else float("inf"))
        return b""

    wire = SimpleNamespace(
        receive=receive, send_some=len, wait_writable=trio.lowlevel.checkpoint, close=ignore
    )
    return Connection(wire, Caller("peer"), ignore, 2**20)


@pytest.mark.parametrize("their_silence", [15, 1, 600])
@pytest.mark.parametrize("moments", [(), (0.1,), (4.9,), (5,), (7.3,), (1, 15.9, 30.8)])
async def test_a_link_is_closed_at_its_limit_after_the_last_thing_heard(
    nursery, autojump_clock, moments, their_silence
):
    connection = hearing_at(*moments)
    nursery.start_soon(beat, connection, 15, their_silence)
    await connection.run()
    assert trio.current_time() == pytest.approx(max(moments, default=0) + 15)


async def test_the_time_that_this_end_slept_is_not_the_silence_of_the_other(
    nursery, autojump_clock
):
    connection = hearing_at(1)
    nursery.start_soon(beat, connection, 15, 15)
    nursery.start_soon(connection.run)
    await trio.sleep(2)
    autojump_clock.jump(3600)
    await trio.sleep(9)
    assert not connection.closed
    await trio.sleep(2)
    assert connection.closed
