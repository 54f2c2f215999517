"""The end of a forward that accepts connections, and asks the other end to dial for each."""

import math
import socket
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.forwards.pipe import Pipe, Pipes
from meshd_nodes.mesh.forwards.sockets import reset
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.transport.wire import SocketWire, accept_forever
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.forwards import Connect

_AWAY_SECONDS: Final = 30.0  # How long a new connection waits for a link, or for a new run.

Report = Callable[[MeshError], None]


class Acceptor:
    """Carries connections to `peer`, each on one link after another, until `tasks` is cancelled.

    `report` hears why an accepted connection could not be made.
    """

    def __init__(
        self,
        links: Links,
        pipes: Pipes,
        peer: Peer,
        tasks: trio.Nursery,
        report: Report,
        *,
        reverse: bool,
    ) -> None:
        self.tasks = tasks
        self.connections = 0  # How many have been made.
        self._links = links
        self._pipes = pipes
        self._peer = peer
        self._report = report
        self._reverse = reverse
        self._id = ""
        self._changes = Changes()
        self._numbers = count()

    def use(self, id: str) -> None:
        """Name the run that new connections belong to. Without one, they wait."""
        self._id = id
        self._changes.announce()

    def accept(self, listeners: list[socket.socket], port: int) -> None:
        """Start accepting for the forward's port with that index."""
        for listener in listeners:
            self.tasks.start_soon(accept_forever, listener, self.tasks, partial(self._serve, port))

    async def _serve(self, port: int, wire: SocketWire, _address: object) -> None:
        try:
            await self.carry(lambda: wire, port=port)
        except MeshError as error:
            self._report(error)
        finally:
            reset(wire)  # Unless its pipe has closed it.

    async def carry(
        self, take_wire: Callable[[], SocketWire], *, port: int = 0, target: str = ""
    ) -> None:
        """Carry one connection to its end. Raises if it cannot be made, and else takes its wire."""

        async def run() -> None:
            await pipe.changes.until(lambda: pipe.connected or pipe.closed_there)
            if pipe.connected:
                self.connections += 1
                await pipe.run(take_wire())

        failure = None
        request = Connect("", self._reverse, next(self._numbers), port, target)
        with self._pipes.new() as pipe:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(run)
                try:
                    await self._follow(pipe, request)
                except MeshError as error:
                    failure = error
                pipe.close_there()
        if failure and not pipe.connected:
            raise failure

    async def _follow(self, pipe: Pipe, request: Connect) -> None:
        """Keep `pipe` attached until the other end is done with it, or refuses."""
        deadline, ended = trio.current_time() + _AWAY_SECONDS, ""
        while True:
            with trio.move_on_at(deadline) as waiting:
                while not pipe.connected and self._id in ("", ended):
                    await self._changes.next()
                link = await self._links.wait_for(self._peer)
            if waiting.cancelled_caught:
                text = f"it waited {_AWAY_SECONDS:g} s for {self._peer.name}."
                raise MeshError(Code.UNREACHABLE, f"A new connection was closed: {text}")
            if pipe.connected:
                request = evolve(request, offset=pipe.used)
            else:
                request = evolve(request, id=self._id)
            try:
                with link.connection.open(methods.FORWARD_CONNECT, request) as channel:
                    pipe.attach(channel)
                    await channel.reply()
                    return
            except MeshError as error:
                if error.code == Code.LINK_LOST:
                    deadline = math.inf  # The other end may hold a socket for it.
                elif error.code == Code.LOST and not pipe.connected:
                    deadline, ended = trio.current_time() + _AWAY_SECONDS, request.id
                else:
                    raise
            pipe.detach()
