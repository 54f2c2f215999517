"""The Mind as a client of its own daemon, held to all the checks that any client meets."""

from collections.abc import Callable

import anyio
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.session import Session
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import Caller, Connection
from meshd_protocol.wire.splitter import Bytes


def connect_as(node: Node, nursery: trio.Nursery, caller: Caller) -> AsyncMesh:
    """A client of this daemon that counts as `caller`. It is served until it is closed."""
    mesh = _InProcessMesh()
    served = Connection(mesh, caller, node.dispatcher, node.device.message_limit)
    nursery.start_soon(served.run)
    return mesh


class _InProcessMesh(AsyncMesh):
    """A client that is also the daemon's end of the wire. A socket would copy each byte thrice."""

    def __init__(self) -> None:
        self.session = Session()
        self._waiting: dict[anyio.Event, Callable[[], object]] = {}
        self._said = Changes()
        self._closed = False

    def close(self) -> None:
        self.send_some(b"")
        self._closed = True
        self._said.announce()

    async def until(self, ready: Callable[[], object]) -> None:
        while not self.act(ready):
            await self._wait_for_reader(ready)

    def _send_some(self) -> bool:
        if self.session.outgoing.size:
            self._said.announce()
        return True

    async def receive(self) -> Bytes:
        await trio.lowlevel.checkpoint()
        await self._said.until(lambda: self.session.outgoing.size or self._closed)
        if not self.session.outgoing.size:
            raise EOFError
        return self.session.outgoing.take()

    def send_some(self, data: Bytes) -> int:
        if not self._closed:
            self.session.receive(data)
            for woken, ready in self._waiting.items():
                if ready():
                    woken.set()
            self._send_some()
        return len(data)

    async def wait_writable(self) -> None:
        await trio.lowlevel.checkpoint()
