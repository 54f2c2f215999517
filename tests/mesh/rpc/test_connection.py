"""A connection's own scheduling, on a wire that takes all that it is given."""

from types import SimpleNamespace

import trio
import trio.testing

from meshd_nodes.mesh.rpc.connection import Caller, Connection, ignore
from meshd_protocol.wire.frames import DATA, MAX_CHUNK, REPLY, FrameReader


def connect(nursery, send_some=len):
    wire = SimpleNamespace(
        receive=trio.sleep_forever,
        send_some=send_some,
        wait_writable=trio.lowlevel.checkpoint,
        close=ignore,
    )
    connection = Connection(wire, Caller("peer"), ignore, 2**20)
    nursery.start_soon(connection.run)
    return connection


async def test_a_lone_request_leaves_at_once_and_a_burst_leaves_together(nursery):
    writes, reader = [], FrameReader(2**20)

    def send_some(data):
        writes.append([number for _, number, _ in reader.feed(data)])
        return len(data)

    connection = connect(nursery, send_some)
    numbers = [connection.open_unchecked("ping", {}).number for _ in range(16)]
    assert writes[0] == numbers[:1]
    await trio.testing.wait_all_tasks_blocked()
    assert writes == [numbers[:1], numbers[1:2], numbers[2:]]


async def test_stalled_output_goes_on_after_a_burst_of_replies(nursery, autojump_clock):
    connection, woken = connect(nursery), trio.Event()
    while connection.has_room(woken.set):
        connection.send(DATA, 1, bytes(MAX_CHUNK))
    for number in range(3, 200, 2):
        connection.send(REPLY, number)
    with trio.fail_after(1):
        await woken.wait()
