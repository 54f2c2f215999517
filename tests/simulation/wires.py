"""A network in memory, whose wires deliver on the virtual clock."""

from collections import deque

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.wire import GreetingWire

LATENCY = 0.001


class MemoryNetwork:
    """The `Network` of one start of a daemon. It leads to the other machines of its world."""

    port = 7420

    def __init__(self, life):
        self._life = life
        self._world = life.machine.world

    def hosts(self):
        return [self._life.machine.host]

    async def resolve(self, address):
        return [each for each in self._world.machines.values() if each.host == address.host]

    async def connect(self, machine):
        await trio.lowlevel.checkpoint()
        life, far_life = self._life, machine.life
        if not (far_life and far_life.admit and not far_life.over and self._world.is_connected):
            raise ConnectionRefusedError("connection refused")
        near, far = connect(life, far_life)
        life.wires.append(near)
        far_life.wires.append(far)
        self._world.links += near, far
        far_life.admit(far, Address(life.machine.host, self.port))
        return near

    async def accept(self, nursery, serve):
        life = self._life
        life.admit = lambda wire, source: nursery.start_soon(life.run, serve, wire, source)
        life.machine.changes.announce()
        await trio.sleep_forever()

    async def watch(self, changed):
        await trio.sleep_forever()  # A machine here keeps its address, and never sleeps.

    def wire_pair(self):
        return connect(None, None, latency=0)


class MemoryWire(GreetingWire):
    """One end of a connection. Each send of a daemon is a step, at which a fault can strike."""

    other: "MemoryWire"

    def __init__(self, life, latency):
        """`life` is the daemon's at this end, or None for a client's or a link to itself."""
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

    def own_host(self):
        return self.life.machine.host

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
