"""When sandboxed commands ran. A file that last changed at another time is not their work."""

import os
import time
from array import array
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_MOST_EDGES: Final = 20_000
_TICK: Final = 0.02  # A file's times lag the clock by up to this,
_COARSE_TICK: Final = 2.0  # or this, on a file system that keeps whole seconds.


class Periods:
    def __init__(self) -> None:
        self._edges = array("d")  # A start, an end, a start...
        self._running = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self._running:
            self._mark()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._mark()

    def may_have_changed(self, path: str) -> bool:
        """By its ctime, which no command can set, and which a rename or a link renews."""
        try:
            changed = os.lstat(path).st_ctime
        except (FileNotFoundError, NotADirectoryError):
            return False
        latest = changed + (_COARSE_TICK if changed.is_integer() else _TICK)
        edges = bisect(self._edges, changed)
        return edges % 2 == 1 or edges != bisect(self._edges, latest)

    def _mark(self) -> None:
        self._edges.append(max([time.time(), *self._edges[-1:]]))  # The clock can be set back.
        if len(self._edges) > _MOST_EDGES:
            del self._edges[1:3]  # The two oldest become one.


SANDBOXED: Final = Periods()
