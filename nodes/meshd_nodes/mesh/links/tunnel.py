"""A byte stream each way on one channel, which serves as the wire of a relayed link."""

from typing import Final

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.rpc.connection import Answer, ClientChannel, ServerChannel
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_protocol.errors import MeshError, ProtocolError
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.frames import ACK, DATA, MAX_CHUNK, POSITION
from meshd_protocol.wire.splitter import Bytes

# Smaller than a run's: a cancel cannot pass what is already in a tunnel.
WINDOW: Final = 1024 * 1024
_LANE: Final = 0


class Tunnel(GreetingWire):
    def __init__(self, channel: ClientChannel | ServerChannel) -> None:
        self._channel = channel
        self._unread = bytearray()
        self._received = self._acknowledged = 0
        self._sent = self._used = 0  # Of our bytes: how many have left, and how many were read.
        self._ended = False
        self._refusal = ""
        self._changes = Changes()
        channel.on_frame = self._hear
        if isinstance(channel, ClientChannel):
            channel.on_answer = self._end
        else:
            channel.on_end = self._end

    async def receive(self, most: int = 0) -> Bytes:
        """What arrived before the end is still delivered."""
        await trio.lowlevel.checkpoint()
        await self._changes.until(lambda: self._unread or self._ended)
        if not self._unread:
            raise ConnectionRefusedError(self._refusal) if self._refusal else EOFError
        data = self._unread[: most or MAX_CHUNK]
        del self._unread[: len(data)]
        read = self._received - len(self._unread)
        if read - self._acknowledged >= WINDOW // 4 and not self._ended:
            self._acknowledged = read
            self._channel.stream(ACK, _LANE, read)
        return data

    def send_some(self, data: Bytes) -> int:
        if self._ended:
            raise BrokenPipeError
        taken = memoryview(data)[: self._room]
        for start in range(0, len(taken), MAX_CHUNK):
            self._channel.stream(DATA, _LANE, self._sent + start, taken[start : start + MAX_CHUNK])
        self._sent += len(taken)
        return len(taken)

    async def wait_writable(self) -> None:
        await trio.lowlevel.checkpoint()
        await self._changes.until(lambda: self._room or self._ended)

    def close(self) -> None:
        if isinstance(self._channel, ClientChannel):
            self._channel.abort()
        else:
            self._channel.reply(Empty())
        self._end()

    @property
    def _room(self) -> int:
        return self._used + WINDOW - self._sent

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind not in (DATA, ACK):
            return
        offset, data = POSITION.unpack_from(payload)[1], payload[POSITION.size :]
        if kind == ACK:
            if not self._used <= offset <= self._sent:
                raise ProtocolError("a tunnel acknowledges bytes that were not sent")
            self._used = offset
        elif offset != self._received or offset + len(data) > self._acknowledged + WINDOW:
            raise ProtocolError("a tunnel skips bytes, or overruns its window")
        else:
            self._unread += data
            self._received += len(data)
        self._changes.announce()

    def _end(self, answer: Answer | None = None) -> None:
        if isinstance(answer, MeshError):
            self._refusal = answer.message[:200]
        self._ended = True
        self._changes.announce()
