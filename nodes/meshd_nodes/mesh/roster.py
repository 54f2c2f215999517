"""Changes to who a peer is: a new name, a new key, a replacement, or one that was introduced."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import structlog

from meshd_nodes.mesh.calls.outbox import Outbox
from meshd_nodes.mesh.device import Grants
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.addresses import Address
from meshd_protocol.crypto.identity import MOST_KEYS, proven_from
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import ByName, Targets
from meshd_protocol.messages.enrolment import Contact, Contacts, Rename
from meshd_protocol.messages.links import Empty, Succession, is_device_name

log = structlog.get_logger()

_MOST_MET: Final = 1000
_ROLES: Final = ("mind", "hand", "face")


class Roster:
    """Changes a peer's record together with all that refers to it.

    `on_rename` gets a name or an id by which settings may mean a device, and what they must say
    now. It may raise, which stops the change. `on_replace` gets the old and the new id, once that
    is stored. Then `on_unpair` gets the old one.
    """

    def __init__(
        self,
        peers: Peers,
        links: Links,
        grants: Grants,
        outbox: Outbox,
        on_unpair: list[Callable[[str], None]],
    ) -> None:
        self.on_rename: list[Callable[[str, str], None]] = []
        self.on_replace: list[Callable[[str, str], None]] = []
        self._on_unpair = on_unpair
        self._peers = peers
        self._links = links
        self._grants = grants
        self._outbox = outbox

    async def rename(self, request: Rename, _: ServerChannel) -> Rename:
        """Give a peer the owner's own name for it. The reply has the old name and the new."""
        peer, name = self._peers.named(request.peer), request.name
        if peer is self._peers.own:
            raise MeshError(Code.INVALID, "That is this device. To rename it: meshd up --name NAME")
        if not is_device_name(name):
            rule = "1 to 63 letters, digits, '.', '-' or '_', with no spaces, and not 'local'"
            raise MeshError(Code.INVALID, f"A name is {rule}.")
        before = peer.name
        await self._relabel(peer, name)
        peer.named_here = name != peer.own_name
        await self._peers.save(peer)
        return Rename(before, name)

    async def hear_name(self, peer: Peer, name: str) -> None:
        """Follow a peer that has changed its own name, unless the owner has chosen one for it."""
        if name == peer.own_name or not is_device_name(name):
            return
        with suppress(MeshError):  # The link matters more. The next one tries again.
            has_it = re.fullmatch(rf"{re.escape(name)}(-\d+)?", peer.name, re.IGNORECASE)
            wished = not has_it or (peer.own_name and self._is_free(name, peer))
            if wished and not peer.named_here:
                free = name if self._is_free(name, peer) else self._peers.free_name(name)
                log.info("peer renamed itself", old=peer.name, new=free)
                await self._relabel(peer, free)
            peer.own_name = name
            if self._is_paired(peer):
                await self._peers.save(peer)

    async def take_new_key(self, peer: Peer, successions: list[Succession]) -> None:
        """Know a peer by the key that its present one has signed over to. Raises if it has not."""
        proven = proven_from(peer.id, successions)
        if not (proven and self._is_paired(peer)) or len(peer.former_keys) >= MOST_KEYS:
            raise MeshError(Code.DENIED, "the new key does not follow from the old one. Pair again")
        old, id, link_key = peer.id, proven[-1].new, proven[-1].link_key
        if self._peers.heir(id) or self._peers.with_link_key(link_key):
            raise MeshError(
                Code.DENIED, "the new key is paired already, beside the old one. Unpair one"
            )
        self._grants.transfer(old, id)
        self._announce_rename(old, id)
        before = peer.id, peer.link_key, peer.former_keys
        peer.id, peer.link_key = id, link_key  # In place, since tasks that wait for it hold it.
        peer.former_keys = [*peer.former_keys, *(each.old for each in proven)]
        try:
            self._peers.supersede(old, peer)
        except MeshError:
            peer.id, peer.link_key, peer.former_keys = before
            raise
        self._links.key_changed(old, peer)
        with suppress(MeshError):  # Unmoved, its open calls end as `lost`.
            self._outbox.move(old, id)
        await self._hand_over(old, peer)

    async def replace(self, old: Peer, new: Peer) -> None:
        """Unpair `old`, and give its name, tags, grant, rules and schedules to `new`."""
        if old is new:
            raise MeshError(Code.INVALID, "A device cannot replace itself.")
        if new.promised:
            raise MeshError(Code.UNKNOWN_PEER, f"Pairing with {new.name} is not complete.")
        self._grants.transfer(old.id, new.id)
        self._announce_rename(old.id, new.id)
        self._announce_rename(new.name, old.name)
        new.name, new.named_here = old.name, old.named_here or not new.own_name
        new.unaccepted = old.unaccepted and new.unaccepted
        new.gives_nothing &= old.gives_nothing
        new.tags = sorted({*new.tags, *old.tags})
        new.replaced = [*new.replaced, old.id, *old.former_keys, *old.replaced]
        self._links.forget(old)
        self._peers.supersede(old.id, new)
        await self._hand_over(old.id, new)

    def stranger(self, contact: Contact, sponsor: str) -> Peer:
        """A record, not yet stored, for a device that `sponsor` has told of."""
        if self._peers.heir(contact.id) or self._peers.with_link_key(contact.link_key):
            raise MeshError(
                Code.CONFLICT,
                f"{self._peers.own.name} knows the keys of {contact.name} as another device's, or "
                "has replaced it. Pair the two with `meshd pair`.",
            )
        return Peer(
            contact.id,
            self._peers.free_name(contact.name),
            contact.link_key,
            [str(Address.parse(each)) for each in contact.addresses],
            roles=[role for role in _ROLES if role in contact.roles],
            own_name=contact.own_name,
            sponsor=sponsor,
        )

    async def meet(self, request: Contacts, channel: ServerChannel) -> Empty:
        """Pair with the Hands to which a peer has introduced this device. They get nothing here.

        They join `@all` only on the word of an admin, or of a new device's one peer. A peer that
        came by a token or an introduction may not name any.
        """
        sender, own = self._peers.other(channel.caller.device), self._peers.own.name
        is_admin = (await self._grants.of(sender.id)).access == "admin"
        if sender.sponsor and not is_admin:
            raise MeshError(
                Code.DENIED,
                f"{own} takes introductions only from an admin, or from a device that its owner "
                f"has paired it with. Run `meshd pair` on {own}, and type the code here.",
            )
        senders = (sender.id, *sender.former_keys)
        is_only = all(peer is sender or peer.sponsor in senders for peer in self._peers)
        for contact in request.contacts:
            # What the policy has left for that id must not go to a link key of the sender's choice.
            if await self._grants.lists(contact.id) or self._peers.with_key(contact.id):
                continue
            if sum(peer.sponsor == sender.id for peer in self._peers) >= _MOST_MET:
                raise MeshError(Code.DENIED, f"{own} takes {_MOST_MET:,} Hands from one device.")
            try:
                peer = self.stranger(contact, sender.id)
            except MeshError as error:  # It must not keep the others out.
                log.warning("introduction ignored", by=sender.name, cause=error.message)
                continue
            peer.unaccepted = not (is_admin or is_only)
            self._peers.add(peer)
            self._links.keep(peer)
            log.info("peer introduced", peer=peer.name, by=sender.name)
        await self._peers.save()
        return Empty()

    async def accept(self, request: ByName, _: ServerChannel) -> Targets:
        """Take introduced Hands into `@all`, and offer them to models."""
        named = [peer for peer in self._peers.targets(request.peer) if peer is not self._peers.own]
        for peer in named:
            peer.unaccepted = False
        await self._peers.save(*named)
        return Targets([peer.name for peer in named])

    async def _relabel(self, peer: Peer, name: str) -> None:
        self._require_free(name, peer)
        await self._grants.relabel(peer.id, name)
        self._require_free(name, peer)
        if not self._is_paired(peer):
            raise MeshError(Code.UNKNOWN_PEER, f"{peer.name} was unpaired.")
        self._announce_rename(peer.name, name)
        peer.name = name

    async def _hand_over(self, old: str, peer: Peer) -> None:
        log.info("peer has a new key", peer=peer.name, old=old, new=peer.id)
        for move in self.on_replace:
            move(old, peer.id)
        for stop_its_work in self._on_unpair:
            stop_its_work(old)
        await self._peers.save()

    def _announce_rename(self, old: str, new: str) -> None:
        for follow in self.on_rename:
            follow(old, new)

    def _is_paired(self, peer: Peer) -> bool:
        return self._peers.get(peer.id) is peer

    def _is_free(self, name: str, peer: Peer) -> bool:
        return name.casefold() == peer.name.casefold() or self._peers.free_name(name) == name

    def _require_free(self, name: str, peer: Peer) -> None:
        if not self._is_free(name, peer):
            raise MeshError(
                Code.CONFLICT,
                f"Another device is called {name}. Rename that one first, or if {peer.name} is to "
                f"take its place: meshd replace {name} {peer.name}",
            )
