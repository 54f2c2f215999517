"""The forwards that this device is an end of, as their Hand or for one of its own clients."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.forwards.acceptor import Acceptor, Report
from meshd_nodes.mesh.forwards.connector import Connector, Dial, ended
from meshd_nodes.mesh.forwards.pipe import Pipes
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.forwards import Connect


class Forwards:
    """Makes the two kinds of end, and takes each `forward.connect` to the one that it is for."""

    def __init__(self, device: Device, peers: Peers, links: Links) -> None:
        self._peers = peers
        self._links = links
        self._pipes = Pipes(device.name, device.limits.forwarded)
        self._connectors: dict[tuple[str, str, bool], Connector] = {}

    @asynccontextmanager
    async def acceptor(
        self, device: str, report: Report, *, reverse: bool
    ) -> AsyncIterator[Acceptor]:
        """An end that carries connections to `device`. Leaving the block resets them."""
        peer = self._peer(device)
        async with _own_tasks() as tasks:
            yield Acceptor(self._links, self._pipes, peer, tasks, report, reverse=reverse)

    @asynccontextmanager
    async def connector(
        self, device: str, id: str, dial: Dial, *, reverse: bool
    ) -> AsyncIterator[Connector]:
        """An end that dials for `device`, in the run `id`. Leaving the block resets all."""
        if (key := (device, id, reverse)) in self._connectors:
            raise MeshError(Code.CONFLICT, f"The run '{id}' already has an end here.")
        async with _own_tasks() as tasks:
            connector = self._connectors[key] = Connector(self._pipes, tasks, dial)
            try:
                yield connector
            finally:
                connector.closed = True
                del self._connectors[key]

    def connect(self, request: Connect, channel: ServerChannel) -> Awaitable[None]:
        key = (channel.caller.device, request.id, request.reverse)
        if connector := self._connectors.get(key):
            return connector.connect(request, channel)
        raise ended()

    def is_linked(self, device: str) -> bool:
        return self._links.standing(self._peer(device)) is not None

    def _peer(self, device: str) -> Peer:
        if peer := self._peers.get(device):
            return peer
        raise MeshError(Code.UNKNOWN_PEER, "The device was unpaired.")


@asynccontextmanager
async def _own_tasks() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks end with the block, and whose `MeshError` is not put in a group."""
    failure = None
    async with trio.open_nursery() as tasks:
        try:
            yield tasks
        except MeshError as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
