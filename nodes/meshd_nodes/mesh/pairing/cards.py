"""What both sides of a pairing do once the code has checked out: swap cards, store, and link."""

from collections.abc import Iterable

import trio
from attrs import evolve

from meshd_nodes.mesh.device import Device, Grants
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import INVITED, Peer, Peers
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_protocol.crypto.identity import signed_by
from meshd_protocol.crypto.noise import XXPSK3, HandshakeState
from meshd_protocol.crypto.pairing import CARD_DOMAIN, Keys
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.messages.admin import GrantChange, Paired
from meshd_protocol.messages.links import Card, Grant
from meshd_protocol.wire.convert import decode, encode


class CardExchange:
    """The steps that both sides of a pairing share, in the order of its methods.

    A card is what a device says of itself: its id, name and port, and the grant that it gives.
    """

    def __init__(
        self, device: Device, peers: Peers, links: Links, grants: Grants, port: int
    ) -> None:
        self._device = device
        self._peers = peers
        self._links = links
        self._grants = grants
        self._port = port

    async def checked(self, change: GrantChange, *, gives_work: bool = False) -> GrantChange:
        """The owner's flags with their default, which is `work` if they name a folder.

        A broken policy or a missing folder is refused now, before another device is involved.
        """
        if change.access is None and (change.share or gives_work):
            change = evolve(change, access="work")
        await self._grants.of(self._device.id)
        await self._grants.changed(Grant(), change)
        return change

    async def shake_hands(
        self, wire: GreetingWire, keys: Keys, *, initiator: bool
    ) -> HandshakeState:
        """Run a Noise handshake under the code's key, in which each learns the other's link key."""
        key = self._device.identity.link_key
        noise = HandshakeState(
            XXPSK3, initiator=initiator, prologue=keys.prologue, s=key, psk=keys.psk
        )
        while not noise.finished:
            if noise.writes_next:
                await wire.send_greeting(noise.write_message())
            else:
                noise.read_message(await wire.receive_greeting())
        return noise

    async def grant_for(self, link_key: bytes, change: GrantChange) -> Grant:
        """The grant to give the device with that key: what it has already, with `change` applied.

        So pairing again, to get a grant the other way, keeps what was given before.
        """
        known = self._peers.with_link_key(link_key)
        return await self._grants.changed(
            await self._grants.of(known.id) if known else Grant(), change
        )

    async def card(self, noise: HandshakeState, gives: Grant) -> bytes:
        """This device's packed card, signed for this handshake alone."""
        device = self._device
        proof = device.identity.sign(CARD_DOMAIN, noise.handshake_hash, noise.initiator)
        warning = " ".join(await self._grants.prepare(gives))
        return encode(Card(device.id, device.name, self._port, proof, gives, warning))

    def read_card(self, noise: HandshakeState, data: bytes) -> Card:
        """The other device's card. Raises unless it was signed for this handshake."""
        card = decode(data, Card)
        proved = (CARD_DOMAIN, noise.handshake_hash, not noise.initiator)
        if not signed_by(card.id, card.proof, *proved) or not 0 < card.port < 65536:
            raise ProtocolError("the card is not valid")
        if card.id == self._device.id:
            raise MeshError(Code.BAD_CODE, "This device shows that code. Type it on the other one.")
        return card

    async def store(
        self,
        card: Card,
        link_key: bytes,
        route: Route,
        gives: Grant,
        *,
        invited: bool = False,
        tags: Iterable[str] = (),
    ) -> Peer:
        """Save the other device as a peer, and dial it. Only its first link gives it `gives`."""
        peer = self._peers.get(card.id) or Peer(
            card.id, self._peers.free_name(card.name), link_key, sponsor=INVITED, gives_nothing=True
        )
        peer.gives_nothing &= card.gives.access == "none"
        peer.link_key, peer.promised = link_key, gives
        peer.sponsor, peer.unaccepted = peer.sponsor if invited else "", False
        peer.tags = sorted({*peer.tags, *tags})
        if isinstance(route, Address):
            peer.addresses = list(dict.fromkeys([str(route), *peer.addresses]))
        with trio.CancelScope(shield=True):
            await self._peers.save(peer)
        self._links.keep(peer)
        if link := self._links.standing(peer):
            link.connection.close()  # They were paired before. A new link gives the new grants.
        return peer

    async def outcome(self, peer: Peer, card: Card) -> Paired:
        """Wait for the first link, and say what each side has given. Raises as `_first_link`."""
        await self._first_link(peer)
        gave = await self._grants.of(peer.id)
        warnings = [*await self._grants.prepare(gave), *filter(None, [card.warning])]
        namesakes = (
            other.name
            for other in self._peers
            if other is not peer
            and card.name.casefold() in (other.name.casefold(), other.own_name.casefold())
            and not self._links.standing(other)
        )
        return Paired(peer.name, peer.id, gave, card.gives, warnings, next(namesakes, ""))

    async def _first_link(self, peer: Peer) -> None:
        """Wait for the link that completes the pairing. Raises `unreachable` if none comes.

        A new peer that keeps refusing the link has not stored this device, and is deleted again.
        """
        denied = False
        with trio.move_on_after(2 * self._device.limits.handshake_seconds):
            while True:
                try:
                    await self._links.reach(peer)
                    if not peer.promised:
                        return
                except MeshError as error:
                    denied = error.code == Code.DENIED  # It may not have stored us yet.
                await trio.sleep(0.05)
        if denied and peer.promised:  # By now it never will.
            self._links.forget(peer)
            await self._peers.remove(peer)
            raise broke_off(peer.name)
        raise MeshError(
            Code.UNREACHABLE,
            f"Pairing with {peer.name} was cut short ({self._links.problem(peer) or 'no link'}). "
            "If `meshd peers` does not show it online soon, pair again.",
        )


def broke_off(other: object) -> MeshError:
    return MeshError(
        Code.UNREACHABLE,
        f"{other} broke off the pairing. Check that `meshd pair` is still waiting there, and try "
        "again.",
    )
