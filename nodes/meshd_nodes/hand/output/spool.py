"""One output stream of a run: older bytes in segment files, the newest in memory."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

from meshd_nodes.home import private
from meshd_nodes.platforms import host
from meshd_protocol.wire.frames import MAX_CHUNK
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Retained


class Segment(NamedTuple):
    start: int
    end: int


class Spool:
    """The bytes of one stream, by offset. There may be gaps where segments were dropped.

    A segment's file is named LANE.OFFSET, so the folder alone says what is kept.
    """

    def __init__(self, folder: str, lane: int) -> None:
        self._folder = folder
        self._lane = lane
        self.segments: list[Segment] = []
        self.tail = Retained()
        self.on_disk = 0

    @property
    def size(self) -> int:
        return self.tail.end

    def recover(self, tail_start: int | None, tail: bytes) -> None:
        """Take up what an earlier daemon, or a finished run, left."""
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                lane, _, start = entry.name.partition(".")
                if lane == str(self._lane) and start.isdecimal():
                    self.segments.append(Segment(int(start), int(start) + entry.stat().st_size))
        self.segments.sort()
        on_disk_end = self.segments[-1].end if self.segments else 0
        self.tail = Retained(on_disk_end if tail_start is None else tail_start)
        self.tail.append(tail)

    def spill(self, segment_size: int) -> None:
        """Move the tail to disk. What a full disk refuses stays in memory."""
        with suppress(OSError):
            if not self.segments:
                os.makedirs(self._folder, mode=0o700, exist_ok=True)
            while self.tail:
                position = self.tail.start
                last = self.segments[-1] if self.segments else None
                fits = last and last.end == position and position - last.start < segment_size
                start = last.start if last and fits else position
                file = private(self._path(start), os.O_WRONLY | os.O_CREAT)
                try:
                    written = host.write_at(file, self.tail.chunks[0], position - start)
                finally:
                    os.close(file)
                if fits:
                    self.segments.pop()
                self.segments.append(Segment(start, position + written))
                self.on_disk += written
                self.tail.drop_before(position + written)

    def take_back(self) -> bool:
        """Move it all into memory again. False if some of it cannot be read."""
        whole = Retained()
        while whole.end < self.size:
            offset, data = self.read(whole.end)
            if offset != whole.end:
                return False
            whole.append(data)
        self.tail, self.segments, self.on_disk = whole, [], 0
        return True

    def drop_segment(self, *, after: int, before: int) -> bool:
        """Delete the oldest whole segment between two offsets, if there is one."""
        for segment in self.segments[:-1]:
            if after <= segment.start and segment.end <= before:
                self.segments.remove(segment)
                self.on_disk -= segment.end - segment.start
                with suppress(OSError):
                    os.unlink(self._path(segment.start))
                return True
        return False

    def read(self, offset: int, before: int = sys.maxsize) -> tuple[int, Bytes]:
        """Where the first bytes start that are kept from `offset` on, and those up to `before`."""
        for start, end in self.segments if offset < self.tail.start else ():
            if offset < end:
                if (at := max(offset, start)) >= before:
                    return at, b""
                size = min(MAX_CHUNK, end - at, before - at)
                with suppress(OSError), open(self._path(start), "rb", buffering=0) as file:
                    if data := host.read_at(file.fileno(), size, at - start):
                        return at, data
        at = max(offset, self.tail.start)
        return at, self.tail.at(at)[: min(MAX_CHUNK, max(0, before - at))]

    def _path(self, start: int) -> str:
        return os.path.join(self._folder, f"{self._lane}.{start}")
