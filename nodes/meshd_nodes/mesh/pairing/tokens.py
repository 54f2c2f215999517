"""`meshd pair TOKEN`: going to the inviter, for as long as it takes to reach it."""

from contextlib import closing, suppress
from functools import partial
from typing import Final

import trio
from attrs import Factory, define, evolve, frozen

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.pairing.cards import CardExchange
from meshd_nodes.mesh.pairing.invitations import TOKEN_PREAMBLE
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import race
from meshd_nodes.mesh.transport.discovery import Discovery
from meshd_nodes.mesh.transport.handshake import begin
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import BROKEN
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.table import Table
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.crypto.tokens import Token
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.enrolment import Claim, Dropped, TokenUsed, UseToken, Welcome
from meshd_protocol.messages.links import Card, Empty
from meshd_protocol.wire.convert import decode, encode

_FIRST_PAUSE: Final = 0.25
_LONGEST_PAUSE: Final = 8.0
_TRIES_AWAITED: Final = 4
_FINAL: Final = (Code.BAD_CODE, Code.EXPIRED)


@frozen
class StoredToken:
    """A token that is yet to be used, stored under its inviter. A refusal takes its place."""

    token: str
    at: str
    change: GrantChange
    refusal: str = ""


@define
class _Progress:
    scope: trio.CancelScope = Factory(trio.CancelScope)
    tries: int = 0
    why: str = "It has not answered yet."
    outcome: tuple[Peer, Card] | MeshError | None = None
    changes: Changes = Factory(Changes)


class Tokens:
    """Keeps each token that the owner has given, across restarts, until its inviter has answered.

    Only the inviter says when a token has expired, since a new machine's clock may be wrong.
    """

    def __init__(
        self,
        device: Device,
        cards: CardExchange,
        discovery: Discovery,
        network: Network,
        database: Database,
        nursery: trio.Nursery,
    ) -> None:
        self._device = device
        self._cards = cards
        self._discovery = discovery
        self._network = network
        self._nursery = nursery
        self._table = Table(database, "tokens", StoredToken)
        self._progress: dict[str, _Progress] = {}

    def start(self) -> None:
        for inviter, stored in self._table.rows.items():
            if stored.token:
                self._begin(inviter, stored)

    def problems(self) -> list[str]:
        """A line for each token that waits, or was refused when nobody was watching."""
        return [
            f"A token was refused. {stored.refusal} To clear this: meshd pair --give-up"
            if stored.refusal
            else f"A token waits to be used. {self._progress[id].why} To stop: meshd pair --give-up"
            for id, stored in self._table.rows.items()
        ]

    async def use(self, request: UseToken, _: ServerChannel) -> TokenUsed:
        """Store the token, and wait for the first few tries. Raises the inviter's refusal."""
        token = Token.parse(request.token)
        if token.link_key == self._device.identity.public_link_key:
            raise MeshError(Code.BAD_CODE, "This device made that token. Use it on another one.")
        self._addresses(token, request.at)
        stored = StoredToken(str(token), request.at, await self._cards.checked(request.grant))
        self._table.save(token.inviter, stored)
        progress = self._begin(token.inviter, stored)
        await self._table.database.synced()
        with trio.move_on_after(2 * self._device.limits.handshake_seconds):
            await progress.changes.until(
                lambda: progress.outcome or progress.tries >= _TRIES_AWAITED
            )
        if isinstance(progress.outcome, MeshError):
            if progress is self._progress[token.inviter]:
                self._table.remove(token.inviter)  # The owner hears of it now.
            raise progress.outcome
        if progress.outcome:
            return TokenUsed(await self._cards.outcome(*progress.outcome))
        return TokenUsed(why=progress.why)

    async def give_up(self, _: Empty, __: ServerChannel) -> Dropped:
        inviters = [*self._table.rows]
        for inviter in inviters:
            self._stop(inviter)
            self._table.remove(inviter)
        await self._table.database.synced()
        return Dropped(len(inviters))

    def _begin(self, inviter: str, stored: StoredToken) -> _Progress:
        self._stop(inviter)
        progress = self._progress[inviter] = _Progress()
        self._nursery.start_soon(self._keep_trying, inviter, stored, progress)
        return progress

    def _stop(self, inviter: str) -> None:
        if progress := self._progress.get(inviter):
            progress.scope.cancel()
            progress.outcome = progress.outcome or MeshError(
                Code.CANCELLED, "The token was given up, or another has taken its place."
            )
            progress.changes.announce()

    async def _keep_trying(self, inviter: str, stored: StoredToken, progress: _Progress) -> None:
        pause = _FIRST_PAUSE
        with progress.scope:
            while True:
                try:
                    progress.outcome = await self._try(stored)
                    break
                except MeshError as error:
                    if error.code in _FINAL:
                        progress.outcome = error
                        break
                    progress.why, progress.tries = error.message, progress.tries + 1
                progress.changes.announce()
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        if self._table.rows.get(inviter) is stored:
            with suppress(MeshError):  # Unsaved, it gets the same answer after the next start.
                if isinstance(refusal := progress.outcome, MeshError):
                    self._table.save(inviter, evolve(stored, token="", refusal=refusal.message))
                else:
                    self._table.remove(inviter)
        progress.changes.announce()

    def _addresses(self, token: Token, at: str) -> list[Address]:
        nearby = self._discovery.nearby.values()
        seen = (it for each in nearby if each.id.startswith(token.inviter) for it in each.addresses)
        return [*map(Address.parse, [at] if at else token.addresses), *seen]

    async def _try(self, stored: StoredToken) -> tuple[Peer, Card]:
        token, seconds = Token.parse(stored.token), self._device.limits.handshake_seconds
        greet = partial(begin, self._device, TOKEN_PREAMBLE, token.link_key)
        try:
            addresses = self._addresses(token, stored.at)
            wire, route, noise = await race(self._network, addresses, {}, greet, seconds)
        except MeshError as error:
            raise MeshError(error.code, f"Cannot reach the inviter ({error}).") from None

        async def answer_to(message: bytes) -> Welcome:
            await wire.send_greeting(message)
            welcome = decode(receiving.decrypt_with_ad(b"", await wire.receive_greeting()), Welcome)
            if welcome.refusal:
                raise welcome.refusal.error()
            return welcome

        try:
            with closing(wire), trio.fail_after(2 * seconds):
                claim = noise.write_message(encode(Claim(MAJOR_VERSION, token.secret)))
                sending, receiving = noise.split()
                card = self._cards.read_card(noise, (await answer_to(claim)).card)
                gives = await self._cards.grant_for(noise.rs, stored.change)
                await answer_to(sending.encrypt_with_ad(b"", await self._cards.card(noise, gives)))
        except (*BROKEN, trio.TooSlowError):
            raise MeshError(Code.UNREACHABLE, f"The inviter at {route} broke off.") from None
        return await self._cards.store(card, noise.rs, route, gives), card
