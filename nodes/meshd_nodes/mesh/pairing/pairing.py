"""`meshd pair`: the request itself, and the side that shows the code. `join` is the other side."""

import hmac

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.pairing import offers
from meshd_nodes.mesh.pairing.cards import CardExchange
from meshd_nodes.mesh.pairing.join import Joiner
from meshd_nodes.mesh.pairing.offers import Offer, Offers
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, at_port
from meshd_nodes.mesh.transport.discovery import Discovery
from meshd_nodes.mesh.transport.handshake import version_problem
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_protocol.crypto.pairing import ATTEMPTS, Challenge, Guess, KeyExchange, PairingCode
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import GrantChange, Offered, Pair, Paired
from meshd_protocol.messages.links import Card, Problem
from meshd_protocol.wire.convert import decode, encode


class Pairing:
    """Serves the owner's request to pair, and answers the devices that type this one's codes."""

    def __init__(
        self,
        device: Device,
        peers: Peers,
        links: Links,
        cards: CardExchange,
        discovery: Discovery,
        network: Network,
    ) -> None:
        self._device = device
        self._routes = links.routes
        self._discovery = discovery
        self._network = network
        self._offers = Offers(discovery.advertise_offers)
        self._cards = cards
        self._joiner = Joiner(device, peers, discovery, network, self._cards)

    async def pair(self, request: Pair, client: ServerChannel) -> Paired:
        """Type the request's code, or without one show a code, and return once the two are linked.

        A code that is shown reaches `client` as a note, and is withdrawn if the client leaves.
        """
        change = await self._cards.checked(request.grant, gives_work=not request.code)
        if request.code:
            code = PairingCode.parse(request.code)
            if request.via:
                tunnels = await self._routes.for_pairing(request.via, request.at)
                peer, card = await self._joiner.join_at(code, [], tunnels, change)
            else:
                peer, card = await self._joiner.join(code, request.at, change)
        else:
            peer, card = await self._offer(change, client)
        return await self._cards.outcome(peer, card)

    async def greet(self, wire: GreetingWire, source: Route, first_message: bytes) -> bool:
        """Answer a device that types a code. This is a `Greeter`, and never keeps the wire.

        A device that has shown no code says nothing.
        """
        if not self._offers:
            return False
        guess = decode(first_message, Guess)
        try:
            if problem := version_problem(guess.version):
                raise MeshError(problem.code, f"Cannot pair: {problem.message}.")
            offer = self._offers.attempt(guess.number)
        except MeshError as error:
            await wire.send_greeting(encode(Challenge(refusal=Problem.of(error))))
            return False
        try:
            await self._answer_joiner(offer, guess, wire, source)
        finally:
            self._offers.fail(offer)  # Does nothing to one that is used.
        return False

    async def _offer(self, change: GrantChange, client: ServerChannel) -> tuple[Peer, Card]:
        """Show a new code, and wait until a device has used it or it has closed."""
        nearby = self._discovery.nearby.values()
        taken = {number for each in nearby for number in each.offers + each.closed_offers}
        offer = self._offers.open(change, taken)
        hosts = [host for host in self._network.hosts() if "%" not in host]
        client.note(
            Offered(str(offer.code), [str(Address(host, self._network.port)) for host in hosts])
        )
        try:
            with trio.move_on_after(self._device.limits.pairing_seconds):
                await offer.changes.until(lambda: offer.closed)
            self._offers.close(offer, offers.EXPIRED)
        finally:
            self._offers.close(offer, offers.WITHDRAWN)
        if offer.closed == offers.USED:
            with trio.move_on_after(self._device.limits.handshake_seconds):
                await offer.changes.until(lambda: offer.joiner)
        if offer.joiner is None:
            raise offers.closed_error(offer.code.number, offer.closed)
        if isinstance(offer.joiner, MeshError):
            raise offer.joiner
        return offer.joiner

    async def _answer_joiner(
        self, offer: Offer, guess: Guess, wire: GreetingWire, source: Route
    ) -> None:
        """Check the joiner's words. If they are right, swap cards and store it as a peer."""
        left = ATTEMPTS - offer.started
        exchange = KeyExchange(offer.code, offerer=True)
        keys = exchange.finish(guess.element)
        challenge = Challenge(exchange.element, keys.offerer_confirmation, left)
        await wire.send_greeting(encode(challenge))
        if not hmac.compare_digest(await wire.receive_greeting(), keys.joiner_confirmation):
            return
        noise = await self._cards.shake_hands(wire, keys, initiator=False)
        sending, receiving = noise.split()
        gives = await self._cards.grant_for(noise.rs, offer.grant)
        await wire.send_greeting(sending.encrypt_with_ad(b"", await self._cards.card(noise, gives)))
        card = self._cards.read_card(
            noise, receiving.decrypt_with_ad(b"", await wire.receive_greeting())
        )
        if offer.closed:
            return
        self._offers.close(offer, offers.USED)
        try:
            peer = await self._cards.store(card, noise.rs, at_port(source, card.port), gives)
            offer.joiner = (peer, card)
        except MeshError as error:
            offer.joiner = error
            raise
        finally:
            offer.changes.announce()
        await wire.send_greeting(sending.encrypt_with_ad(b"", b""))  # The receipt.
