"""Wires in memory, which deliver on the virtual clock."""

from collections import deque
from typing import NamedTuple

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.transport.wire import SocketWire

LATENCY = 0.001


class Port(NamedTuple):
    """All that the daemon asks of a socket that it does not read or write."""

    host: str

    def getsockname(self):
        return self.host, 7420


class MemoryWire(SocketWire):
    """One end of a connection. It keeps `SocketWire`'s way of framing greetings."""

    other: "MemoryWire"

    def __init__(self, life, latency):
        """`life` is the daemon's at this end, or None for a client's."""
        self.socket = life and life.machine.port
        self.life = life
        self.closed = self.silent = False
        self._latency = latency
        self._arriving = deque()  # When, and what. No bytes mark the end.
        self._changes = Changes()

    async def receive(self, most=0):
        while not self.closed:
            if not self._arriving:
                await self._changes.next()
            elif self._arriving[0][0] > trio.current_time():
                await trio.sleep_until(self._arriving[0][0])
            elif not self._arriving[0][1]:
                break
            else:
                due, data = self._arriving.popleft()
                if 0 < most < len(data):
                    self._arriving.appendleft((due, data[most:]))
                return data[: most or None]
        raise EOFError

    def send_some(self, data):
        if self.life:
            self.life.step("send")
        if self.closed:
            raise BrokenPipeError
        if data:
            self.other.arrive(bytes(data))
        return len(data)

    async def wait_writable(self):
        await trio.lowlevel.checkpoint()

    def close(self):
        if not self.closed:
            self.closed = True
            self._changes.announce()
            self.other.arrive(b"")

    def arrive(self, data):
        if not self.silent:
            self._arriving.append((trio.current_time() + self._latency, data))
            self._changes.announce()

    @property
    def is_receiving(self):
        return not self.closed and any(data for _, data in self._arriving)

    def fall_silent(self, survives):
        """Of what is on its way to this end, only the first `survives` sends arrive."""
        while len(self._arriving) > survives:
            self._arriving.pop()
        self.silent = True

    def reset(self, survives):
        self.fall_silent(survives)
        self._arriving.append((trio.current_time() + self._latency, b""))
        self._changes.announce()


def connect(near, far, latency=LATENCY):
    ends = MemoryWire(near, latency), MemoryWire(far, latency)
    ends[0].other, ends[1].other = ends[1], ends[0]
    return ends
