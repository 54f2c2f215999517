"""One end of a forwarded connection: a socket, and a stream each way that outlasts its channel.

What is read from the socket is kept until the other end has written it to its own. An END is a
half-close. Once the socket is closed, a note follows the last frame: this end needs nothing more,
and if it has sent no END, its connection was reset.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.forwards.sockets import reset
from meshd_nodes.mesh.rpc.connection import Channel, ignore
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.frames import ACK, DATA, END, NOTE, POSITION
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Acknowledger, Receiver, Retained, Sender

_LANE: Final = 0
_WINDOW: Final = 4 * 1024 * 1024
_LEAST_WINDOW: Final = 16 * 1024
_SHARED_MEMORY: Final = 16 * 1024 * 1024


class Pipes:
    """Bounds the number and the memory of all of a daemon's pipes."""

    def __init__(self, device: str, most: int) -> None:
        self.held = 0  # Bytes that were read, and are not yet acknowledged.
        self._device = device
        self._most = most
        self._count = 0

    @contextmanager
    def new(self) -> Iterator["Pipe"]:
        """A pipe, which counts until the block ends. Raises `busy` at the limit."""
        if self._count >= self._most:
            text = f"{self._device} already forwards {self._most} connections (limits.forwarded)."
            raise MeshError(Code.BUSY, text)
        pipe = Pipe(self)
        self._count += 1
        try:
            yield pipe
        finally:
            self._count -= 1
            pipe.detach()
            self.held -= len(pipe.unacknowledged)

    def room(self, own: Retained) -> int:
        """How much more a pipe may read, which holds `own`.

        It has a share of the memory that others leave. Stalled ones may leave none, so a pipe also
        earns a window of its own by what it has delivered.
        """
        share = (_SHARED_MEMORY - self.held + len(own)) // 4
        return min(_WINDOW, max(share, _LEAST_WINDOW + own.start // 64)) - len(own)


class Pipe:
    """Moves bytes between a socket, once `run` has one, and the channel that is attached."""

    def __init__(self, pipes: Pipes) -> None:
        self.unacknowledged = Retained()
        self.connected = False  # The other end has a socket.
        self.closed_there = False
        self.changes = Changes()  # Of those two, and of what `run` waits for.
        self._pipes = pipes
        self._wire: SocketWire | None = None
        self._channel: Channel | None = None
        self._sender: Sender | None = None  # None until the other end has said where to start.
        self._receiver = Receiver(window=_WINDOW)
        self._acknowledger = Acknowledger(_LANE)
        self._room = Changes()
        self._reading = self._writing = True
        self._was_reset = False
        self._closed = False

    @property
    def used(self) -> int:
        """How much of the other end's stream has been written to the socket."""
        return self._receiver.unread.start

    def attach(self, channel: Channel, offset: int | None = None) -> None:
        """Go on on `channel`, in place of any earlier one.

        The end that was asked sends from the request's `offset`, and begins with an ACK, which
        tells the end that asked where to send from.
        """
        self.detach()
        self._channel, channel.on_frame = channel, self._hear
        start = self.used if offset is None else None
        self._acknowledger = Acknowledger(_LANE, start, step=_LEAST_WINDOW // 2)
        if offset is not None:
            self._acknowledger.report(channel.stream, self.used)
            self._send_from(offset, channel)

    def detach(self) -> None:
        if self._channel:
            self._channel.on_frame = ignore
        self._channel = self._sender = None

    def close_there(self) -> None:
        """Nothing more will come. What has come is still written."""
        self.closed_there = True
        self.changes.announce()
        self._room.announce()

    async def run(self, wire: SocketWire) -> None:
        """Serve `wire` until the connection is over, and close it. A cancel resets it."""
        self._wire, unread = wire, self._receiver.unread
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._read, wire)
                self._write()
                while unread or not self._is_over():
                    await (wire.wait_writable() if unread else self.changes.next())
                    self._write()
                tasks.cancel_scope.cancel()
        finally:
            self._wire = None
            if self._receiver.ended and not unread:
                wire.close()
            else:
                reset(wire)
        self._closed = True
        self._send()

    def _is_over(self) -> bool:
        return self.closed_there or not (self._reading or self._writing)

    async def _read(self, wire: SocketWire) -> None:
        try:
            while True:
                await trio.lowlevel.wait_readable(wire.socket)
                if (
                    self.closed_there
                ):  # The program may read what is left only after it has written.
                    wire.receive_some()
                elif (room := self._pipes.room(self.unacknowledged)) > 0:
                    self._keep(wire.receive_some(room))
                else:
                    await self._room.next()
        except EOFError:
            pass
        except OSError:
            self._was_reset, self._writing = True, False
        self._reading = False
        self._send()
        self.changes.announce()

    def _keep(self, data: Bytes) -> None:
        self.unacknowledged.append(bytes(data))
        self._pipes.held += len(data)
        self._send()

    def _send(self) -> None:
        """Send all that the attached channel has not had."""
        sender, channel, kept = self._sender, self._channel, self.unacknowledged
        if sender and channel:
            while sender.sent < kept.end:
                sender.send(kept.at(sender.sent))
            if not (self._reading or self._was_reset):
                sender.end()
            if self._closed:
                channel.note(Empty())

    def _send_from(self, offset: int, channel: Channel) -> None:
        self._forget_before(offset)
        self._sender = Sender(channel.stream, _LANE, self.unacknowledged.start, _WINDOW)
        self.connected = True
        self.changes.announce()
        self._send()

    def _forget_before(self, offset: int) -> None:
        self._pipes.held -= len(self.unacknowledged)
        self.unacknowledged.drop_before(offset)
        self._pipes.held += len(self.unacknowledged)
        self._room.announce()

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind == NOTE:
            self.close_there()
        elif kind == ACK and self._channel:
            _, offset = POSITION.unpack_from(payload)
            if self._sender:
                self._sender.acknowledge(offset)
                self._forget_before(offset)
            else:
                self._send_from(offset, self._channel)
        elif kind in (DATA, END) and not self._closed:
            _, offset = POSITION.unpack_from(payload)
            if kind == DATA:
                self._receiver.receive(offset, payload[POSITION.size :])
            else:
                self._receiver.end(offset)
            self._write()
            if waiting := self._receiver.unread.chunks:
                waiting[-1] = bytes(waiting[-1])  # A view would keep a whole read of the link.
            if waiting or not self._writing:
                self.changes.announce()

    def _write(self) -> None:
        """Write what the socket takes now. After a failure the rest is dropped."""
        wire, unread = self._wire, self._receiver.unread
        if not wire:
            return
        try:
            while self._writing and unread and (count := wire.send_some(unread.chunks[0])):
                unread.drop_before(unread.start + count)
        except OSError as error:  # Whoever meets a reset first is the only one to be told.
            self._was_reset |= isinstance(error, ConnectionResetError) and self._reading
            self._writing = False
        if not self._writing:
            unread.drop_before(unread.end)
        elif self._receiver.ended and not unread:
            self._writing = False
            with suppress(OSError):
                wire.socket.shutdown(socket.SHUT_WR)
        if self._channel:
            self._acknowledger.report(self._channel.stream, unread.start)
