"""One client's connection to the proxy. All its state is here, so a restart can hand it over."""

import socket
from contextlib import suppress
from typing import Final, Self

import trio
from attrs import Factory, define

from meshd_nodes.mesh.forwards.sockets import reset
from meshd_nodes.mesh.transport.wire import BROKEN, SocketWire
from meshd_protocol.handover import HandedConnection, HandedSide, Keep
from meshd_protocol.urls import Site, site_pattern

_UNLIMITED: Final = 2**62


@define
class Side:
    """A socket, and what was read from it and is not passed on yet."""

    wire: SocketWire
    read: bytes = b""
    allowance: int = _UNLIMITED  # How much more may be read.

    def hand_over(self, keep: Keep) -> HandedSide:
        return HandedSide(keep(self.wire.socket.fileno()), self.read, self.allowance)

    @classmethod
    def adopt(cls, handed: HandedSide) -> Self:
        return cls(SocketWire(socket.socket(fileno=handed.socket)), handed.read, handed.allowance)


@define(eq=False)
class Connection:
    """Until it has a `server`, the client's whole request so far is in `client.read`."""

    client: Side
    server: Side | None = None
    token: str = ""  # Of the command that it belongs to, once that is known.
    site: Site | None = None  # Where it leads, if that is out of the sandbox.
    scope: trio.CancelScope = Factory(trio.CancelScope)

    async def relay(self) -> None:
        """Carry bytes both ways until both have ended. A server's failure resets the client."""
        assert self.server
        async with trio.open_nursery() as both:
            both.start_soon(self._carry, self.client, self.server)
            both.start_soon(self._carry, self.server, self.client)

    async def _carry(self, source: Side, sink: Side) -> None:
        try:
            while True:
                while source.read:
                    await sink.wire.wait_writable()
                    source.read = source.read[sink.wire.send_some(source.read) :]
                if not source.allowance:
                    return
                data = await source.wire.receive(source.allowance)
                source.allowance -= len(data)
                source.read = bytes(data[sink.wire.send_some(data) :])
        except BROKEN as error:
            # A server may refuse an upload and close. Its answer is then still to be carried.
            if source is self.server and not isinstance(error, EOFError):
                self.scope.cancel()
            else:
                with suppress(OSError):
                    sink.wire.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        for side in filter(None, (self.client, self.server)):
            if self.scope.cancel_called:
                reset(side.wire)
            else:
                side.wire.close()

    def hand_over(self, keep: Keep) -> HandedConnection:
        server = self.server.hand_over(keep) if self.server else None
        site = str(self.site) if server and self.site else ""
        return HandedConnection(self.client.hand_over(keep), server, self.token, site)

    @classmethod
    def adopt(cls, handed: HandedConnection) -> Self:
        server = Side.adopt(handed.server) if handed.server else None
        return cls(Side.adopt(handed.client), server, handed.token, site_pattern(handed.site))
