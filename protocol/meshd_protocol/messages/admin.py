"""What a device's owner asks of its daemon: status, pairing, grants, policy and the audit trail."""

from typing import Any, Literal

from attrs import Factory, frozen

from meshd_protocol.messages.links import Access, FaceGrant, Grant, Problem
from meshd_protocol.messages.runs import Origin
from meshd_protocol.states import State


@frozen
class Login:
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


@frozen
class Revocations:
    peer: str
    hands: list[Revocation]


@frozen
class DaemonStatus:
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


@frozen
class Down:
    force: bool = False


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
    grant: GrantChange
    code: str = ""
    at: str = ""
    via: str = ""  # A relay. `at` is then its name for the other device.


@frozen
class Offered:
    code: str
    at: list[str]


@frozen
class Paired:
    paired: str
    id: str
    gave: Grant
    got: Grant
    warnings: list[str]


@frozen
class ChangeGrant:
    peer: str
    grant: GrantChange


@frozen
class Granted:
    peer: str
    gave: Grant
    warnings: list[str]


@frozen
class ByName:
    peer: str


@frozen
class Tag:
    peer: str
    tag: str
    remove: bool = False


@frozen
class PeerInfo:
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


@frozen
class PeerList:
    peers: list[PeerInfo]


@frozen
class Targets:
    peers: list[str]


@frozen
class Check:
    peer: str
    tool: str
    args: dict[str, Any]
    origin: Origin = "direct"


@frozen
class Checked:
    verdict: Literal["allow", "ask", "deny"]
    reason: str
    sandboxed: bool | None
    online: bool | None
    answered: bool  # The caller is an approver, so its direct call needs no other answer.


@frozen
class AddRule:
    rule: dict[str, Any]


@frozen
class AuditQuery:
    peer: str = ""
    since: float | None = None
    until: float | None = None
    states: list[State] = Factory(list)
    limit: int = 50
    before: int | None = None  # The `number` of the last entry of the page before.


@frozen
class AuditEntry:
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


@frozen
class Audit:
    entries: list[AuditEntry]
