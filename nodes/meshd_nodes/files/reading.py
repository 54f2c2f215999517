"""Reading a file that may have holes, and that others may write to meanwhile."""

import errno
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Final

from xxhash import xxh3_64_intdigest as checksum

from meshd_nodes.files.opening import version
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.writers import shows_every_write

PIECE: Final = 1024 * 1024  # Read, and handed over, at once.
_SMALL: Final = 64 * 1024  # Such a file is quicker to read again than to ask about.
_SECOND: Final = 10**9
TICK: Final = _SECOND // 50  # Two of the slowest clock that stamps files.
_ZEROS: Final = bytes(PIECE)


def is_past(stamp: int) -> bool:
    """Whether a write from now on would give a file a later time than this."""
    return stamp < time.time_ns() - (TICK if stamp % _SECOND else 2 * _SECOND)


class Reading:
    """One reading of an open file, up to the size in `facts`. `check` is called as it goes.

    What was read may be a mixture of old and new, unless `is_consistent` says otherwise afterwards.
    """

    def __init__(self, file: int, facts: os.stat_result, check: Callable[[], None]) -> None:
        self.file = file
        self.facts = facts
        self.size = facts.st_size
        self._check = check
        self._read: list[tuple[int, int, int]] = []  # Offset, length and checksum.
        self._holes: list[tuple[int, int]] = []
        self._has_wrong_size = False
        self._is_witnessed: bool | None = None
        self._last = -1, b""  # The offset and content of the last piece.
        if self.size > _SMALL:
            self.witness()

    def witness(self) -> bool:
        """Whether each write since the reading began will give the file another `version`.

        That can be found out only before anything is read. Then nothing need be read twice.
        """
        if self._is_witnessed is None:
            is_fresh = not (self._read or self._holes) and is_past(self.facts.st_ctime_ns)
            self._is_witnessed = is_fresh and shows_every_write(self.file)
        return self._is_witnessed

    def is_untouched(self) -> bool:
        return version(os.fstat(self.file)) == version(self.facts)

    def read(self, offset: int, length: int) -> bytes:
        if self._is_witnessed and (offset, length) == (self._last[0], len(self._last[1])):
            return self._last[1]
        self._check()
        data = fs.pread(self.file, length, offset)
        self._last = offset, data
        if len(data) < length and offset + len(data) < self.size:
            self._has_wrong_size = True
        if data:
            self._read.append((offset, len(data), checksum(data)))
        return data

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        """The bytes of a range. Files in /proc claim a size of 0, and are read to their end."""
        limit = end if self.size else sys.maxsize
        while start < limit and (data := self.read(start, min(PIECE, limit - start))):
            yield data
            start += len(data)
        if start != end:
            self._has_wrong_size = True

    def extents(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The parts of a range that are not holes."""
        for first, last in _extents(self.file, self.facts, start, end):
            if start < first:
                self._holes.append((start, first))
            yield first, (start := last)
        if start < end:
            self._holes.append((start, end))

    def digest(self, size: int) -> bytes:
        """The digest of the first `size` bytes, which spec/tools.md defines. Holes cost nothing."""
        content, places, hashed, offset = hashlib.sha256(), hashlib.sha256(), 0, 0
        for start, end in self.extents(0, size):
            offset = max(offset, start - start % PIECE)
            while offset < end:
                piece = self.read(offset, min(PIECE, size - offset))
                if not _ZEROS.startswith(piece):
                    content.update(piece)
                    places.update(offset.to_bytes(8))
                    hashed += len(piece)
                offset += PIECE
        if not self.size:
            content.update(self.read(0, PIECE))
        elif hashed != size:
            return hashlib.sha256(content.digest() + places.digest()).digest()
        return content.digest()

    def is_consistent(self) -> bool:
        """Whether the file held, at one moment, all that was read. It may have grown since."""
        now = os.fstat(self.file)
        is_untouched = version(now) == version(self.facts)
        if self._has_wrong_size:  # /proc and /sys make a file up for each reading.
            return is_untouched and self.size <= _SMALL
        if is_untouched and self._is_witnessed:
            return True
        return (is_untouched or now.st_size > self.size) and self._reads_the_same(now)

    def _reads_the_same(self, now: os.stat_result) -> bool:
        for offset, length, expected in self._read:
            self._check()
            if checksum(fs.pread(self.file, length, offset)) != expected:
                return False
        return all(
            _ZEROS.startswith(fs.pread(self.file, min(PIECE, end - offset), offset))
            for hole in self._holes
            for start, end in _extents(self.file, now, *hole)
            for offset in range(start, end, PIECE)
        )


def _extents(file: int, facts: os.stat_result, start: int, end: int) -> Iterator[tuple[int, int]]:
    if sys.platform != "win32" and max(_SMALL, facts.st_blocks * 512) < facts.st_size:
        try:
            while (start := os.lseek(file, start, os.SEEK_DATA)) < end:
                yield start, (start := min(end, os.lseek(file, start, os.SEEK_HOLE)))
            return
        except OSError as error:  # Any other says that this file system does not tell.
            if error.errno == errno.ENXIO:
                return
    yield start, end
