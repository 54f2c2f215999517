"""Calls and runs: what a client asks of its daemon, and that daemon of a Hand."""

from typing import Any, Literal

from attrs import Factory, frozen

from meshd_protocol.messages.links import Problem, require_id, require_label
from meshd_protocol.states import State
from meshd_protocol.wire.convert import require

Origin = Literal["direct", "model"]
Signal = Literal["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"]


@frozen
class Call:
    """One use of a tool, as its caller words it. The same `id` never runs twice."""

    id: str
    tool: str
    args: dict[str, Any] = Factory(dict)
    origin: Origin = "direct"
    scope: str = ""  # The conversation or MCP client that an approval for a time covers.
    turn: str = ""  # Of that scope, under which the Hand records what it changes.
    shown_from: str = ""  # The folder that the paths which it finds are told from. Only wording.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require_label(self.turn, "turn", 256)
        require_label(self.tool, "tool", 128)
        require_label(self.scope, "scope", 256)


@frozen
class Window:
    """The size of a run's terminal."""

    rows: int = 24
    columns: int = 80

    def __attrs_post_init__(self) -> None:
        require(0 <= self.rows < 65536 and 0 <= self.columns < 65536, "rows", "is out of range")


@frozen
class Watch:
    """How a reader follows a run: until when, from where in its output, and whether it writes."""

    until: Literal["now", "start", "end"] = "end"
    output: bool = True
    offsets: list[int] | None = None  # Of stdout and stderr. None: where the last reader stopped.
    reader: str = ""  # A named reader has output held for it, and is known again after a drop.
    feeds: bool = False  # It offers to write stdin.
    window: Window | None = None
    screen: bool = False  # A person watches the output on a terminal.

    def __attrs_post_init__(self) -> None:
        pair = self.offsets is None or (len(self.offsets) == 2 and min(self.offsets) >= 0)
        require(pair, "offsets", "must be two offsets")


@frozen
class Attach:
    """Asks a Hand to start a call, or to find its run, and to report on it.

    `epoch` is the Hand's from when the call was first sent.
    """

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
    """Asks a Hand to stop a run, or a call that has not arrived yet."""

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
    hangup: bool = False  # SIGHUP as from a terminal that closes: not to every process.


@frozen
class Rehearse:
    """Asks a Hand what its policy would say to these arguments of `run`. Nothing runs."""

    args: dict[str, Any]


@frozen
class Status:
    """Where a run stands, with its outcome once it has ended."""

    state: State
    exit_code: int | None = None
    result: Any = None
    error: Problem | None = None
    sizes: list[int] = Factory(list)  # Of stdout and stderr, when there is any output.
    reason: str = ""  # Why it waits.
    terminal: bool = False  # It runs on a terminal.
    stale: bool = False  # Set by the caller's daemon: the Hand is out of reach.
    blocked: list[str] = Factory(list)  # For a person: each host that it was kept from, and why.


@frozen
class ToolInfo:
    """A tool as a Hand describes it, with the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]
    reach: str
    streams: bool = False
    direct_only: bool = False  # The policy would refuse it to this caller's models.


@frozen
class Tools:
    """The tools that a Hand offers."""

    tools: list[ToolInfo]
    problems: list[str] = Factory(list)  # Why some of the owner's tools are missing.


@frozen
class Survey:
    """Asks a Hand for an `Overview` of `folder`, or with none of the first shared folder."""

    folder: str = ""
    entries: int = 50  # The most.
    guide_bytes: int = 0
    scope: str = ""  # As a call's: the audit's entry is erased with that conversation.

    def __attrs_post_init__(self) -> None:
        require(0 <= self.entries <= 1000, "entries", "must be between 0 and 1000")
        require(0 <= self.guide_bytes <= 65536, "guide_bytes", "must be between 0 and 65536")
        require_label(self.scope, "scope", 256)


@frozen
class Overview:
    """A Hand and one of its folders, as far as the sender's model may read them without asking."""

    system: str = ""
    shared: list[str] = Factory(list)
    entries: list[str] = Factory(list)  # Relative paths. A folder's ends in `/`.
    more: bool = False  # The folder itself has more entries.
    branch: str = ""  # Or the commit, if there is no branch.
    unfinished: str = ""  # "merge" or "rebase".
    guide: str = ""  # The start of its AGENTS.md.
    guide_cut: bool = False


@frozen
class Submit:
    """Asks a client's own daemon to store a call, send it to `peer` and follow it."""

    peer: str
    id: str
    tool: str
    args: dict[str, Any]
    watch: Watch
    detached: bool = False
    piped: bool = False  # Losing this client before its input ends cancels the run.
    chosen_id: bool = False  # Someone may send this id again, even after a power cut.
    turn: str = ""  # The call's.
    shown_from: str = ""  # See `Call`.


@frozen
class Resume:
    """Asks a client's own daemon to follow a call that it has stored."""

    peer: str
    id: str
    watch: Watch


@frozen
class Stop:
    """Asks a client's own daemon to cancel a call, now or when `peer` is next reached."""

    peer: str
    id: str
    signal: Signal = "TERM"


@frozen
class ListJobs:
    """Asks a daemon for the calls that it has sent, or only for those with this `id`."""

    id: str = ""
    limit: int = 20  # Of finished runs. All unfinished ones are listed.


@frozen
class Job:
    """A call that this device has sent, with its last known status."""

    id: str
    peer: str
    tool: str
    summary: str
    created: float
    status: Status
    former_name: str = ""  # If `peer` is no longer paired, and so is only the start of an id.


@frozen
class Jobs:
    """The reply to `ListJobs`."""

    jobs: list[Job]
