"""Timed work: what Faces ask of a Mind about it, and what they are told."""

import re
from typing import Any, Final, Literal

from attrs import Factory, frozen

from meshd_protocol.conversation.requests import Mode
from meshd_protocol.messages.links import NAME, Problem, require_id
from meshd_protocol.wire.convert import require

ScheduleState = Literal["active", "paused", "finished", "stopped"]
MOST_SCHEDULES: Final = 5000
FIRINGS_KEPT: Final = 100
_LONGEST_INTERVAL: Final = 3660 * 86400


@frozen
class Plan:
    """When a schedule fires, and what it does then.

    That is a command (`target`), a question (`ask`), or a monitor with one or both.
    """

    name: str
    cron: str = ""
    zone: str = ""
    every: int | None = None  # Seconds.
    runs: int | None = None
    target: str = ""
    args: dict[str, Any] = Factory(dict)  # Of the tool `run`.
    monitor: bool = False
    ask: str = ""
    conversation: str = ""
    mode: Mode | None = None
    model: str = ""

    def __attrs_post_init__(self) -> None:
        require(NAME.fullmatch(self.name), "name", "must be 1 to 63 letters, digits, '.', '-', '_'")
        require(bool(self.cron) != (self.every is not None), "cron", "or 'every' is needed")
        require(bool(self.cron) == bool(self.zone), "zone", "goes with 'cron', which needs it")
        in_range = self.every is None or 1 <= self.every <= _LONGEST_INTERVAL
        require(in_range, "every", "must be between 1 second and 10 years")
        require(self.runs is None or self.runs > 0, "runs", "must be above 0")
        require(self.target or self.ask.strip(), "target", "or 'ask' is needed")
        require(self.target or not (self.args or self.monitor), "target", "is needed for a command")
        require(self.monitor or not (self.target and self.ask), "ask", "needs 'monitor' here")
        require(self.ask.strip() or not self.ask, "ask", "is empty. Say what you want")
        require(self.ask or not (self.conversation or self.mode or self.model), "ask", "is needed")


@frozen
class AddSchedule:
    """Adds a schedule. The same `id` adds it only once."""

    id: str
    plan: Plan

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class EditSchedule:
    """Gives a schedule another plan, unless its present one is no longer `before`."""

    plan: Plan
    before: Plan


@frozen
class BySchedule:
    """A request that names a schedule, and says how much of its past to return."""

    name: str
    firings: int = 10  # How many to return.
    seen: bool = False  # A person is shown the reply, so a change needs no more telling.

    def __attrs_post_init__(self) -> None:
        require(not re.search("[\ud800-\udfff]", self.name), "name", "is not valid UTF-8")
        require(0 <= self.firings <= FIRINGS_KEPT, "firings", f"must be 0 to {FIRINGS_KEPT}")


@frozen
class ByFiring:
    """A request that names a firing, whose schedule may have been removed."""

    id: str

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class FiringStanding:
    """How a firing stood when the request came."""

    goes_on: bool


@frozen
class Schedule:
    """A schedule as a row of a list."""

    name: str
    state: ScheduleState
    when: str
    what: str
    monitor: bool
    owner: str
    fired: int
    runs: int | None
    next: int | None
    last: str  # The state of its latest firing.
    changed: float | None
    problem: str


@frozen
class Schedules:
    """The schedules that the sender may see."""

    schedules: list[Schedule]


@frozen
class FiredRun:
    """How a firing's command went on one device."""

    device: str
    state: str
    exit_code: int | None
    error: Problem | None
    output: str  # The end of it.
    stderr: str = ""  # The end of that alone, if the command failed.


@frozen
class Firing:
    """One time that a schedule was due, and what came of it."""

    id: str  # Also that of its runs and its input.
    due: int
    started: float
    state: str = "running"
    reason: str = ""  # What it waits for, or why it failed.
    ended: float | None = None
    runs: list[FiredRun] = Factory(list)
    change: str = ""  # What a monitor saw.
    conversation: str = ""
    seq: int = 0  # Of its input's event.
    cancelled_by: str = ""


@frozen
class ScheduleDetail:
    """A schedule with its plan and its latest firings."""

    schedule: Schedule
    plan: Plan
    firings: list[Firing]  # The latest first.
    warnings: list[str]
