"""A device that leaves the mesh for good, and its peers, which then unpair it."""

from collections.abc import Awaitable, Callable
from typing import Final

import structlog
import trio
from attrs import frozen

from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import Left, Told
from meshd_protocol.messages.links import Empty, Problem

log = structlog.get_logger()

_REPLY_TIMEOUT: Final = 10.0
_LINGER: Final = 1.0  # For the reply, and for the same request to others through this relay.


@frozen
class Leaving:
    """The handlers of `leave` and `peer.leave`."""

    _peers: Peers
    _links: Links
    _unpair: Callable[[Peer], Awaitable[None]]
    _nursery: trio.Nursery

    async def leave(self, _: Empty, __: ServerChannel) -> Left:
        """Tell all peers at once. Nothing changes here, and one that is offline is never told."""
        told: list[Told] = []

        async def tell(peer: Peer) -> None:
            told.append(Told(peer.name, await self._tell(peer)))

        async with trio.open_nursery() as telling:
            for peer in self._peers:
                telling.start_soon(tell, peer)
        return Left(sorted(told, key=lambda each: each.name))

    async def hear(self, _: Empty, channel: ServerChannel) -> Empty:
        """Unpair the sender. That closes its link, so the reply goes first."""
        self._nursery.start_soon(self._unpair_soon, self._peers.other(channel.caller.device))
        return Empty()

    async def _tell(self, peer: Peer) -> Problem | None:
        code: str = Code.UNREACHABLE
        with trio.move_on_after(_REPLY_TIMEOUT):
            try:
                link = await self._links.reach(peer)
                await link.connection.request(methods.PEER_LEAVE, Empty())
                return None
            except MeshError as error:
                code = error.code
        why = "Its meshd is too old" if code == Code.UNKNOWN_METHOD else "It cannot be reached"
        return Problem(code, f"{why}. Run on {peer.name}: meshd unpair {self._peers.own.id}")

    async def _unpair_soon(self, peer: Peer) -> None:
        with trio.move_on_after(_LINGER):
            await self._links.changes.until(lambda: not self._links.standing(peer))
        log.info("peer has left", peer=peer.name)
        try:
            await self._unpair(peer)
        except MeshError as error:
            log.warning("unpairing failed", peer=peer.name, cause=error.message)
