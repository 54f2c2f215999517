"""The side of a pairing that types the code."""

import hmac
from collections import Counter
from contextlib import closing, suppress
from typing import Final

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.pairing import offers
from meshd_nodes.mesh.pairing.cards import CardExchange, broke_off
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Tunnels, race
from meshd_nodes.mesh.transport.discovery import Discovery
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import BROKEN, GreetingWire
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.crypto.pairing import ATTEMPTS, Challenge, Guess, KeyExchange, Keys, PairingCode
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.links import Card
from meshd_protocol.wire.convert import decode, encode

PAIR_PREAMBLE: Final = b"meshd/P"
_SEARCH_TIMEOUT: Final = 5.0
_OPEN_OFFER_TIMEOUT: Final = 1.5


class Joiner:
    """Finds the device that shows a code, proves the code to it, and stores it as a peer."""

    def __init__(
        self,
        device: Device,
        peers: Peers,
        discovery: Discovery,
        network: Network,
        cards: CardExchange,
    ) -> None:
        self._device = device
        self._peers = peers
        self._discovery = discovery
        self._network = network
        self._cards = cards
        self._guesses: Counter[PairingCode] = Counter()

    async def join(self, code: PairingCode, at: str, change: GrantChange) -> tuple[Peer, Card]:
        """Pair with the device at `at`, or else with the one nearby that advertises the code.

        Two devices may have drawn one number, so each that advertises it is tried.
        """
        failures = []
        for addresses in [[Address.parse(at)]] if at else await self._search(code.number):
            try:
                return await self.join_at(code, addresses, {}, change)
            except MeshError as error:
                failures.append(error)
        raise failures[0]

    async def _search(self, number: int) -> list[list[Address]]:
        """The addresses of each device nearby that advertises `number`.

        A closed code counts only if no open one is found: its device can say why it is closed.
        """
        # Two machines often have one address on a container bridge. It leads back to this daemon.
        own = {Address(host, self._network.port) for host in self._network.hosts()}

        def showing(field: str) -> list[list[Address]]:
            return [
                [address for address in each.addresses if address not in own]
                for each in self._discovery.nearby.values()
                if number in getattr(each, field)
            ]

        if self._discovery.enabled:
            with trio.move_on_after(_OPEN_OFFER_TIMEOUT):
                await self._discovery.changes.until(lambda: showing("offers"))
            with trio.move_on_after(_SEARCH_TIMEOUT - _OPEN_OFFER_TIMEOUT):
                await self._discovery.changes.until(
                    lambda: showing("offers") or showing("closed_offers")
                )
        if found := showing("offers") or showing("closed_offers"):
            return found
        raise MeshError(
            Code.BAD_CODE,
            f"No device nearby shows a code that starts with {number}. Check the number. If the "
            "devices are on different networks, or discovery is off, type the form with `--at` "
            "that the other device shows, or name a relay with `--via`.",
        )

    async def join_at(
        self, code: PairingCode, addresses: list[Address], tunnels: Tunnels, change: GrantChange
    ) -> tuple[Peer, Card]:
        """Pair with the device on any of those routes. Returns its stored record and its card."""
        seconds = self._device.limits.handshake_seconds
        try:
            wire, route, _ = await race(
                self._network, addresses, tunnels, lambda _: trio.lowlevel.checkpoint(), seconds
            )
        except MeshError as error:
            raise MeshError(
                error.code,
                f"Cannot reach the other device ({error}). Check the address and its firewall.",
            ) from None
        try:
            with closing(wire), trio.fail_after(2 * seconds):
                keys = await self._guess(code, wire)
                noise = await self._cards.shake_hands(wire, keys, initiator=True)
                sending, receiving = noise.split()
                sealed = await wire.receive_greeting()
                card = self._cards.read_card(noise, receiving.decrypt_with_ad(b"", sealed))
                gives = await self._cards.grant_for(noise.rs, change)
                ours = sending.encrypt_with_ad(b"", await self._cards.card(noise, gives))

                async def finish() -> None:
                    await wire.send_greeting(ours)
                    receiving.decrypt_with_ad(b"", await wire.receive_greeting())

                if (known := self._peers.get(card.id)) and not known.promised:
                    await finish()  # Their link works either way, so only the receipt can tell.
                    return await self._cards.store(card, noise.rs, route, gives), card
                peer = await self._cards.store(card, noise.rs, route, gives)
                # From here on, the first link completes the pairing or shows that it failed.
                with suppress(*BROKEN), trio.move_on_after(seconds):
                    await finish()
                return peer, card
        except (*BROKEN, trio.TooSlowError):
            raise broke_off(
                route if isinstance(route, Address) else f"The device reached {route}"
            ) from None

    async def _guess(self, code: PairingCode, wire: GreetingWire) -> Keys:
        """Agree on keys from the code's words. Raises `bad_code` if the other side has others."""
        # Whoever answers gets one guess at the words, so this side counts its attempts too.
        if self._guesses[code] >= ATTEMPTS:
            raise offers.closed_error(code.number, offers.GUESSED_AT)
        self._guesses[code] += 1
        exchange = KeyExchange(code, offerer=False)
        guess = Guess(MAJOR_VERSION, code.number, exchange.element)
        await wire.send_greeting(encode(guess), PAIR_PREAMBLE)
        challenge = decode(await wire.receive_greeting(), Challenge)
        if challenge.refusal:
            self._guesses[code] -= 1
            raise challenge.refusal.error()
        keys = exchange.finish(challenge.element)
        if not hmac.compare_digest(challenge.confirmation, keys.offerer_confirmation):
            left = challenge.attempts_left
            raise MeshError(
                Code.BAD_CODE,
                f"Wrong code. Check the two words. Attempts left: {left}."
                if left
                else "Wrong code three times, so it is dead. Run `meshd pair` for a new one.",
            )
        await wire.send_greeting(keys.joiner_confirmation)
        return keys
