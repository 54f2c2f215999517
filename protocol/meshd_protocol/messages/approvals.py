"""Calls that wait for approval, and the answers to them."""

from typing import Any, Literal

from attrs import Factory, frozen

from meshd_protocol.messages.links import Problem, require_label
from meshd_protocol.messages.runs import Call
from meshd_protocol.wire.convert import require

Decider = Literal["person", "review", "auto"]


@frozen
class Approval:
    """An approver's signed decision on one call. Without `allow`, it is a denial."""

    approver: str
    signature: bytes
    allow: bool = True
    by: Decider = "person"
    lasts: float = 0.0  # Seconds for which it also covers similar calls.
    via: str = ""  # The kind of Face, for the audit trail.

    def __attrs_post_init__(self) -> None:
        require(0 <= self.lasts <= 7 * 86400, "lasts", "must be between 0 and 7 days")
        require_label(self.via, "via", 64)


@frozen
class Pending:
    """A call that waits for approval, with all that a person needs to judge it."""

    caller: str
    caller_name: str
    call: Call
    reason: str
    expires_in: float
    folder: str = ""
    sandboxed: bool | None = None  # None when it is not a command.
    online: bool | None = None
    preview: str = ""  # The whole command, or the diff.
    accepts: list[str] = Factory(list)  # The kinds of decider that the Hand accepts for it.
    git: bool = False  # The command may write `.git` folders and editors' settings.
    needs_person: bool = False  # Only a person's answer to this very call counts.
    may_last: bool = True  # An approval for a time can answer it.
    basis: str = ""  # Stands for all that the card rests on, such as the file under its diff.
    hosts: list[str] = Factory(list)  # If any, it is `online` only to these.


@frozen
class ListPending:
    """Asks a Hand for the calls that wait for approval. With neither field, for all of them."""

    id: str = ""  # Only the calls with this id.
    unsent: Call | None = None  # Only this call of the sender's, as it would be shown if it waited.


@frozen
class Standing:
    """An approval for a time, which covers a caller's similar calls until it expires."""

    id: str
    caller_name: str
    scope: str
    expires_in: float


@frozen
class Source:
    """The conversation that has made a call, in the words of its Mind."""

    mind: str  # As this device calls it, or "local".
    conversation: str
    title: str = ""
    purpose: str = ""
    own_step: bool = False


@frozen
class Settled:
    """What has become of a call that no longer waits."""

    caller: str
    scope: str
    state: str
    decided_by: str = ""
    source: Source | None = None  # Only the owner's daemon sets it.


@frozen
class Inbox:
    """The calls that wait on one Hand, and the approvals for a time that are in force there."""

    pending: list[Pending] = Factory(list)
    standing: list[Standing] = Factory(list)
    left_out: int = 0  # Calls that wait too, but do not fit in this message.
    approver: bool = True  # Whether the device that asks is one. An older Hand does not say.
    settled: list[Settled] = Factory(list)  # If an id was asked for, and nothing waits under it.


@frozen
class Decide:
    """Brings a Hand the signed `Approval` of a call that waits."""

    caller: str
    id: str
    approval: dict[str, Any]  # Plain here, because unknown fields in it are refused.
    basis: str | None = None  # Of the card that was answered. None if the sender cannot say.


@frozen
class ListApprovals:
    """Asks the owner's daemon to gather the inboxes of all Hands."""

    polling: bool = False  # From a Face that answers by `terms`. Nobody need have seen this list.
    id: str = ""  # Only the calls with this id.
    viewer: str = ""  # Tells one terminal from another.


@frozen
class HandInbox:
    """The inbox of the Hand `peer`, or why it could not be read."""

    peer: str
    pending: list[Pending]
    standing: list[Standing]
    error: Problem | None
    left_out: int = 0
    sources: dict[str, Source] = Factory(dict)  # By a call's `terms`, or a `Standing`'s id.
    settled: list[Settled] = Factory(list)


@frozen
class Inboxes:
    """The reply to `ListApprovals`."""

    hands: list[HandInbox]


@frozen
class Answer:
    """A person's decision on a waiting call, for their own daemon to sign and send."""

    id: str
    allow: bool
    peer: str = ""
    lasts: float = 0.0
    via: str = "cli"
    terms: str = ""  # If given, it answers only the call that was shown: see `digests.terms`.
    viewer: str = ""  # Without `terms`, it answers what was last listed for this viewer.


@frozen
class Answered:
    """The Hands that an `Answer` went to, and whether it ended an approval for a time."""

    peers: list[str]
    revoked: bool
    offline: list[str] = Factory(list)  # Hands for which a revocation is stored.


@frozen
class Attend:
    """Says that a Face shows waiting calls, so that they raise no desktop notification.

    It is never answered, and holds for as long as the request is open.
    """

    scope: str = ""  # Of the calls that the Face shows. Empty for all of them.
