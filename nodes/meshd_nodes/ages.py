"""Telling what is old enough to delete, by a wall clock that may jump."""

import math
import sys
import time
from typing import Final

_HOUR: Final = 3600


class Ages:
    """Tells from which wall time on things are old enough to delete.

    It notes how the clock has been set lately, and goes by the earliest setting. So a jump in
    either direction never makes anything look older than it is.
    """

    def __init__(self) -> None:
        self._started = _steady()
        self._settings: dict[float, float] = {}  # The least wall minus steady time, in each hour.
        self.notice()

    def notice(self) -> None:
        """Note how the clock is set. Call it whenever something is stamped with the wall time."""
        now = _steady()
        hour = now // _HOUR
        self._settings[hour] = min(time.time() - now, self._settings.get(hour, math.inf))

    def cutoff(self, seconds: float) -> float:
        """What was stamped before this wall time is at least `seconds` old."""
        self.notice()
        now = _steady()
        if now - self._started < min(seconds, _HOUR):  # The clock is often wrong just after a boot.
            return -math.inf
        first = (now - max(seconds, _HOUR)) // _HOUR
        self._settings = {hour: each for hour, each in self._settings.items() if hour >= first}
        return now + min(self._settings.values()) - seconds


def _steady() -> float:
    """A clock that cannot be set. On Linux, `monotonic` would stop while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()
