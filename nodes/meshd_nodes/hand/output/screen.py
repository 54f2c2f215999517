"""Drawing a run's terminal again, from its spool.

Nothing here emulates a terminal. The reader's own does that: it is given the latest output once
more, less all that would act and not draw, and then the modes that the whole output has left.
"""

import re
from collections import deque
from typing import Final, NamedTuple

from meshd_nodes.hand.output.spool import Spool
from meshd_protocol.modes import ALTERNATE, DRAWING, Modes

_REPLAYED: Final = 96 * 1024  # Of each of the two screens. Both must fit in one frame.
_STRETCHES: Final = 256
_LONG_LINE: Final = 16 * 1024
_TO_ALTERNATE: Final = b"\x1b[?1049h\x1b[H\x1b[2J"
_BLANK: Final = b"\x1b[m\x1b[r\x1b(B\x1b[H\x1b[J"

_STRING: Final = rb"[\]P^_X][^\x07\x1b]*+"
# What draws is kept. A query, a bell or a write to the clipboard must not happen twice.
_SEQUENCE: Final = re.compile(
    rb"(\x1b(?:\[(?!3J)[\d;:]*+[@A-MPSTXZ`abd-gmrsu]|\[(?:4|\?7)[hl]|[78DEHM]|[()][0AB]"
    rb"|\]8;[^\x07\x1b]*+(?:\x07|\x1b\\)))"
    rb"|\x1b(?:\[[ -?]*+[@-~]?|" + _STRING + rb"\x07?|[ -/]*+[0-~]?)|[\x05\x07]"
)
_UNFINISHED: Final = re.compile(
    rb"(?:\x1b(?:\[[ -?]*+|" + _STRING + rb"\x1b?|[ -/]*+)"
    rb"|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_BOUNDARY: Final = re.compile(rb"\x1b|(?<=[\r\n])")


class Redraw(NamedTuple):
    data: bytes
    offset: int  # Where the output goes on after it.
    partial: bool  # A full-screen program drew things earlier, or at another size.


class Screen:
    """Knows a terminal's modes, and which stretches of its output went to which screen.

    All but changes of size comes from the spool, so a new one can catch up by reading it.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._modes = Modes()
        self._read = 0
        self._normal: deque[tuple[int, int]] = deque(maxlen=_STRETCHES)  # Those that have ended.
        self._switched = 0  # Where the present stretch starts.
        self._line = 0  # Where the last line starts.
        self.resized = 0  # How much output there was at the last change of size.

    @property
    def is_full_screen(self) -> bool:
        return self._modes.alternate

    def note_resize(self) -> None:
        self.resized = self._spool.size
        if self._read == self.resized:
            self._modes.note_resize()

    def read_on(self) -> bool:
        """Read one more chunk of the spool. True when that was the last."""
        if self._read < self._spool.size:
            offset, data = self._spool.read(self._read)
            data = bytes(data[: self.resized - offset] if offset < self.resized else data)
            alternate = self._modes.alternate
            for start, end in self._modes.feed(data):
                if alternate := not alternate:
                    self._normal.append((self._switched, offset + start))
                self._switched = offset + end
            self._read = offset + len(data)
            if self._read == self.resized:
                self._modes.note_resize()
            if (newline := data.rfind(b"\n")) >= 0:
                self._line = offset + newline + 1
            if not alternate:
                self._skip_overwritten()
        return self._read >= self._spool.size

    def redraw(self, rows: int) -> Redraw:
        """What shows all that has been read, on a terminal of that height with no mode set."""
        present, alternate = (self._switched, self._read), self._modes.alternate
        latest = self._latest([present] if alternate else [*self._normal, present])
        unfinished = found[0] if (found := _UNFINISHED.search(latest)) else b""
        latest = _drawing(latest.removesuffix(unfinished))
        data = b"\r" + b"\n" * min(rows, 1000) + _BLANK  # It scrolls first, to erase nothing.
        if alternate:
            data += _drawing(self._latest([*self._normal])) + _TO_ALTERNATE
        settings = self._modes.settings
        untouched = DRAWING - _modes_after(latest).settings.keys()
        before = _modes_after(data)
        data += before.change_to(before.settings | {n: settings.get(n, b"") for n in untouched})
        data += latest
        drawn = _modes_after(data)
        data += drawn.change_to(settings | {ALTERNATE: drawn.settings.get(ALTERNATE, b"")})
        is_cut = self._read - self._switched > _REPLAYED
        partial = alternate and (is_cut or self._switched < self.resized < self._read)
        return Redraw(data, self._read - len(unfinished), partial)

    def _skip_overwritten(self) -> None:
        """Leave out a progress bar's past, which would push the lines above it out of a replay."""
        line = max(self._line, self._switched)
        if self._read - line > _LONG_LINE:
            self._line = recent = self._read - _LONG_LINE // 2
            if (again := self._between(recent, self._read).find(b"\r")) >= 0:
                if line > self._switched:
                    self._normal.append((self._switched, line))
                self._switched = recent + again

    def _latest(self, stretches: list[tuple[int, int]]) -> bytes:
        """The end of what these stretches hold, from a place where drawing can start."""
        data = b""
        for start, end in reversed(stretches):
            first = max(start, end - (_REPLAYED - len(data)))
            data = self._between(first, end) + data
            if first > start:
                data = data[found.start() :] if (found := _BOUNDARY.search(data)) else data
                break
        return data

    def _between(self, start: int, end: int) -> bytes:
        pieces = []
        while start < end:
            offset, data = self._spool.read(start)
            pieces.append(data[: max(0, end - offset)])
            start = offset + len(data)
        return b"".join(pieces)


def _drawing(output: bytes) -> bytes:
    return _SEQUENCE.sub(rb"\1", output.replace(b"\x1bc", _BLANK))


def _modes_after(output: bytes) -> Modes:
    modes = Modes()
    modes.feed(output)
    return modes
