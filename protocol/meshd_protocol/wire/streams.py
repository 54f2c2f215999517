"""Streams: bytes addressed by offset, with a bounded window.

The receiver acknowledges what it has used, and the sender stays within WINDOW of that. After a
dropped link the sender starts again at the last acknowledged offset, and the receiver drops what it
already has. So one rule gives both flow control and resume.

`Sender` is one end. `Receiver` is the other, and an `Acknowledger` reports what it has used. They
do no I/O and never wait. `meshd run` imports this module, so it must stay free of attrs and cattrs.
"""

from collections import deque
from collections.abc import Callable
from struct import Struct
from typing import Final

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.frames import ACK, DATA, END, MAX_CHUNK
from meshd_protocol.wire.splitter import Bytes

STDIN: Final = 0
STDOUT: Final = 1
STDERR: Final = 2
REDRAW: Final = 3  # No stream: each frame stands for all of stdout before its offset.
WINDOW: Final = 8 * 1024 * 1024
ACK_STEP: Final = WINDOW // 8
EVENT_LENGTH: Final = Struct("!I")  # Goes before each event in a conversation's stream.
LONGEST_EVENT: Final = 256 * 1024 * 1024

Emit = Callable[[int, int, int, Bytes], None]  # Queues one frame: its kind, lane, offset and data.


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
        """Remove and return the first chunk. Empty if there is none."""
        chunk = self.chunks.popleft() if self.chunks else b""
        self.start += len(chunk)
        return chunk

    def take(self, most: int) -> bytes:
        """Remove and return the first `most` bytes, or all if there are fewer."""
        parts = []
        for chunk in self.chunks:
            if most <= 0:
                break
            parts.append(chunk[:most])
            most -= len(chunk)
        taken = b"".join(parts)
        self.drop_before(self.start + len(taken))
        return taken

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


class Sender:
    """The sending end of a stream on one channel: it cuts bytes into frames, within the window.

    It keeps no bytes. Whoever has them offers them again when an ACK has made room, and after a
    dropped link makes a new `Sender`, which starts where the other end says.
    """

    def __init__(self, emit: Emit, lane: int, start: int = 0, window: int = WINDOW) -> None:
        self.sent = self.acknowledged = start
        self.window = window
        self._emit = emit
        self._lane = lane
        self._ended = False

    @property
    def room(self) -> int:
        """How many more bytes the window allows."""
        return max(0, self.acknowledged + self.window - self.sent)

    def send(self, data: Bytes) -> int:
        """Send as much of `data` as the window allows, and return how many bytes that was."""
        taken = memoryview(data)[: self.room]
        for start in range(0, len(taken), MAX_CHUNK):
            self.send_chunk(self.sent, taken[start : start + MAX_CHUNK])
        return len(taken)

    def send_chunk(self, offset: int, data: Bytes) -> None:
        """Send one frame whole, even if it ends past the window, as only a run's output may.

        An `offset` past `sent` tells the other end that the bytes in between are lost.
        """
        self._emit(DATA, self._lane, offset, data)
        self.sent = offset + len(data)

    def acknowledge(self, offset: int) -> None:
        """Take in an ACK. It never moves the window back, nor past what has been sent."""
        self.acknowledged = max(self.acknowledged, min(offset, self.sent))

    def end(self) -> None:
        """Say that the stream ends here. Only the first call sends a frame."""
        if not self._ended:
            self._ended = True
            self._emit(END, self._lane, self.sent, b"")


class Receiver:
    """The receiving end of a stream: it puts frames together, and may outlast their channel.

    New bytes wait in `unread`. Taking them from there moves the window, and `unread.start` is the
    offset to acknowledge.
    """

    def __init__(self, start: int = 0, window: int = WINDOW) -> None:
        self.unread = Retained(start)
        self.ended = False
        self._window = window

    @property
    def received(self) -> int:
        """The offset of the next new byte."""
        return self.unread.end

    def receive(self, offset: int, data: Bytes) -> None:
        """Take in a DATA frame, less its repeats. Raises ProtocolError at a gap or an overrun."""
        known = self.unread.end - offset
        if known < 0:
            raise ProtocolError("a stream skips bytes")
        if offset + len(data) > self.unread.start + self._window:
            raise ProtocolError("a stream overruns its window")
        if not self.ended:
            # A view of a few bytes would keep all of a large read in memory.
            self.unread.append(data[known:] if len(data) > 32768 else bytes(data[known:]))

    def skip_to(self, offset: int) -> int:
        """Accept a gap up to `offset`, and return its size. Take what is unread before this."""
        missed = max(0, offset - self.unread.end)
        if missed:
            self.unread = Retained(offset)
        return missed

    def end(self, offset: int) -> None:
        """Take in an END frame. Raises ProtocolError unless it follows the last byte."""
        if offset != self.unread.end:
            raise ProtocolError("a stream ends at the wrong offset")
        self.ended = True


class Acknowledger:
    """Sends a stream's ACKs: one for every `step` bytes used, which keeps the window open.

    It is apart from `Receiver`, since each channel that feeds one needs ACKs of its own. With a
    `start` of None the sender does not know where to start, so the first report is always sent.
    """

    def __init__(self, lane: int, start: int | None = 0, step: int = ACK_STEP) -> None:
        self._lane = lane
        self._acknowledged = start
        self._step = step

    def report(self, emit: Emit, used: int, *, at_once: bool = False) -> None:
        """Acknowledge the offset `used` if that is due. With `at_once`, any progress is."""
        step = 1 if at_once else self._step
        if self._acknowledged is None or used - self._acknowledged >= step:
            self._acknowledged = used
            emit(ACK, self._lane, used, b"")
