"""How much output may be on its way to a screen: what that screen draws in a moment."""

from collections import deque
from typing import Final

_MOMENT: Final = 0.2
_SMALLEST: Final = 16 * 1024
_LARGEST: Final = 2 * 1024 * 1024


class Pace:
    """Sizes one stream's window from its ACKs, so that no long backlog builds up.

    The window is what was acknowledged in the last round trip and a moment. It grows until the
    link or the terminal is kept busy, whichever is slower, and no further.
    """

    def __init__(self, start: int) -> None:
        self._round_trip: float | None = None  # The shortest seen, which has the least queueing.
        self._timed: tuple[int, float] | None = None  # An offset that was sent, and when.
        self._acks: deque[tuple[float, int]] = deque()  # When, and how many bytes.
        self._acknowledged = start
        self._recent = 0

    def sent(self, offset: int, now: float) -> None:
        self._timed = self._timed or (offset, now)

    def acknowledged(self, offset: int, now: float) -> None:
        if self._timed and offset >= self._timed[0]:
            taken, self._timed = now - self._timed[1], None
            self._round_trip = min(taken, self._round_trip or taken)
        if (count := offset - self._acknowledged) > 0:
            self._acks.append((now, count))
            self._acknowledged, self._recent = offset, self._recent + count

    def window(self, now: float) -> int:
        # A terminal that was held at first must not pass for a long link.
        since = now - _MOMENT - min(self._round_trip or 0, 1)
        while self._acks and self._acks[0][0] < since:
            self._recent -= self._acks.popleft()[1]
        return min(max(self._recent, _SMALLEST), _LARGEST)
