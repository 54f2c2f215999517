"""Streams: bytes addressed by offset, with a bounded window.

The receiver acknowledges what it has used, and the sender stays within WINDOW of that. After a
dropped link the sender starts again at the last acknowledged offset, and the receiver drops what it
already has. So one rule gives both flow control and resume.
"""

from collections import deque
from struct import Struct
from typing import Final

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.splitter import Bytes

STDIN: Final = 0
STDOUT: Final = 1
STDERR: Final = 2
WINDOW: Final = 8 * 1024 * 1024
EVENT_LENGTH: Final = Struct("!I")  # Goes before each event in a conversation's stream.
LONGEST_EVENT: Final = 256 * 1024 * 1024


class Retained:
    """The end of a stream, in memory: the bytes from `start` up to `end`."""

    def __init__(self, start: int = 0) -> None:
        self.start = self.end = start
        self.chunks: deque[Bytes] = deque()

    def __len__(self) -> int:
        return self.end - self.start

    def append(self, data: Bytes) -> None:
        if data:
            self.chunks.append(data)
            self.end += len(data)

    def pop(self) -> Bytes:
        chunk = self.chunks.popleft()
        self.start += len(chunk)
        return chunk

    def drop_before(self, offset: int) -> None:
        while self.chunks and self.start < offset:
            chunk = self.pop()
            if self.start > offset:
                self.chunks.appendleft(memoryview(chunk)[offset - self.start :])
                self.start = offset

    def at(self, offset: int) -> Bytes:
        """The rest of the chunk that holds `offset`."""
        position = self.end
        for chunk in reversed(self.chunks):  # Readers are mostly near the end.
            position -= len(chunk)
            if position <= offset:
                return memoryview(chunk)[offset - position :]
        return b""


class Receiver:
    """Puts one stream together. `unread.start` is the offset to acknowledge."""

    def __init__(self) -> None:
        self.unread = Retained()
        self.ended = False

    def receive(self, offset: int, data: Bytes) -> None:
        known = self.unread.end - offset
        if known < 0:
            raise ProtocolError("a stream skips bytes")
        if offset + len(data) > self.unread.start + WINDOW:
            raise ProtocolError("a stream overruns its window")
        if not self.ended:
            # A view of a few bytes would keep all of a large read in memory.
            self.unread.append(data[known:] if len(data) > 32768 else bytes(data[known:]))

    def end(self, offset: int) -> None:
        if offset != self.unread.end:
            raise ProtocolError("a stream ends at the wrong offset")
        self.ended = True
