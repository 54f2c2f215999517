"""The wording of audit trails, for the command and the page."""

from collections.abc import Iterator, Sequence
from typing import Final

from meshd_protocol.messages.admin import Trail

_NOTABLE_SKEW: Final = 5.0


def caller(peer: str, origin: str) -> str:
    return f"{peer} (model)" if origin == "model" else peer


def remarks(trails: Sequence[Trail]) -> Iterator[str]:
    """What a reader must know of the Hands' answers, so as not to take them for the whole."""
    for trail in trails:
        if abs(trail.ahead) >= _NOTABLE_SKEW:
            how = f"{abs(trail.ahead):.0f} s {'ahead' if trail.ahead > 0 else 'behind'}"
            yield f"The clock of {trail.hand} is {how}. Times are shown by this device's."
        if trail.error:
            yield f"Calls on {trail.hand} are missing. {trail.error.message}"
    if names := ", ".join(trail.hand for trail in trails if trail.only_own):
        yield f"Only this device's calls are shown for {names}, where it is not an approver."
