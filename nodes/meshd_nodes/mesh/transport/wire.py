"""Wires: the streams of bytes that connections run on, and the one that is a socket."""

import mmap
import socket
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Final, Protocol, Self

import trio

from meshd_nodes.mesh.transport.addresses import Address
from meshd_protocol.crypto.records import LENGTH
from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.splitter import Bytes

# One buffer serves every connection, so an idle link costs almost nothing.
# A mapping takes no memory until it is used. By default a fork would share it.
_SCRATCH: Final = memoryview(mmap.mmap(-1, 1024 * 1024, access=mmap.ACCESS_COPY))
_GREETING_LIMIT: Final = 16 * 1024

BROKEN: Final = (OSError, EOFError, ProtocolError, trio.ClosedResourceError)


class Wire(Protocol):
    """A stream of bytes each way. Once it has ended, its methods raise one of `BROKEN`."""

    async def receive(self) -> Bytes:
        """Wait for some bytes, which are valid only until the next `await`. EOFError at the end."""

    def send_some(self, data: Bytes) -> int:
        """Send as much as fits without waiting, and return how much that was."""

    async def wait_writable(self) -> None:
        """Wait until `send_some` may take more."""

    def close(self) -> None:
        """End the wire, and wake whoever waits on it. It may be called twice."""


class GreetingWire(Wire):
    """A wire that can first carry a handshake, whose messages are called greetings."""

    @abstractmethod
    async def receive(self, most: int = 0) -> Bytes: ...

    def own_host(self) -> str:
        """This machine's IP address on the wire, or "" if it has none, as in a relay's tunnel."""
        return ""

    async def receive_exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += await self.receive(count - len(data))
        return data

    async def receive_greeting(self) -> bytes:
        """Read one handshake message, and nothing beyond it."""
        (length,) = LENGTH.unpack(await self.receive_exactly(LENGTH.size))
        if length > _GREETING_LIMIT:
            raise ProtocolError("a handshake message is too long")
        return await self.receive_exactly(length)

    async def send_greeting(self, message: bytes, preamble: bytes = b"") -> None:
        await self.send_all(preamble + LENGTH.pack(len(message)) + message)

    async def send_all(self, data: Bytes) -> None:
        while data := data[self.send_some(data) :]:
            await self.wait_writable()


class SocketWire(GreetingWire):
    """A wire on a connected TCP or Unix socket, which it owns."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.setblocking(False)
        if connected.family in (socket.AF_INET, socket.AF_INET6):
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if hasattr(socket, "TCP_NOTSENT_LOWAT"):
                # Bulk data waits in our queue, where a cancel can pass it, not in the kernel's.
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 512 * 1024)
        else:
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(_SCRATCH))

    @classmethod
    def taken_from(cls, source: trio.socket.SocketType) -> Self:
        return cls(socket.socket(fileno=source.detach()))

    async def receive(self, most: int = 0) -> Bytes:
        while True:
            if self.socket.fileno() < 0:
                raise EOFError
            await trio.lowlevel.wait_readable(self.socket)
            if data := self.receive_some(most):
                return data

    def receive_some(self, most: int = 0) -> Bytes:
        """`receive` without waiting. It is empty if nothing has come."""
        try:
            count = self.socket.recv_into(_SCRATCH, min(most, len(_SCRATCH)))
        except BlockingIOError:
            return b""
        if not count:
            raise EOFError
        return _SCRATCH[:count]

    def own_host(self) -> str:
        return Address.of(self.socket.getsockname()).host

    def send_some(self, data: Bytes) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0

    async def wait_writable(self) -> None:
        await trio.lowlevel.wait_writable(self.socket)

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()


Serve = Callable[[SocketWire, Any], Awaitable[None]]


async def accept_forever(listener: socket.socket, nursery: trio.Nursery, serve: Serve) -> None:
    """Until cancelled, start `serve` in `nursery` for each new connection and its address."""
    listener.setblocking(False)
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            connected, address = listener.accept()
            nursery.start_soon(serve, SocketWire(connected), address)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:  # Out of descriptors, most likely. Others will close.
            await trio.sleep(0.1)
