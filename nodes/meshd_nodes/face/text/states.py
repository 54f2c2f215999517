"""The words for where a turn, a run or anything else stands, which all Faces and commands share."""

from typing import TYPE_CHECKING, Final, Literal

from meshd_protocol.states import STALE, shown_state

if TYPE_CHECKING:  # Short commands word a run's state without the records.
    from meshd_protocol.conversation.requests import Summary

Tone = Literal["good", "busy", "warn", "bad", "plain"]

_WAITS_FOR_APPROVAL: Final = "waiting for approval"
_WAITS_FOR_ANSWER: Final = "waiting for an answer"
_NOT_APPLIED: Final = "apply refused"  # An earlier one may stand.
_COLOURS: Final[dict[Tone, str]] = {
    "good": "green",
    "busy": "cyan",
    "warn": "yellow",
    "bad": "red",
    "plain": "dim",
}
_TONES: Final[dict[Tone, tuple[str, ...]]] = {
    "good": ("succeeded", "done", "online", "active", "complete", "passed"),
    "busy": ("running", "stopping", "pausing", "queued", "planned", "working"),
    "warn": (
        *("waiting", _WAITS_FOR_APPROVAL, _WAITS_FOR_ANSWER, _NOT_APPLIED),
        *("stale", "held", "exhausted", "interrupted", "outdated", "unfinished"),
    ),
    "bad": ("failed", "timed out", "lost", "rejected", "expired", "unreachable"),
}


def word(state: str, *, stale: bool = False) -> str:
    """A state for a person. It is `stale` while the device that knows it is out of reach."""
    return shown_state(state, stale).replace("_", " ")


def work_state(state: str, questions: int, *, asks: bool = False, stale: bool = False) -> str:
    """The word for a turn or workflow that has `questions` for approval or `asks` the person."""
    if state == "stopping" or not (questions or asks):
        return word(state, stale=stale)
    return STALE if stale else _WAITS_FOR_APPROVAL if questions else _WAITS_FOR_ANSWER


def turn_state(summary: "Summary", *, stale: bool = False) -> str:
    """The word for a conversation's latest turn."""
    state = _NOT_APPLIED if summary.not_applied else summary.state
    return work_state(state, summary.questions, asks=summary.asks, stale=stale)


def tone(state: str) -> Tone:
    """How a state, or its word, is coloured."""
    return next((name for name, words in _TONES.items() if word(state) in words), "plain")


def colour(state: str) -> str:
    """A state's style in a terminal."""
    return _COLOURS[tone(state)]
