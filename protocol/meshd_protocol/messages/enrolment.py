"""Adding and changing devices with nobody at the other end: invitations, introductions, keys."""

from typing import Final, Literal

from attrs import Factory, frozen

from meshd_protocol.messages.admin import GrantChange, Paired
from meshd_protocol.messages.links import (
    DEVICE_ID,
    Grant,
    Problem,
    is_device_name,
    require_id,
    require_label,
)
from meshd_protocol.wire.convert import require

MOST_USES: Final = 1000
NEWCOMER_PREFIX: Final = "introduce-"  # Of the id under which an introduction waits.
_LONGEST_LIFE: Final = 3660 * 86400
InvitationState = Literal["open", "used", "expired", "withdrawn"]
IntroductionState = Literal["waiting", "asked", "accepted", "unknown", "refused"]


@frozen
class Invite:
    """Asks the daemon for a token. `at` takes the place of its own addresses."""

    grant: GrantChange
    uses: int = 1
    seconds: float = 86400.0
    tags: list[str] = Factory(list)  # For each device that uses it.
    at: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        require(1 <= self.uses <= MOST_USES, "uses", f"must be 1 to {MOST_USES:,}")
        require(0 < self.seconds <= _LONGEST_LIFE, "seconds", "must be at most 10 years")
        require(len(self.at) <= 8, "at", "can be given 8 times at most")


@frozen
class Invitation:
    """An invitation as it is listed."""

    id: str
    state: InvitationState
    uses: int
    used_by: list[str]
    expires: float
    gives: Grant
    tags: list[str]


@frozen
class Invited:
    """A new invitation. Its token is told only this once."""

    token: str
    invitation: Invitation
    warnings: list[str]


@frozen
class Invitations:
    """The open invitations, and those that closed lately."""

    invitations: list[Invitation]


@frozen
class UseToken:
    """Asks the daemon to pair with a token, now or as soon as the inviter can be reached."""

    grant: GrantChange
    token: str
    at: str = ""


@frozen
class TokenUsed:
    """The pairing, or why the daemon is still trying."""

    paired: Paired | None = None
    why: str = ""


@frozen
class Dropped:
    """How many stored tokens or introductions were given up."""

    count: int


@frozen
class Claim:
    """What a device with a token sends the inviter, within their handshake."""

    version: int
    secret: bytes


@frozen
class Welcome:
    """The inviter's answer to a `Claim`, with its packed card, and then to the other's card."""

    card: bytes = b""
    refusal: Problem | None = None


@frozen
class Contact:
    """What one device knows of a peer, and passes to another."""

    id: str
    name: str
    link_key: bytes
    addresses: list[str] = Factory(list)
    roles: list[str] = Factory(list)
    own_name: str = ""  # What it calls itself.

    def __attrs_post_init__(self) -> None:
        require(DEVICE_ID.fullmatch(self.id), "id", "is not a device id")
        require(is_device_name(self.name), "name", "is not a device name")
        require(len(self.link_key) == 32, "link_key", "must be 32 bytes")
        require(len(self.addresses) <= 16, "addresses", "cannot be more than 16")
        for text in (self.own_name, *self.addresses, " ".join(self.roles)):
            require_label(text, "addresses", 300)


@frozen
class Contacts:
    """Tells a device of the Hands to which it has been introduced."""

    contacts: list[Contact]


@frozen
class Introduction:
    """Asks a Hand to pair with `contact`, and give it `grant`. The same `id` is decided once.

    With `replaces`, the keys of one device, the contact takes that device's place instead.
    """

    id: str
    contact: Contact
    grant: GrantChange
    replaces: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require(all(map(DEVICE_ID.fullmatch, self.replaces)), "replaces", "must be device ids")


@frozen
class Introduced:
    """A Hand's answer: it has accepted, has asked its owner, or never knew the replaced device."""

    state: Literal["accepted", "asked", "unknown"]
    gave: Grant | None = None
    warnings: list[str] = Factory(list)


@frozen
class Introduce:
    """Asks the daemon to introduce `peer` to the Hands that `target` stands for."""

    peer: str
    target: str
    grant: GrantChange


@frozen
class IntroductionStatus:
    """How the introduction of `peer` to `hand` stands. `replaces` is a device's id."""

    peer: str
    hand: str
    state: IntroductionState
    why: str
    gave: Grant | None
    replaces: str

    def __str__(self) -> str:
        peer, hand, why = self.peer, self.hand, self.why
        what = f"the new {peer}" if self.replaces else peer
        later = "It is asked when it is online."
        text = {
            "accepted": f"{hand} has accepted {what}. {why}",
            "waiting": f"{hand} has yet to accept {what}. {why or later}",
            "asked": f"{hand} leaves {what} to its owner. Run on {hand}: meshd approvals",
            "refused": f"{hand} refused {what}. {why}",
            "unknown": f"{hand} is not paired with the old {peer}, so nothing changes there.",
        }[self.state].rstrip()
        if self.replaces and self.state in ("asked", "refused"):
            text += f"\n  It may still trust the old one: meshd unpair {self.replaces} --everywhere"
        return text


@frozen
class Introductions:
    """How each Hand stands with the introduction of `peer`."""

    peer: str
    hands: list[IntroductionStatus]
    warnings: list[str]
    replaced: str = ""  # The id of the device whose place it takes.


@frozen
class Newcomer:
    """An introduction that waits for this Hand's owner. `replaces` is a peer's name."""

    id: str
    by: str
    name: str
    device: str
    grant: GrantChange
    replaces: str


@frozen
class Newcomers:
    """All the introductions that wait for this Hand's owner."""

    hand: str
    newcomers: list[Newcomer]


@frozen
class DecideNewcomer:
    """The owner's answer to the introduction that waits under `id`."""

    id: str
    allow: bool


@frozen
class Rename:
    """Asks the daemon to call `peer` by another name."""

    peer: str
    name: str


@frozen
class Replace:
    """Asks the daemon to give the place of the peer `old` to the peer `new`."""

    old: str
    new: str
    everywhere: bool = False


@frozen
class Rekey:
    """Asks the daemon to store a new key for its next start. No peer accepts a `fresh` one."""

    fresh: bool = False
    force: bool = False
