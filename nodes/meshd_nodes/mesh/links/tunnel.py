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
from meshd_protocol.wire.streams import Acknowledger, Receiver, Sender

# Smaller than a run's: a cancel cannot pass what is already in a tunnel.
WINDOW: Final = 1024 * 1024
_LANE: Final = 0


class Tunnel(GreetingWire):
    """Either end of a relay's channel, to be used like a connected socket.

    It never resumes, so it is stricter than a run's streams: bytes that come twice, and an ACK
    that goes back or too far, close the link that carries it.
    """

    def __init__(self, channel: ClientChannel | ServerChannel) -> None:
        self._channel = channel
        self._sender = Sender(channel.stream, _LANE, window=WINDOW)
        self._receiver = Receiver(window=WINDOW)
        self._acknowledger = Acknowledger(_LANE, step=WINDOW // 4)
        self._ended = False
        self._refusal = ""
        self._changes = Changes()
        channel.on_frame = self._hear
        if isinstance(channel, ClientChannel):
            channel.on_answer = self._end
        else:
            channel.on_end = self._end

    async def receive(self, most: int = 0) -> Bytes:
        """Wait for the next bytes. What arrived before the end is still delivered.

        After that it raises EOFError, or ConnectionRefusedError if the relay refused the tunnel.
        """
        unread = self._receiver.unread
        await trio.lowlevel.checkpoint()
        await self._changes.until(lambda: unread or self._ended)
        if not unread:
            raise ConnectionRefusedError(self._refusal) if self._refusal else EOFError
        data = unread.take(most or MAX_CHUNK)
        if not self._ended:
            self._acknowledger.report(self._channel.stream, unread.start)
        return data

    def send_some(self, data: Bytes) -> int:
        if self._ended:
            raise BrokenPipeError
        return self._sender.send(data)

    async def wait_writable(self) -> None:
        await trio.lowlevel.checkpoint()
        await self._changes.until(lambda: self._sender.room or self._ended)

    def close(self) -> None:
        if isinstance(self._channel, ClientChannel):
            self._channel.abort()
        else:
            self._channel.reply(Empty())
        self._end()

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind not in (DATA, ACK):
            return
        offset, data = POSITION.unpack_from(payload)[1], payload[POSITION.size :]
        if kind == ACK:
            if not self._sender.acknowledged <= offset <= self._sender.sent:
                raise ProtocolError("a tunnel acknowledges bytes that were not sent")
            self._sender.acknowledge(offset)
        elif offset < self._receiver.received:
            raise ProtocolError("a tunnel repeats bytes")
        else:
            self._receiver.receive(offset, bytes(data))  # A view would keep more than the window.
        self._changes.announce()

    def _end(self, answer: Answer | None = None) -> None:
        if isinstance(answer, MeshError):
            self._refusal = answer.message[:200]
        self._ended = True
        self._changes.announce()
