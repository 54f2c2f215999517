"""What peers say to each other about links, runs and approvals."""

import re
from typing import Any, Final, Literal, Self

from attrs import Factory, frozen

from meshd_protocol.convert import refusal, require
from meshd_protocol.errors import MeshError
from meshd_protocol.states import State

LOCAL: Final = "local"  # What every device calls itself, besides its name.
NAME: Final = re.compile(r"\w[\w.-]{0,62}")
DEVICE_ID: Final = re.compile(r"[0-9a-f]{64}")
_ID: Final = re.compile(r"[!-~]{1,128}")

Role = Literal["mind", "hand", "face"]
Origin = Literal["direct", "model"]
Access = Literal["none", "read", "work", "admin"]
FaceGrant = Literal["none", "observer", "operator"]
Decider = Literal["person", "review", "auto"]
Signal = Literal["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"]


def require_id(id: str) -> None:
    require(_ID.fullmatch(id), "id", "must be 1 to 128 ASCII characters, with no spaces")


def _require_label(text: str, field: str, longest: int) -> None:
    """Labels are stored as text, so unlike file names they cannot be raw bytes."""
    if len(text) > longest:
        raise refusal(field, f"is longer than {longest} characters")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise refusal(field, "is not valid UTF-8")


@frozen
class Empty:
    pass


@frozen
class Problem:
    code: str
    message: str

    @classmethod
    def of(cls, error: MeshError) -> Self:
        return cls(error.code, error.message)

    def error(self) -> MeshError:
        return MeshError(self.code, self.message)


@frozen
class Hello:
    """Each end's first words on a link."""

    version: int
    epoch: bytes = b""
    port: int = 0
    roles: list[str] = Factory(list)
    addresses: list[str] = Factory(list)
    silence: float = 15.0  # Seconds after which the sender takes a silent link for dead.
    refusal: Problem | None = None
    release: str = ""  # Of meshd, for people to read.


@frozen
class Grant:
    """What one device gives another."""

    access: Access = "none"
    share: list[str] = Factory(list)
    approver: bool = False
    face: FaceGrant = "none"
    relay: bool = False


@frozen
class Card:
    """What a device tells the other when they pair."""

    id: str
    name: str
    port: int
    proof: bytes
    gives: Grant
    warning: str = ""

    def __attrs_post_init__(self) -> None:
        require(DEVICE_ID.fullmatch(self.id), "id", "is not a device id")
        require(NAME.fullmatch(self.name), "name", "is not a device name")


@frozen
class Reachable:
    """The devices that a relay leads to: its names for them, by id."""

    devices: dict[str, str] = Factory(dict)


@frozen
class Call:
    id: str
    tool: str
    args: dict[str, Any] = Factory(dict)
    origin: Origin = "direct"
    scope: str = ""  # The conversation or MCP client that an approval for a time covers.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        _require_label(self.tool, "tool", 128)
        _require_label(self.scope, "scope", 256)


@frozen
class Approval:
    approver: str
    signature: bytes
    allow: bool = True
    by: Decider = "person"
    lasts: float = 0.0  # Seconds for which it also covers similar calls.
    via: str = ""  # The kind of Face, for the audit trail.

    def __attrs_post_init__(self) -> None:
        require(0 <= self.lasts <= 7 * 86400, "lasts", "must be between 0 and 7 days")
        _require_label(self.via, "via", 64)


@frozen
class Window:
    rows: int = 24
    columns: int = 80

    def __attrs_post_init__(self) -> None:
        require(0 <= self.rows < 65536 and 0 <= self.columns < 65536, "rows", "is out of range")


@frozen
class Watch:
    """How to follow a run."""

    until: Literal["now", "start", "end"] = "end"
    output: bool = True
    offsets: list[int] | None = None  # Of stdout and stderr. None: where the last reader stopped.
    reader: str = ""  # A named reader has output held for it, and is known again after a drop.
    feeds: bool = False  # It offers to write stdin.
    window: Window | None = None

    def __attrs_post_init__(self) -> None:
        pair = self.offsets is None or (len(self.offsets) == 2 and min(self.offsets) >= 0)
        require(pair, "offsets", "must be two offsets")


@frozen
class Attach:
    """Start a call, or find its run, and follow it. `epoch` is from when it was first sent."""

    id: str
    epoch: bytes
    watch: Watch
    call: Call | None = None
    detached: bool = False
    piped: bool = False  # Nobody can take over its input.

    def __attrs_post_init__(self) -> None:
        require(self.call is None or self.call.id == self.id, "id", "differs from the call's")


@frozen
class Cancel:
    id: str
    epoch: bytes
    signal: Signal = "TERM"
    only_if_input_open: bool = False

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class Nudge:
    """A signal or a new window size for a running program."""

    id: str
    signal: Signal | None = None
    window: Window | None = None


@frozen
class Rehearse:
    """The arguments of a direct call of `run`, to be judged and checked but not run."""

    args: dict[str, Any]


@frozen
class Status:
    state: State
    exit_code: int | None = None
    result: Any = None
    error: Problem | None = None
    sizes: list[int] = Factory(list)  # Of stdout and stderr, when there is any output.
    reason: str = ""  # Why it waits.
    terminal: bool = False  # It runs on a terminal.
    stale: bool = False  # Set by the caller's daemon: the Hand is out of reach.


@frozen
class ToolInfo:
    name: str
    description: str
    schema: dict[str, Any]
    reach: str
    streams: bool = False


@frozen
class Tools:
    tools: list[ToolInfo]
    problems: list[str] = Factory(list)  # Why some of the owner's tools are missing.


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


@frozen
class ListPending:
    """With neither field, all that waits."""

    id: str = ""  # Only the calls with this id.
    unsent: Call | None = None  # Only this call of the sender's, as it would be shown if it waited.


@frozen
class Standing:
    """An approval for a time."""

    id: str
    caller_name: str
    scope: str
    expires_in: float


@frozen
class Inbox:
    pending: list[Pending] = Factory(list)
    standing: list[Standing] = Factory(list)
    left_out: int = 0  # Calls that wait too, but do not fit in this message.


@frozen
class Decide:
    caller: str
    id: str
    approval: dict[str, Any]  # Plain here, because unknown fields in it are refused.
    basis: str | None = None  # Of the card that was answered. None if the sender cannot say.


@frozen
class ById:
    id: str
