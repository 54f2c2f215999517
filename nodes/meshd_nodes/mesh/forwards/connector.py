"""The end of a forward that dials a connection for each one that the other end has accepted."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack

import trio
from attrs import Factory, define

from meshd_nodes.mesh.forwards.pipe import Pipe, Pipes
from meshd_nodes.mesh.forwards.sockets import reset
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.forwards import Connect
from meshd_protocol.messages.links import Empty

Dial = Callable[[Connect], Awaitable[SocketWire]]


@define
class Dialled:
    """A connection that is open. Cancelling `scope` resets it."""

    request: Connect
    pipe: Pipe
    channel: ServerChannel
    scope: trio.CancelScope = Factory(trio.CancelScope)


class Connector:
    """Serves one run's `forward.connect`. Connections outlast their links, but not `tasks`."""

    def __init__(self, pipes: Pipes, tasks: trio.Nursery, dial: Dial) -> None:
        self.open: dict[int, Dialled] = {}  # By number.
        self.connections = 0  # How many have been made.
        self.closed = False
        self._pipes = pipes
        self._tasks = tasks
        self._dial = dial

    async def connect(self, request: Connect, channel: ServerChannel) -> None:
        """Attach `channel` to the connection with that number, which is dialled if it is new."""
        if request.offset is None and request.number not in self.open:
            await self._make(request, channel)
        if not (dialled := self.open.get(request.number)):
            raise ended()
        if dialled.channel is not channel:
            dialled.channel.answer(MeshError(Code.LINK_LOST, "Another link carries it now."))
        dialled.channel = channel
        dialled.pipe.attach(channel, request.offset or 0)

    async def _make(self, request: Connect, channel: ServerChannel) -> None:
        with ExitStack() as resources:
            pipe = resources.enter_context(self._pipes.new())
            wire = await self._dial(request)
            resources.callback(reset, wire)
            if not (
                self.closed or request.number in self.open
            ):  # Another link may have been first.
                dialled = self.open[request.number] = Dialled(request, pipe, channel)
                self.connections += 1
                self._tasks.start_soon(self._run, dialled, wire, resources.pop_all())

    async def _run(self, dialled: Dialled, wire: SocketWire, resources: ExitStack) -> None:
        pipe = dialled.pipe
        try:
            with resources, dialled.scope:
                await pipe.run(wire)
                await pipe.changes.until(lambda: pipe.closed_there)
                dialled.channel.reply(Empty())
        finally:
            del self.open[dialled.request.number]
            dialled.channel.answer(ended())


def ended() -> MeshError:
    return MeshError(Code.LOST, "That forward or connection has ended.")
