"""`meshd invite`: making tokens, and answering the devices that come with one."""

import os
import time
from typing import Final

from attrs import Factory, evolve, frozen

from meshd_nodes.mesh.device import Device, Grants
from meshd_nodes.mesh.pairing.cards import CardExchange
from meshd_nodes.mesh.peers import Peers, valid_tag
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, at_port
from meshd_nodes.mesh.transport.handshake import respond, version_problem
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.table import Table
from meshd_protocol.crypto.tokens import ID_DIGITS, SECRET_SIZE, Token, hash_of, is_meant_as_token
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.enrolment import (
    Claim,
    Invitation,
    Invitations,
    InvitationState,
    Invite,
    Invited,
    Welcome,
)
from meshd_protocol.messages.links import ById, Empty, Grant, Problem
from meshd_protocol.wire.convert import decode, encode

TOKEN_PREAMBLE: Final = b"meshd/T"
_ID_LENGTH: Final = 8
_MOST_OPEN: Final = 1000
_CLOSED_KEPT: Final = 200
_HOSTS_TOLD: Final = 4
_CAUSES: Final = {
    "used": "was already used",
    "expired": "has expired",
    "withdrawn": "was withdrawn",
    "unknown": "is not known there, or closed long ago",
}


@frozen
class StoredInvitation:
    """An invitation, stored under the hash of its secret."""

    key: str  # This device's id at the time. A new key withdraws it.
    change: GrantChange
    gives: Grant  # What `change` comes to for a device that is not paired yet.
    tags: list[str]
    uses: int
    expires: float
    used_by: list[str] = Factory(list)
    withdrawn: bool = False


class Inviter:
    """Serves the `invite` methods, and pairs with each device that presents an open token."""

    def __init__(
        self,
        device: Device,
        peers: Peers,
        grants: Grants,
        cards: CardExchange,
        network: Network,
        database: Database,
    ) -> None:
        self._device = device
        self._peers = peers
        self._grants = grants
        self._cards = cards
        self._network = network
        self._table = Table(database, "invitations", StoredInvitation)

    async def invite(self, request: Invite, _: ServerChannel) -> Invited:
        change = await self._cards.checked(request.grant)
        gives = await self._grants.changed(Grant(), change)
        identity, port = self._device.identity, self._network.port
        hosts = [host for host in self._network.hosts() if "%" not in host][:_HOSTS_TOLD]
        addresses = [Address.parse(at, port) for at in request.at]
        addresses = addresses or [Address(host, port) for host in hosts]
        tags, expires = [*map(valid_tag, request.tags)], time.time() + request.seconds
        secret = os.urandom(SECRET_SIZE)
        self._make_room()
        stored = StoredInvitation(identity.id, change, gives, tags, request.uses, expires)
        self._table.save(hash_of(secret), stored)
        await self._table.database.synced()
        where = identity.id[:ID_DIGITS], [*map(str, addresses)]
        token = Token(secret, identity.public_link_key, *where)
        shown = self._shown(hash_of(secret), stored)
        return Invited(str(token), shown, await self._grants.prepare(gives))

    async def list(self, _: Empty, __: ServerChannel) -> Invitations:
        found = (self._shown(*row) for row in self._table.rows.items())
        return Invitations(sorted(found, key=lambda each: each.expires))

    async def withdraw(self, request: ById, _: ServerChannel) -> Invitation:
        """Close the invitation with that id or token. The devices that have used it stay."""
        text = request.id
        wanted = hash_of(Token.parse(text).secret) if is_meant_as_token(text) else text.lower()
        for hashed, stored in self._table.rows.items():
            if wanted in (hashed, hashed[:_ID_LENGTH]):
                self._table.save(hashed, stored := evolve(stored, withdrawn=True))
                await self._table.database.synced()
                return self._shown(hashed, stored)
        raise MeshError(
            Code.NOT_FOUND, "This device has no such invitation. `meshd invite --list` shows them."
        )

    async def greet(self, wire: GreetingWire, source: Route, first_message: bytes) -> bool:
        """Answer a device that has a token. This is a `Greeter`."""
        noise, _, payload = await respond(self._device, TOKEN_PREAMBLE, wire, first_message)
        claim = decode(payload, Claim)
        sending, receiving = noise.split()

        async def answer(welcome: Welcome) -> None:
            await wire.send_greeting(sending.encrypt_with_ad(b"", encode(welcome)))

        try:
            if problem := version_problem(claim.version):
                raise MeshError(problem.code, f"Cannot pair: {problem.message}.")
            hashed = hash_of(claim.secret)
            stored = self._usable(hashed, noise.rs)
            change = stored.change if stored else GrantChange()
            gives = await self._cards.grant_for(noise.rs, change)
            await answer(Welcome(await self._cards.card(noise, gives)))
            sealed = await wire.receive_greeting()
            card = self._cards.read_card(noise, receiving.decrypt_with_ad(b"", sealed))
            if stored := self._usable(hashed, noise.rs):  # Others may have used it up meanwhile.
                self._table.save(hashed, evolve(stored, used_by=[*stored.used_by, card.id]))
                route = at_port(source, card.port)
                await self._cards.store(
                    card, noise.rs, route, gives, invited=True, tags=stored.tags
                )
            await self._table.database.synced()
        except MeshError as error:
            await answer(Welcome(refusal=Problem.of(error)))
            return False
        await answer(Welcome())
        wire.close()
        return True

    def _usable(self, hashed: str, link_key: bytes) -> StoredInvitation | None:
        """The open invitation with that hash. Raises why it is closed.

        None if that device has used it and is still paired. It may have missed the last answer,
        and gets it again, but nothing more.
        """
        stored, peer = self._table.rows.get(hashed), self._peers.with_link_key(link_key)
        if stored and peer and peer.id in stored.used_by and stored.key == self._device.id:
            return None
        if (state := self._state(stored) if stored else "unknown") == "open":
            return stored
        raise MeshError(
            Code.EXPIRED if state == "expired" else Code.BAD_CODE,
            f"The invitation to {self._device.name} {_CAUSES[state]}. "
            "Run `meshd invite` there for a new one.",
        )

    def _state(self, stored: StoredInvitation) -> InvitationState:
        if stored.withdrawn or stored.key != self._device.id:
            return "withdrawn"
        if len(stored.used_by) >= stored.uses:
            return "used"
        return "open" if time.time() < stored.expires else "expired"

    def _make_room(self) -> None:
        """Forget the oldest closed invitations. The others can still say why they are closed."""
        rows = self._table.rows
        closed = [hashed for hashed, stored in rows.items() if self._state(stored) != "open"]
        if len(rows) - len(closed) >= _MOST_OPEN:
            raise MeshError(
                Code.BUSY,
                f"{_MOST_OPEN:,} invitations are open. Withdraw some, or make one with --uses.",
            )
        for hashed in closed[:-_CLOSED_KEPT]:
            self._table.remove(hashed)

    def _shown(self, hashed: str, stored: StoredInvitation) -> Invitation:
        return Invitation(
            id=hashed[:_ID_LENGTH],
            state=self._state(stored),
            uses=stored.uses,
            used_by=[*map(self._peers.name_of, stored.used_by)],
            expires=stored.expires,
            gives=stored.gives,
            tags=stored.tags,
        )
