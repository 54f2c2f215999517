"""Candidates: one task tried several times at once, each in a working tree of its own."""

from typing import Final, Literal

from attrs import Factory, frozen

from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.requests import Send, TurnState
from meshd_protocol.messages.links import require_id
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.missions import CheckOutcome
from meshd_protocol.workflows.specs import Place, require_checks

_MOST_CANDIDATES: Final = 16

SCRATCH_PREFIX = ".meshd-"  # Of the folders in which candidates work.


def default_count(places: int) -> int:
    """How many candidates a person gets who names no number."""
    return max(3, places)


@frozen
class Try:
    """Starts a conversation in which each input is tried `count` times at once."""

    send: Send
    places: list[Place]
    count: int = 3  # They go to the places in turn.
    checks: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        require(self.places, "places", "needs a folder")
        fewest = len(self.places)
        complaint = f"must be between {fewest} and {_MOST_CANDIDATES}"
        require(fewest <= self.count <= _MOST_CANDIDATES, "count", complaint)
        require_checks(self.checks)


@frozen
class FileChange:
    """One file in a candidate's diff."""

    path: str
    added: int | None = None  # Lines. None for a binary file.
    removed: int | None = None


@frozen
class Applying:
    """A candidate's diff that is being applied, recorded so that its end is learnt after a stop."""

    place: Place
    run: str  # The call that applies it.


@frozen
class Candidate:
    """One attempt at a task: where it works, what it changed, and how its checks went."""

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
    applying: Applying | None = None  # Until it is known how that ended.
    not_applied: str = ""  # Why the last order to apply it came to nothing.


@frozen(kw_only=True)
class Tried(Event):
    """All that is now known of a candidate."""

    type = "candidate"
    candidate: Candidate


@frozen
class Order:
    """Queues a turn that applies a candidate's diff, or that only collects what a stop left."""

    id: str
    conversation: str
    apply: int = 0  # A candidate's number. With none, what a stop left behind is collected.
    place: Place | None = None  # By default, the candidate's own.
    # The others that its sender knows to be applied or ordered. With None, that is not checked.
    despite: list[int] | None = None

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen(kw_only=True)
class Ordered(Event):
    """Records an `Order`. The input with the same `message` carries it out, and tries no task."""

    type = "order"
    apply: int = 0
    place: Place | None = None


@frozen
class Trial:
    """A conversation of candidates, with all its attempts."""

    id: str
    title: str
    state: TurnState  # Of the turn that runs, or else of the last that tried the task.
    updated: float
    candidates: list[Candidate]
    questions: int = 0
    ordered: list[int] = Factory(list)  # The candidates that are yet to be applied.


@frozen
class Trials:
    """The latest conversations of candidates."""

    trials: list[Trial]
    more: int = 0  # After this page.


@frozen
class ByCandidate:
    """A request that names one candidate of a conversation, and a part of its diff."""

    conversation: str
    number: int
    offset: int = 0
    limit: int = 0  # Bytes. With none, all.

    def __attrs_post_init__(self) -> None:
        require(min(self.offset, self.limit) >= 0, "offset", "and 'limit' cannot be below 0")


@frozen
class Diff:
    """What a candidate changed, as a binary git patch."""

    patch: bytes
    more: int = 0  # Bytes after this part.


def standing_of(candidate: Candidate) -> str:
    """One word for it. Its `state` is only its model's, so `succeeded` here needs more.

    That is a diff that changes something, and every check passed.
    """
    standings = {check.standing for check in candidate.checks}
    if candidate.state != "succeeded":
        return candidate.state
    if "failed" in standings:
        return "failed"
    if not candidate.files:
        return "unchanged"
    return "unchecked" if standings - {"passed"} else "succeeded"


def applied_besides(trial: Trial, number: int) -> list[int]:
    """The other candidates that are applied, or are about to be."""
    applied = {each.number for each in trial.candidates if each.applied or each.applying}
    return sorted({*applied, *trial.ordered} - {number})
