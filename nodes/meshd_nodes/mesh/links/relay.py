"""Being a relay: passing on the encrypted bytes of two peers that cannot reach each other."""

from collections import Counter
from contextlib import closing, suppress
from typing import Final
from weakref import WeakKeyDictionary

import trio

from meshd_nodes.mesh.device import Device, Grants
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.links.tunnel import Tunnel
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Connection, ServerChannel
from meshd_nodes.mesh.transport.wire import BROKEN
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import ById, Empty, Reachable

_GRANT_CHECK_INTERVAL: Final = (
    5.0  # A policy that was edited by hand is noticed only when it is read.
)


class Relay:
    """Offers and carries tunnels for the peers that the owner has granted `--relay`.

    It needs a direct link to both ends, and cannot read what it carries. A tunnel ends at its next
    bytes once the grant is gone.
    """

    def __init__(
        self, device: Device, peers: Peers, links: Links, grants: Grants, nursery: trio.Nursery
    ) -> None:
        self._device = device
        self._peers = peers
        self._links = links
        self._grants = grants
        self._nursery = nursery
        self._carried: Counter[str] = Counter()
        self._told: WeakKeyDictionary[Connection, Reachable] = WeakKeyDictionary()
        self._outdated = trio.Event()
        links.changes.listeners.append(self._refresh)
        grants.on_change.append(self._refresh)

    async def advertise(self) -> None:
        """Until cancelled, keep each peer that may use this relay told of whom it leads to."""
        while True:
            self._outdated = trio.Event()
            for peer in self._peers:
                granted = await self._is_granted(peer.id)
                if link := self._links.direct(peer):
                    offer = self._reachable_for(peer) if granted else Reachable()
                    self._tell(link.connection, offer)
            with trio.move_on_after(_GRANT_CHECK_INTERVAL):
                await self._outdated.wait()

    def open(self, request: ById, channel: ServerChannel) -> None:
        """Carry a tunnel from the caller to the device that it names, until one end closes it."""
        caller, most = channel.caller.device, self._device.limits.relayed
        if self._carried[caller] >= most:
            raise MeshError(Code.BUSY, f"it relays {most} links for this device (limits.relayed)")
        self._carried[caller] += 1
        # Not in the handler's task, which an abort would end before the last bytes are passed on.
        self._nursery.start_soon(self._carry, request.id, channel, Tunnel(channel))

    async def _carry(self, target: str, channel: ServerChannel, near: Tunnel) -> None:
        caller = channel.caller.device

        async def pump(source: Tunnel, sink: Tunnel) -> None:
            with suppress(*BROKEN):
                while (data := await source.receive()) and await self._is_granted(caller):
                    await sink.send_all(data)
            pumps.cancel_scope.cancel()

        try:
            onward = await self._onward(target, channel)
            with closing(Tunnel(onward.open(methods.RELAY_ACCEPT, Empty()))) as far:
                async with trio.open_nursery() as pumps:
                    pumps.start_soon(pump, near, far)
                    pumps.start_soon(pump, far, near)
        except MeshError as error:
            channel.answer(error)
        finally:
            near.close()
            self._carried[caller] -= 1

    async def _onward(self, target: str, channel: ServerChannel) -> Connection:
        caller = channel.caller.device
        if not await self._is_granted(caller):
            raise MeshError(Code.DENIED, "it does not relay for this device")
        ends = map(self._peers.with_key, (caller, target))
        near, far = (peer and self._links.direct(peer) for peer in ends)
        if not (near and far) or near is far or near.connection is not channel.connection:
            raise MeshError(Code.UNREACHABLE, "it has no direct link to both devices")
        return far.connection

    async def _is_granted(self, device: str) -> bool:
        with suppress(MeshError):  # A broken policy grants nothing.
            return (await self._grants.of(device)).relay
        return False

    def _reachable_for(self, peer: Peer) -> Reachable:
        others = [each for each in self._peers if each is not peer and self._links.direct(each)]
        former_keys = [id for each in others for id in each.former_keys]
        return Reachable({each.id: each.name for each in others}, former_keys)

    def _tell(self, connection: Connection, offer: Reachable) -> None:
        if offer != self._told.get(connection, Reachable()):
            self._told[connection] = offer
            connection.open(methods.RELAY_OFFER, offer).abort()

    def _refresh(self) -> None:
        self._outdated.set()
