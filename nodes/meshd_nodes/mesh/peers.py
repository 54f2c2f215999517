"""The devices that this one has paired with."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Final

from attrs import Factory, define

from meshd_nodes.storage.database import Database
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.admin import GrantChange, Revocation
from meshd_protocol.messages.enrolment import IntroductionState
from meshd_protocol.messages.links import LOCAL, NAME, Grant
from meshd_protocol.wire.convert import decode, encode

MIGRATIONS: Final = [
    "CREATE TABLE peers (id TEXT PRIMARY KEY, record BLOB NOT NULL)",
    """
    CREATE TABLE invitations (id TEXT PRIMARY KEY, record BLOB NOT NULL);  -- made here
    CREATE TABLE tokens (id TEXT PRIMARY KEY, record BLOB NOT NULL);       -- yet to be used
    CREATE TABLE newcomers (id TEXT PRIMARY KEY, record BLOB NOT NULL)     -- wait for the owner
    """,
    "CREATE TABLE unpaired (id TEXT PRIMARY KEY, name TEXT NOT NULL)",  # For the audit trail.
]
INVITED: Final = "invitation"
_ADDRESSES_KEPT: Final = 12


@define
class OwedIntroduction:
    """The introduction of the device `peer`, in the record of the Hand that has yet to take it."""

    id: str
    peer: str
    grant: GrantChange
    replaces: list[str]
    state: IntroductionState = "waiting"
    why: str = ""
    gave: Grant | None = None


@define
class Peer:
    """What is stored of a paired device. A change lasts only once `Peers.save` has stored it."""

    id: str
    name: str
    link_key: bytes
    addresses: list[str] = Factory(list)
    tags: list[str] = Factory(list)
    roles: list[str] = Factory(list)
    promised: Grant | None = None  # The grant that it gets when a first link ends the pairing.
    release: str = ""
    revocations: dict[str, Revocation] = Factory(dict)  # Yet to do, by the lost device's id.
    approvals_to_revoke: list[str] = Factory(list)  # Timed ones that it has yet to end.
    own_name: str = ""  # What it last called itself. meshd 0.1.0 does not say.
    named_here: bool = False  # The owner chose `name`, so it does not follow `own_name`.
    sponsor: str = ""  # Unless the owner paired it: `INVITED`, or the id of who introduced it.
    unaccepted: bool = False  # Only a peer chose it, so it is not in `@all` or offered to models.
    former_keys: list[str] = Factory(list)  # The ids that it had before.
    replaced: list[str] = Factory(list)  # The ids of other devices, whose place it has taken.
    introductions: list[OwedIntroduction] = Factory(list)
    contacts: list[str] = Factory(list)  # The ids of Hands that it has yet to be told of.
    last_contact: float | None = None
    gives_nothing: bool = False  # As far as is known, it has never let this device make a call.


class Peers:
    """The paired devices, kept in memory and in `peers.db`, and the names that users type.

    There is one `Peer` object for each device. `own` stands for this device: lookups find it, but
    iteration leaves it out.
    """

    def __init__(
        self, database: Database, own_id: str, own_name: str, former_keys: Iterable[str] = ()
    ) -> None:
        self._database = database
        self.own = Peer(own_id, own_name, b"", former_keys=[*former_keys])
        stored = database.load(lambda row: decode(row[0], Peer), "SELECT record FROM peers")
        self._by_id = {peer.id: peer for peer in stored}
        self._unpaired: dict[str, str] = dict(database.load(tuple, "SELECT id, name FROM unpaired"))

    def __iter__(self) -> Iterator[Peer]:
        return iter(list(self._by_id.values()))

    def get(self, id: str) -> Peer | None:
        return self.own if id == self.own.id else self._by_id.get(id)

    def with_key(self, id: str) -> Peer | None:
        """The device that has that id, or had it before it changed its key."""
        return self.get(id) or next((p for p in (self.own, *self) if id in p.former_keys), None)

    def heir(self, id: str) -> Peer | None:
        """As `with_key`, or else the device that has replaced that one."""
        return self.with_key(id) or next((peer for peer in self if id in peer.replaced), None)

    def dead_keys(self, peer: Peer) -> list[str]:
        """Other ids under which a Hand that is out of date may have the peer's place."""
        return [id for id in (*peer.former_keys, *peer.replaced) if not self.get(id)]

    def name_of(self, id: str) -> str:
        """A name to show: the device's label, or the start of its id if it is not paired."""
        peer = self.with_key(id)
        return peer.name if peer else id[:12]

    def former_name(self, id: str) -> str:
        """Such as `pi (unpaired)`, for a device that was paired and no longer is. Else empty."""
        name = not self.with_key(id) and self._unpaired.get(id)
        return f"{name} (unpaired)" if name else ""

    def ever_named(self, name: str) -> list[str]:
        """The ids of the device with that name, or else of unpaired ones. Raises as `named`."""
        try:
            peer = self.named(name)
        except MeshError:
            wanted = name.casefold().removesuffix(" (unpaired)")
            had = [id for id, former in self._unpaired.items() if former.casefold() == wanted]
            if ids := [id for id in had if not self.with_key(id)]:
                return ids
            raise
        return [peer.id, *peer.former_keys]

    def target_name(self, id: str) -> str:
        """A name that `named` takes back to this device, whatever its peers are called."""
        return LOCAL if id == self.own.id else self.name_of(id)

    def with_link_key(self, link_key: bytes) -> Peer | None:
        return next((peer for peer in self if peer.link_key == link_key), None)

    def named(self, name: str) -> Peer:
        """The device with that label, in any case, or that id. Raises `unknown_peer`.

        A peer's label wins over this device's own name. `id:ID` also finds a device under a later
        key, or the one that has replaced it.
        """
        wanted = name.casefold()
        if wanted.startswith("id:"):
            if heir := self.heir(wanted[3:]):
                return heir
            raise MeshError(Code.UNKNOWN_PEER, "The device was unpaired.")
        if wanted == LOCAL:
            return self.own
        for peer in (*self._by_id.values(), self.own):
            if wanted in (peer.name.casefold(), peer.id):
                return peer
        raise MeshError(
            Code.UNKNOWN_PEER,
            f"No paired device is called '{name:.70}'."
            + nearest(name, [LOCAL, *(peer.name for peer in self)])
            + " To add a device, run `meshd pair` on it.",
        )

    def other(self, name: str) -> Peer:
        """As `named`, but refuses this device itself."""
        peer = self.named(name)
        if peer is self.own:
            raise MeshError(Code.INVALID, f"'{name}' is this device. Name a paired one.")
        return peer

    def targets(self, text: str) -> list[Peer]:
        """The devices that `a,b`, `@tag` or `@all` stands for, each once."""
        found: dict[str, Peer] = {}
        for word in filter(None, map(str.strip, text.split(","))):
            group = self._group(word[1:]) if word.startswith("@") else [self.named(word)]
            found |= {peer.id: peer for peer in group}
        return list(found.values()) or [self.named(text)]

    def hands(self) -> list[Peer]:
        """The Hands that the owner has chosen, which `@all` stands for."""
        return [peer for peer in self if "hand" in peer.roles and not peer.unaccepted]

    def unaccepted_notice(self) -> str:
        """A line on the Hands that `@all` leaves out, if there are any."""
        left = [peer for peer in self if peer.unaccepted]
        by = ", ".join(sorted({self.name_of(peer.sponsor) for peer in left}))
        names = ",".join(sorted(peer.name for peer in left))
        return names and (
            f"@all and models leave out the Hands to which {by} has introduced this device. "
            f"To take them in: meshd accept {names}"
        )

    def free_name(self, wish: str) -> str:
        """`wish`, with a number after it if a device has that name already."""
        taken = {LOCAL, self.own.name.casefold(), *(peer.name.casefold() for peer in self)}
        names = (wish if number == 1 else f"{wish[:58]}-{number}" for number in count(1))
        return next(name for name in names if name.casefold() not in taken)

    async def save(self, *peers: Peer) -> None:
        """Add or update the peers. They are on the disk when this returns."""
        for peer in peers:
            self.add(peer)
        await self._database.synced()

    def add(self, peer: Peer) -> None:
        """Add or update a peer, and leave the sync to the next `save`."""
        del peer.addresses[_ADDRESSES_KEPT:]
        self._database.write("INSERT OR REPLACE INTO peers VALUES (?, ?)", peer.id, encode(peer))
        self._by_id[peer.id] = peer

    def save_contact(self, peer: Peer) -> None:
        """Store `last_contact`, if it is still paired and the disk has room. It does not sync."""
        with suppress(MeshError):
            if self._by_id.get(peer.id) is peer:
                sql = "UPDATE peers SET record = ? WHERE id = ?"
                self._database.write(sql, encode(peer), peer.id)

    def supersede(self, id: str, peer: Peer) -> None:
        """Delete the record `id` and store `peer`, in one commit. A `save` then syncs it."""
        with self._database.transaction():
            self._database.write("DELETE FROM peers WHERE id = ?", id)
            self._database.write("REPLACE INTO peers VALUES (?, ?)", peer.id, encode(peer))
            if (old := self._by_id[id]) is not peer:
                self._keep_name(old)
        del self._by_id[id]
        self._by_id[peer.id] = peer

    async def remove(self, peer: Peer) -> None:
        self._database.settle("DELETE FROM peers WHERE id = ?", peer.id)
        self._by_id.pop(peer.id, None)
        with suppress(MeshError):  # A full disk must not hold up an unpairing.
            self._keep_name(peer)
        await self._database.synced()

    def _keep_name(self, peer: Peer) -> None:
        for id in (peer.id, *peer.former_keys):
            self._unpaired[id] = peer.name
            self._database.write("REPLACE INTO unpaired VALUES (?, ?)", id, peer.name)

    def _group(self, tag: str) -> list[Peer]:
        group = self.hands() if tag == "all" else [peer for peer in self if tag in peer.tags]
        if group:
            return sorted(group, key=lambda peer: peer.name)
        if tag == "all":
            none = "No Hand is paired yet. Run `meshd pair` on one."
            raise MeshError(Code.UNKNOWN_PEER, self.unaccepted_notice() or none)
        raise MeshError(
            Code.UNKNOWN_PEER,
            f"No device has the tag '{tag:.70}'."
            + nearest(tag, {each for peer in self for each in peer.tags})
            + " To tag one: meshd tag PEER TAG",
        )


def valid_tag(typed: str) -> str:
    """A tag without its `@`. Raises `invalid` if it cannot be one."""
    if (tag := typed.removeprefix("@")) == "all" or not NAME.fullmatch(tag):
        raise MeshError(Code.INVALID, "A tag is letters, digits, '.', '-' or '_', not 'all'.")
    return tag
