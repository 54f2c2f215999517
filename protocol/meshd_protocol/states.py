"""The states of a run. The Hand moves a run only along this table."""

from enum import StrEnum
from typing import Final


class State(StrEnum):
    """Where a run stands. It ends in exactly one of `TERMINAL`."""

    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    LOST = "lost"
    REJECTED = "rejected"
    EXPIRED = "expired"


OUTCOMES: Final = {State.SUCCEEDED, State.FAILED, State.TIMED_OUT, State.CANCELLED, State.LOST}
NEVER_RAN: Final = {State.REJECTED, State.EXPIRED, State.CANCELLED}
TERMINAL: Final = OUTCOMES | NEVER_RAN

# A queued run goes back to waiting when the policy has come to ask about it.
NEXT: Final = {
    State.WAITING: {State.QUEUED, *NEVER_RAN},
    State.QUEUED: {State.WAITING, State.RUNNING, *NEVER_RAN},
    State.RUNNING: {State.STOPPING, *OUTCOMES},
    State.STOPPING: OUTCOMES,
}

# Not a state of the run: what a caller shows while it cannot reach the Hand.
STALE: Final = "stale"


def shown_state(state: str, stale: bool) -> str:
    """The state to show. While the Hand is out of reach, only a stop or an outcome is sure."""
    return STALE if stale and state in ("queued", "waiting", "running") else state
