"""What a device's owner asks of its daemon: status, pairing, grants, policy and the audit trail."""

from typing import Any, Final, Literal

from attrs import Factory, frozen

from meshd_protocol.messages.links import Access, FaceGrant, Grant, Problem, require_label
from meshd_protocol.messages.runs import Origin
from meshd_protocol.states import State

AUDIT_PAGE: Final = 100  # The most entries in one message.


@frozen
class Login:
    """A client's first message on the local socket. Its calls get this `origin` and `scope`."""

    token: str
    origin: Origin = "direct"
    scope: str = ""


@frozen
class Revocation:
    """The request that `hand` unpair the device `peer`, whose id is `id`."""

    peer: str
    id: str
    hand: str
    state: Literal["waiting", "refused", "revoked"]
    why: str
    former_keys: list[str] = Factory(list)  # Earlier ids, by which the Hand may still know it.


@frozen
class Revocations:
    """How the Hands stand with the request to unpair `peer`."""

    peer: str
    hands: list[Revocation]
    id: str = ""
    not_asked: list[str] = Factory(list)  # Other devices that this one knows of.


@frozen
class Told:
    """A peer that was told to unpair this device, or with an `error` was not."""

    name: str
    error: Problem | None = None


@frozen
class Left:
    """The reply to `leave`."""

    peers: list[Told]


@frozen
class DaemonStatus:
    """What `meshd status` shows of a running daemon."""

    name: str
    id: str
    pid: int
    port: int
    roles: list[str]
    listen: str
    discovery: bool
    settings: str  # Changes whenever the settings do.
    peers: int
    online: int
    runs: int
    problems: list[str]
    revocations: list[Revocation]  # Those that are outstanding.
    release: str = ""  # Empty from 0.1.0.
    outdated: bool = False  # Other code is installed than the daemon runs.
    page: str = ""  # The address at which it serves the web page.


@frozen
class Down:
    """Asks the daemon to stop. Without `force`, it refuses while runs are active."""

    force: bool = False
    mark: int = 0  # Of the run that asks. It refuses its own, which could not start it again.


@frozen
class Restart:
    """Asks a daemon to give way to the installed version. A repeat of an `id` does nothing.

    With `force`, work that cannot be handed over is cut short, and not waited for.
    """

    id: str
    force: bool = False


@frozen
class Restarted:
    """The version that runs now, and how many runs it has taken over."""

    release: str
    runs: int


@frozen
class GrantChange:
    """The parts of a grant that the owner named. The rest stays, or takes its default."""

    access: Access | None = None
    share: list[str] = Factory(list)
    unshare: list[str] = Factory(list)
    approver: bool | None = None
    face: FaceGrant | None = None
    relay: bool | None = None


@frozen
class Pair:
    """Asks the daemon to pair: to join with `code`, or without one to offer a code and wait."""

    grant: GrantChange
    code: str = ""
    at: str = ""
    via: str = ""  # A relay. `at` is then its name for the other device.


@frozen
class Offered:
    """The note that tells the owner which code to type on the other device, and at what address."""

    code: str
    at: list[str]


@frozen
class Paired:
    """A finished pairing: the new peer's name and id, and the grant each way."""

    paired: str
    id: str
    gave: Grant
    got: Grant
    warnings: list[str]
    namesake: str = ""  # An offline peer that has the name which the new one asked for.


@frozen
class ChangeGrant:
    """Asks the daemon to change what `peer` may do here."""

    peer: str
    grant: GrantChange


@frozen
class Granted:
    """A peer's whole grant after a change."""

    peer: str
    gave: Grant
    warnings: list[str]


@frozen
class ByName:
    """A request or reply that only names a device. For `targets`, it may name several."""

    peer: str


@frozen
class Tag:
    """Asks the daemon to add a tag to a peer, or to remove it."""

    peer: str
    tag: str
    remove: bool = False


@frozen
class PeerInfo:
    """A paired or nearby device, as `meshd peers` shows it."""

    name: str
    id: str
    paired: bool
    online: bool
    address: str
    roles: list[str]
    tags: list[str]
    gave: Grant | None
    problem: str
    via: str  # The relay that carries its link, if one does.
    revocations: list[Revocation]  # Those that it has yet to carry out.
    addresses: list[str] = Factory(list)
    release: str = ""
    clone: bool = False  # Two daemons have its key, or it says that of this device.
    last_contact: float | None = None  # When it was last heard, by this device's clock.
    problems: list[str] = Factory(list)  # What it reports of itself. Only `peers.check` asks.
    unaccepted: bool = False  # A peer has introduced it, and the owner has not accepted it.


@frozen
class Problems:
    """What a device says is wrong with it, each with its remedy."""

    problems: list[str] = Factory(list)
    gives_nothing: bool = False  # No grant and no rule lets the asker make any call there.


@frozen
class PeerList:
    """All paired and nearby devices."""

    peers: list[PeerInfo]


@frozen
class Targets:
    """The devices that `a,b`, `@tag` or `@all` stands for."""

    peers: list[str]
    warnings: list[str] = Factory(list)
    ids: list[str] = Factory(list)  # Of `peers`, in their order.


@frozen
class Check:
    """Asks what this Hand's policy would say to a call from `peer`. Nothing runs."""

    peer: str
    tool: str
    args: dict[str, Any]
    origin: Origin = "direct"


@frozen
class Checked:
    """What a policy says to a call, and why. For a command, also how it would be confined."""

    verdict: Literal["allow", "ask", "deny"]
    reason: str
    sandboxed: bool | None
    online: bool | None
    answered: bool  # The caller is an approver, so its direct call needs no other answer.
    hosts: list[str] = Factory(list)  # What a command that is not `online` could reach.


@frozen
class AddRule:
    """Asks this Hand to add a rule to its policy file."""

    rule: dict[str, Any]


@frozen
class AuditQuery:
    """Asks for a page of this Hand's journal. The fields that are set narrow it."""

    peer: str = ""
    since: float | None = None
    until: float | None = None
    states: list[State] = Factory(list)
    limit: int = 50
    before: int | None = None  # The `number` of the last entry of the page before.
    search: str = ""  # An entry's id, or words that its tool and subject must all hold.

    def __attrs_post_init__(self) -> None:
        require_label(self.search, "search", 1000)


@frozen
class AuditEntry:
    """One call in a Hand's journal: who asked for what, who approved it, and how it ended."""

    number: int
    id: str
    peer: str
    origin: str
    tool: str
    summary: str
    args: dict[str, Any] | None
    state: str
    exit_code: int | None
    error: Problem | None
    approved_by: str | None
    created: float
    ended: float | None
    caller: str = ""  # The id of `peer`.
    hand: str = ""  # In a merged trail, the device that it was asked of.


@frozen
class Audit:
    """The reply to `AuditQuery`."""

    entries: list[AuditEntry]
    only_own: bool = False  # The Hand shows the sender no calls of others.
    now: float = 0.0  # The Hand's clock, by which its entries are dated.


@frozen
class MergeTrails:
    """Asks a daemon for the newest `query.limit` entries of all the Hands that `on` stands for."""

    on: str
    query: AuditQuery


@frozen
class Trail:
    """How one Hand answered. With an `error`, some or all of its entries are missing."""

    hand: str
    only_own: bool = False
    ahead: float = 0.0  # Seconds by which its clock is ahead. Its entries are corrected for that.
    error: Problem | None = None


@frozen
class Trails:
    """The reply to `MergeTrails`."""

    trails: list[Trail]


@frozen
class HandRun:
    """A run on this Hand, as its owner sees it. `created` is None until it is in the journal."""

    id: str
    peer: str
    origin: str
    tool: str
    summary: str
    state: State
    created: float | None
    number: int | None = None  # Of its entry in the audit trail.


@frozen
class HandRuns:
    """The runs on this Hand that have not ended."""

    runs: list[HandRun]


@frozen
class StopRun:
    """Asks this Hand to stop a run of any caller's, or only of `peer`."""

    id: str
    peer: str = ""
