"""This device's end of a forward that one of its own clients has asked for.

The client starts the run on the Hand, and names it in a note. So the ports here stay open while
one run takes the place of another, and close when the client goes.
"""

from contextlib import AsyncExitStack, ExitStack, closing
from typing import Final

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.forwards import sockets
from meshd_nodes.mesh.forwards.acceptor import Acceptor
from meshd_nodes.mesh.forwards.forwards import Forwards
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel, ignore
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.forwards import Connect, ForwardNews, ForwardRun, OpenForward, Splice
from meshd_protocol.messages.links import Empty, Problem
from meshd_protocol.ports import parse_endpoint
from meshd_protocol.urls import Site
from meshd_protocol.wire.convert import decode, require
from meshd_protocol.wire.frames import NOTE

_RETRY_PAUSE: Final = 0.3


class _Client:
    """The open request of a forward's client, and the run that it has named."""

    def __init__(self, channel: ServerChannel, peer: Peer) -> None:
        self.channel = channel
        self.peer = peer
        self.run = ForwardRun()
        self.acceptor: Acceptor | None = None
        self._changes = Changes()
        channel.on_frame = self._hear

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind == NOTE:
            self.run = decode(payload, ForwardRun)
            if self.acceptor:
                self.acceptor.use(self.run.id)
            self._changes.announce()

    async def next_run(self) -> None:
        """Wait for the client's next note."""
        known = self.run
        await self._changes.until(lambda: self.run is not known)

    def report(self, error: MeshError) -> None:
        # A program may leave its notes unread for days.
        if self.channel.connection.has_room(ignore):
            self.channel.note(ForwardNews(failure=Problem.of(error)))


class ForwardApi:
    """The handlers of `forward.open` and `forward.splice`."""

    def __init__(self, peers: Peers, links: Links, forwards: Forwards) -> None:
        self._name = peers.own.name
        self._peers = peers
        self._links = links
        self._forwards = forwards
        self._clients: dict[str, _Client] = {}  # By key.

    async def open(self, request: OpenForward, channel: ServerChannel) -> None:
        """Serve this device's end until the request is aborted."""
        places = [parse_endpoint(each, listens=not request.reverse) for each in request.ports]
        require(request.key not in self._clients, "key", "is that of another forward")
        client = self._clients[request.key] = _Client(channel, self._peers.named(request.peer))
        try:
            if request.reverse:
                await self._dial_for(client, request.ports, places)
            else:
                await self._listen_for(client, places)
        finally:
            del self._clients[request.key]

    def cancel(self, device: str, id: str | None = None) -> None:
        """End the forward with that run, or all to `device`, without waiting for their Hand."""
        why = "Cancelled by its caller." if id else "The device was unpaired."
        for client in self._clients.values():
            if client.peer.id == device and id in (None, client.run.id):
                client.channel.answer(MeshError(Code.CANCELLED, why))
                assert client.channel.scope
                client.channel.scope.cancel()

    async def _listen_for(self, client: _Client, places: list[Site | str]) -> None:
        with ExitStack() as resources:
            listening = [
                await sockets.listen(self._name, place, await _addresses_of(place), resources)
                for place in places
            ]
            end = self._forwards.acceptor(client.peer.id, client.report, reverse=False)
            async with end as client.acceptor:
                for index, (_, listeners) in enumerate(listening):
                    client.acceptor.accept(listeners, index)
                ports = [bound for bound, _ in listening]
                client.channel.note(ForwardNews(ports))
                try:
                    while True:
                        await client.next_run()
                        await self._invite_run(client, ports)
                finally:
                    client.acceptor = None

    async def _dial_for(self, client: _Client, ports: list[str], places: list[Site | str]) -> None:
        async def dial(request: Connect) -> SocketWire:
            try:
                if request.port >= len(places):  # The Hand does not choose where it leads.
                    raise MeshError(Code.DENIED, "This forward has no such port.")
                place = places[request.port]
                return await sockets.dial(self._name, place, await _addresses_of(place))
            except MeshError as error:
                client.report(error)
                raise

        client.channel.note(ForwardNews(ports))
        await client.next_run()
        while True:
            async with AsyncExitStack() as end:
                if id := client.run.id:
                    connector = self._forwards.connector(client.peer.id, id, dial, reverse=True)
                    await end.enter_async_context(connector)
                await self._invite_run(client, ports)
                await client.next_run()

    async def _invite_run(self, client: _Client, ports: list[str]) -> None:
        """If the run was interrupted, tell the client when to start another."""
        if not client.run.id:
            await trio.sleep(_RETRY_PAUSE)
            await self._links.wait_for(client.peer)
            client.channel.note(ForwardNews(ports))

    def splice(self, request: Splice, channel: ServerChannel) -> None:
        """Make the client's socket a forwarded connection, from the byte after the reply."""
        client = self._clients.get(request.key)
        if not (client and (acceptor := client.acceptor)):
            raise MeshError(Code.NOT_FOUND, "That forward has ended.")
        acceptor.tasks.start_soon(_splice, acceptor, request.target, channel)


async def _splice(acceptor: Acceptor, target: str, channel: ServerChannel) -> None:
    def take_wire() -> SocketWire:
        channel.reply(Empty())
        channel.connection.close()
        return ours

    wire, failure = channel.connection.wire, MeshError(Code.CANCELLED, "That forward has ended.")
    assert isinstance(wire, SocketWire)
    try:
        with closing(SocketWire(wire.socket.dup())) as ours:
            await acceptor.carry(take_wire, target=target)
    except MeshError as error:
        failure = error
    except OSError as error:
        failure = MeshError(Code.FAILED, f"The connection cannot be made: {error.strerror}.")
    finally:
        channel.answer(failure)  # Unless it has had its reply.


async def _addresses_of(place: Site | str) -> list[str]:
    return await trio.to_thread.run_sync(sockets.addresses_of, place, abandon_on_cancel=True)
