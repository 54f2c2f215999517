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
    id: str
    tool: str
    args: dict[str, Any] = Factory(dict)
    origin: Origin = "direct"
    scope: str = ""  # The conversation or MCP client that an approval for a time covers.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require_label(self.tool, "tool", 128)
        require_label(self.scope, "scope", 256)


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
class Submit:
    peer: str
    id: str
    tool: str
    args: dict[str, Any]
    watch: Watch
    detached: bool = False
    piped: bool = False  # Losing this client before its input ends cancels the run.
    chosen_id: bool = False  # Someone may send this id again, even after a power cut.


@frozen
class Resume:
    peer: str
    id: str
    watch: Watch


@frozen
class Stop:
    peer: str
    id: str
    signal: Signal = "TERM"


@frozen
class ListJobs:
    id: str = ""
    limit: int = 20  # Of finished runs. All unfinished ones are listed.


@frozen
class Job:
    id: str
    peer: str
    tool: str
    summary: str
    created: float
    status: Status


@frozen
class Jobs:
    jobs: list[Job]
