"""Tunnels, on two real connections over a socket pair."""

import random
import socket
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from meshd_nodes.mesh.links.tunnel import WINDOW, Tunnel
from meshd_nodes.mesh.rpc.connection import Caller, Connection
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.wire.frames import ACK, DATA, MAX_CHUNK


@asynccontextmanager
async def tunnel():
    """Its channel at the asking end, and the tunnel at the serving end."""
    served, arrivals = trio.open_memory_channel(1)

    def serve(_, channel):
        served.send_nowait(Tunnel(channel))

    async with trio.open_nursery() as tasks:
        near, far = (
            Connection(SocketWire(end), Caller("other"), serve, 2**20, dialled=dialled)
            for end, dialled in zip(socket.socketpair(), (True, False), strict=True)
        )
        tasks.start_soon(near.run)
        tasks.start_soon(far.run)
        yield near.open_unchecked("relay.accept", {}), await arrivals.receive()
        tasks.cancel_scope.cancel()


async def test_a_sender_is_held_up_at_the_window_and_all_arrives_before_the_end():
    data, received = random.Random(1).randbytes(5 * WINDOW + 17), bytearray()
    async with tunnel() as (channel, far), trio.open_nursery() as tasks:
        near = Tunnel(channel)
        assert near.send_some(data) == WINDOW
        await wait_all_tasks_blocked()
        assert near.send_some(data) == 0

        @tasks.start_soon
        async def send_the_rest():
            await near.send_all(memoryview(data)[WINDOW:])
            near.close()

        with pytest.raises(EOFError):
            while True:
                received += await far.receive()
    assert received == data


@pytest.mark.parametrize(
    "frames",
    [
        [(DATA, offset, bytes(MAX_CHUNK)) for offset in range(0, WINDOW + 1, MAX_CHUNK)],
        [(DATA, 1, b"skipped")],
        [(DATA, 0, b"twice")] * 2,
        [(ACK, 1, b"")],
    ],
    ids=["overrun", "skip", "repeat", "early-ack"],
)
async def test_a_breach_of_the_window_closes_the_link(frames):
    async with tunnel() as (channel, _):
        closed = trio.Event()
        channel.connection.on_close["test"] = closed.set
        for kind, offset, data in frames:
            channel.stream(kind, 0, offset, data)
        await closed.wait()
        assert channel.connection.closed
