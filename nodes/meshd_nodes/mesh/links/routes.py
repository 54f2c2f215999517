"""Using a relay: the peers that have offered to be one, and whom they lead to."""

from collections.abc import Callable
from functools import partial
from typing import Final

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.links.tunnel import Tunnel
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Connection, ServerChannel
from meshd_nodes.mesh.transport.dialer import Tunnels, Via
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.links import ById, Empty, Reachable

_OFFER_TIMEOUT: Final = 1.0


class Routes:
    """The relays' present offers. `found` is called for each peer that one newly leads to."""

    def __init__(self, peers: Peers, found: Callable[[Peer], None]) -> None:
        self._peers = peers
        self._found = found
        self._offers: dict[Connection, Reachable] = {}
        self._changes = Changes()

    def hear(self, offer: Reachable, channel: ServerChannel) -> None:
        """Take a relay's offer in place of its last. It lasts as long as the link it came on."""
        link = channel.connection
        new = offer.ids - self._offers.get(link, Reachable()).ids
        self._offers[link] = offer
        link.on_close[self] = lambda: self._withdraw(link)
        for peer in filter(None, map(self._peers.get, new)):
            self._found(peer)
        self._changes.announce()
        channel.reply(Empty())

    def to(self, device: str) -> Tunnels:
        """A way to open a tunnel through each relay that leads to the device with that id."""
        return {
            Via(self._peers.name_of(link.caller.device)): partial(_tunnel, link, device)
            for link, offer in self._offers.items()
            if device in offer.devices or device in offer.former_keys
        }

    async def for_pairing(self, relay_name: str, name: str) -> Tunnels:
        """The tunnel to the device that shows a pairing code, through the named relay.

        That is the device which the relay calls `name`, or else the only one that is not paired
        here.
        """
        relay = self._peers.named(relay_name)
        with trio.move_on_after(_OFFER_TIMEOUT):  # This daemon may have only just started.
            while True:
                for link, offer in self._offers.items():
                    if link.caller.device == relay.id and offer.devices and not link.closed:
                        device = self._choose(relay, offer.devices, name)
                        return {Via(relay.name): partial(_tunnel, link, device)}
                await self._changes.next()
        raise MeshError(
            Code.UNREACHABLE,
            f"{relay.name} offers no way to another device. Check that it is linked to both, and "
            f"run on {relay.name}: meshd grant {self._peers.own.name} --relay",
        )

    def _choose(self, relay: Peer, devices: dict[str, str], name: str) -> str:
        if name:
            found = [id for id, label in devices.items() if name.casefold() == label.casefold()]
        else:
            found = [id for id in devices if not self._peers.get(id)] or [*devices]
        if len(found) == 1:
            return found[0]
        raise MeshError(
            Code.UNKNOWN_PEER,
            f"With --at NAME, say which peer of {relay.name} shows the code."
            + nearest(name, devices.values()),
        )

    def _withdraw(self, link: Connection) -> None:
        del self._offers[link]


def _tunnel(link: Connection, device: str) -> Tunnel:
    return Tunnel(link.open(methods.RELAY_OPEN, ById(device)))
