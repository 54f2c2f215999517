"""What a daemon hands to the version that takes its place. spec/restart.md describes each field.

Two releases read this, so a field that the reader must not miss needs a new `VERSION`. Times are
the seconds that are left.
"""

from collections.abc import Callable
from typing import Final

from attrs import Factory, frozen

from meshd_protocol.conversation.requests import Tokens
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.runs import Call, Origin, Window
from meshd_protocol.states import State

VERSION: Final = 1

Keep = Callable[[int], int]  # Has a descriptor stay open for the next daemon, and returns it.


@frozen
class HandedClient:
    """A connection on the local socket."""

    socket: int
    origin: Origin
    scope: str
    unread: bytes
    unsent: bytes
    piped: list[int]  # The rows in calls.db of the calls whose input it writes.


@frozen
class HandedSocket:
    """The local socket."""

    listener: int
    token: str
    clients: list[HandedClient]


@frozen
class HandedProcess:
    """A running command."""

    supervisor: int
    supervisor_pid: int
    pid: int
    status: int | None
    outputs: list[int]
    input: int | None
    unwritten: bytes
    on_terminal: bool
    wrapped: bool


@frozen
class KnownFile:
    """A file that a sandbox has closed."""

    device: str  # As text, since these two can be past 63 bits.
    inode: str
    modified: int | None


@frozen
class HandedSandbox:
    """What it takes to go on guarding a sandbox, and to report on it at its end."""

    folder: str
    git: bool
    report: int | None
    places: dict[str, int]
    movable: list[str]
    known: list[KnownFile]
    held: list[int]
    settings_before: list[str]
    closes_git: bool
    limits: list[str]
    since: int


@frozen
class HandedCommand:
    process: HandedProcess
    sandbox: HandedSandbox | None = None


@frozen
class HandedInput:
    """A run's stdin: `unread` begins at the offset `start`."""

    piped: bool
    window: Window
    writers: list[str]
    start: int
    unread: bytes
    ended: bool


@frozen
class HandedApproval:
    """How far a run has come with its approval."""

    vouched: bool
    answer: Approval | None
    answered_basis: str | None
    first_basis: str | None
    decided_by: str | None
    file_state: str
    seconds: float


@frozen
class HandedRun:
    """A run that has not ended. One that is running has a `command`."""

    caller: str
    call: Call
    digest: bytes
    state: State
    reason: str
    row: int | None
    mark: int | None
    approval: HandedApproval
    input: HandedInput
    tails: list[bytes]  # Of stdout and stderr: what is not in their files.
    sizes: list[int]
    holds: dict[str, list[int]]
    transient: bool
    timeout: float | None
    seconds: float | None
    command: HandedCommand | None
    skipping: list[str]  # Those of `holds` for which nothing is held.
    resized: int  # How much stdout there was when its terminal last changed size.


@frozen
class HandedTimedApproval:
    caller: str
    id: str
    origin: str
    scope: str
    approval: Approval
    online: bool
    seconds: float
    hosts: list[str] = Factory(list)
    lent: list[str] = Factory(list)


@frozen
class HandedAccess:
    """What the command `id` may reach through its proxy, and has tried."""

    id: str
    hosts: list[str]
    token: str
    reached: list[str]
    blocked: dict[str, str]


@frozen
class HandedSide:
    socket: int
    read: bytes
    allowance: int


@frozen
class HandedConnection:
    """A connection through a proxy."""

    client: HandedSide
    server: HandedSide | None
    token: str
    site: str


@frozen
class HandedLoopback:
    """The loopback that some commands share, and its proxy."""

    caller: str
    origin: Origin
    scope: str
    within: str
    namespaces: list[int]
    listener: int
    accesses: list[HandedAccess]
    connections: list[HandedConnection]
    agent: str = ""


@frozen
class HandedHand:
    runs: list[HandedRun]
    timed_approvals: list[HandedTimedApproval]
    card_key: bytes
    foreseen: dict[bytes, str]
    awaited: list[str]
    discarded: list[int]
    loopbacks: list[HandedLoopback] = Factory(list)


@frozen
class HandedTurn:
    """What the log does not say of a running turn."""

    conversation: str
    seconds: float
    spent: Tokens
    sent: list[str]
    drafts: list[str]
    pinned: dict[str, str]
    senders: list[str]


@frozen
class HandedOrigin:
    """The process that forked the supervisors. Sandboxes end when `socket` closes."""

    socket: int
    pid: int


@frozen
class Handover:
    version: int
    descriptors: list[int]  # All that the other fields name.
    requests: list[str]  # The ids of the requests for this restart.
    epoch: bytes
    lock: int
    port: int
    local: HandedSocket
    origins: list[HandedOrigin] = Factory(list)
    hand: HandedHand | None = None
    turns: list[HandedTurn] = Factory(list)
    page: int = 0  # The process that serves the web page.
