"""Candidates: one task tried several times at once, each in a working tree of its own."""

from typing import Final, Literal

from attrs import Factory, frozen

from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.requests import Send, TurnState
from meshd_protocol.messages.links import require_id
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.missions import CheckOutcome
from meshd_protocol.workflows.specs import Place, require_checks

_MOST: Final = 16

SCRATCH_PREFIX = ".meshd-"  # Of the folders in which candidates work.


@frozen
class Try:
    send: Send
    places: list[Place]
    count: int = 3  # They go to the places in turn.
    checks: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        require(self.places, "places", "needs a folder")
        fewest = len(self.places)
        require(fewest <= self.count <= _MOST, "count", f"must be between {fewest} and {_MOST}")
        require_checks(self.checks)


@frozen
class FileChange:
    path: str
    added: int | None = None  # Lines. None for a binary file.
    removed: int | None = None


@frozen
class Applying:
    place: Place
    scratch: str  # Its folder within the place.
    run: str  # The command that applies it.


@frozen
class Candidate:
    number: int
    place: Place
    state: Literal["working", "succeeded", "failed", "cancelled"] = "working"
    scratch: str = ""  # Its folder within the place, for as long as that may exist.
    base: str = ""  # The commit that it started from.
    files: list[FileChange] | None = None  # None until its diff is saved.
    checks: list[CheckOutcome] = Factory(list)
    subtask: str = ""
    report: str = ""
    problem: str = ""
    applied: bool = False
    applying: Applying | None = None  # Until that has ended, and its folder is gone.


@frozen(kw_only=True)
class Tried(Event):
    """All that is now known of a candidate."""

    type = "candidate"
    candidate: Candidate


@frozen
class Order:
    id: str
    conversation: str
    apply: int = 0  # A candidate's number. With none, what a stop left behind is collected.
    place: Place | None = None  # By default, the candidate's own.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen(kw_only=True)
class Ordered(Event):
    """The input with the same `message` is no task, and its turn does this instead."""

    type = "order"
    apply: int = 0
    place: Place | None = None


@frozen
class Trial:
    id: str
    title: str
    state: TurnState
    updated: float
    candidates: list[Candidate]
    questions: int = 0


@frozen
class Trials:
    trials: list[Trial]


@frozen
class ByCandidate:
    conversation: str
    number: int


@frozen
class Diff:
    patch: bytes
