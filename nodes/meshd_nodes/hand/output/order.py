"""The order in which a run's stdout and stderr were read, so that a late reader gets it too."""

from bisect import bisect_right
from collections.abc import Sequence
from struct import Struct
from typing import Final

from meshd_protocol.wire.streams import STDERR, STDOUT

_MOST: Final = 16384
_STRETCH: Final = Struct("!QQ")


class Order:
    """For each stretch of stderr, how much stdout came before it, and where it ends.

    Past a bound the older stretches are joined in pairs, so their order becomes coarser.
    """

    def __init__(self, packed: bytes = b"") -> None:
        whole = packed[: len(packed) - len(packed) % _STRETCH.size]
        self._stretches: list[tuple[int, int]] = [*_STRETCH.iter_unpack(whole)]

    def pack(self) -> bytes:
        return b"".join(_STRETCH.pack(*each) for each in self._stretches)

    def note_stderr(self, stdout: int, stderr: int) -> None:
        """Note the sizes of the two streams, just after stderr has grown."""
        stretches = self._stretches
        if stretches and stretches[-1][0] == stdout:
            stretches.pop()
        stretches.append((stdout, stderr))
        if len(stretches) > _MOST:
            del stretches[: _MOST // 2 : 2]

    def next(self, sent: Sequence[int], ends: Sequence[int]) -> tuple[int, int] | None:
        """Which stream goes on after the offsets `sent`, and up to where. None at the `ends`."""
        if sent[1] >= ends[1]:
            return (STDOUT, ends[0]) if sent[0] < ends[0] else None
        index = bisect_right(self._stretches, sent[1], key=lambda stretch: stretch[1])
        before, end = self._stretches[index] if index < len(self._stretches) else ends
        before = min(before, ends[0])
        return (STDOUT, before) if sent[0] < before else (STDERR, min(end, ends[1]))
