"""Frames: many requests on one byte stream.

A request opens a channel and its reply closes it. In between, both ends may send notes and stream
data on it. A message too long for one frame is sent as MORE frames and then its own kind, so that
other channels can pass it.
"""

from collections import deque
from collections.abc import Iterator
from struct import Struct
from typing import Final

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.splitter import Bytes, Splitter

PING: Final = 0
OPEN: Final = 1
NOTE: Final = 2
REPLY: Final = 3
ERROR: Final = 4
ABORT: Final = 5
DATA: Final = 6
END: Final = 7
ACK: Final = 8
MORE: Final = 9
OVERSIZED: Final = -1  # Never on the wire: stands in for a message that was too large to keep.

MESSAGES: Final = (OPEN, NOTE, REPLY, ERROR)
MAX_CHUNK: Final = 256 * 1024
POSITION: Final = Struct("!BQ")  # Lane and offset: how DATA, END and ACK begin.

_LENGTH: Final = Struct("!I")
_ADDRESS: Final = Struct("!BQ")  # Kind and channel.
_HEADER: Final = Struct("!IBQ")
_SMALL: Final = 4096
_BATCH: Final = 2 * MAX_CHUNK

_Frame = tuple[int, bytes, Bytes]  # Kind, header, body.


class FrameReader:
    """Cuts the bytes of one connection into frames, and joins the parts of long messages.

    A message over `message_limit` comes out as OVERSIZED. Broken framing raises ProtocolError.
    """

    def __init__(self, message_limit: int) -> None:
        self._splitter = Splitter(_LENGTH, _ADDRESS.size + POSITION.size + MAX_CHUNK)
        self._limit = message_limit
        self._long_channel: int | None = None
        self._long = bytearray()

    def feed(self, data: Bytes) -> Iterator[tuple[int, int, memoryview]]:
        """Yield kind, channel and payload. A payload may be a view of `data`."""
        for piece in self._splitter.feed(data):
            if len(piece) < _ADDRESS.size:
                raise ProtocolError("a frame is shorter than its header")
            kind, channel = _ADDRESS.unpack_from(piece)
            payload = piece[_ADDRESS.size :]
            if kind == MORE:
                self._gather(channel, payload)
                continue
            if kind in MESSAGES:
                if channel == self._long_channel:
                    self._gather(channel, payload)
                    payload = memoryview(self._long)
                    self._long_channel, self._long = None, bytearray()
                if len(payload) > self._limit:
                    kind = OVERSIZED
            elif kind in (DATA, END, ACK) and len(payload) < POSITION.size:
                raise ProtocolError("a stream frame has no position")
            yield kind, channel, payload

    def unfinished(self) -> bytes:
        """The bytes that bring a new reader to where this one is."""
        queue = FrameQueue()
        for start in range(0, len(self._long), MAX_CHUNK):
            queue.put(MORE, self._long_channel or 0, self._long[start : start + MAX_CHUNK])
        return queue.take_all() + self._splitter.unfinished

    def _gather(self, channel: int, payload: memoryview) -> None:
        if self._long_channel not in (None, channel):
            raise ProtocolError("two long messages overlap")
        self._long_channel = channel
        if len(self._long) <= self._limit:
            self._long += payload


class FrameQueue:
    """Frames that wait to be sent. Small ones go first, and channels take turns with the rest."""

    def __init__(self) -> None:
        self.size = 0
        self._prompt: list[Bytes] = []
        self._backlogs: dict[int, deque[_Frame]] = {}
        self._long_channel: int | None = None

    def put(self, kind: int, channel: int, body: Bytes = b"", position: bytes = b"") -> None:
        """Queue a frame. A long message is cut into parts. `position` is for DATA, END and ACK."""
        while kind in MESSAGES and len(body) > MAX_CHUNK:
            body = memoryview(body)
            self.put(MORE, channel, body[:MAX_CHUNK])
            body = body[MAX_CHUNK:]
        header = _HEADER.pack(_ADDRESS.size + len(position) + len(body), kind, channel) + position
        self.size += len(header) + len(body)
        if kind == ACK or (len(body) <= _SMALL and channel not in self._backlogs):
            self._prompt += header, body
        else:
            self._backlogs.setdefault(channel, deque()).append((kind, header, body))

    def take(self) -> bytes:
        """The next bytes to send. Empty when nothing waits."""
        parts, self._prompt = self._prompt, []
        room = _BATCH
        while self._backlogs and room > 0:
            channel = next(iter(self._backlogs))
            backlog = self._backlogs.pop(channel)
            kind, header, body = backlog[0]
            if kind != MORE or self._long_channel in (None, channel):
                backlog.popleft()
                parts += header, body
                room -= len(body)
                if kind == MORE:
                    self._long_channel = channel
                elif channel == self._long_channel:
                    self._long_channel = None
            if backlog:
                self._backlogs[channel] = backlog
        batch = b"".join(parts)
        self.size -= len(batch)
        return batch

    def take_all(self) -> bytes:
        return b"".join(iter(self.take, b""))
