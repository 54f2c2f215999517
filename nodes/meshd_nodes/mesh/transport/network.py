"""The machine's network, behind the one interface through which a node uses it."""

import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, Protocol

import trio

from meshd_nodes.mesh.transport.addresses import Address, hosts_of, machine_hosts
from meshd_nodes.mesh.transport.wire import GreetingWire, SocketWire, Wire, accept_forever
from meshd_nodes.platforms.linux.netlink import address_news

_LOOK_INTERVAL: Final = 1.5
_SLEPT_AFTER: Final = 6.0  # A look that comes this late means that the machine was asleep.

Endpoint = tuple[int, Any]  # An address family, and a socket address of that family.
OnConnection = Callable[[GreetingWire, Address], Awaitable[None]]
OnChange = Callable[[list[str]], Awaitable[None]]


class Network(Protocol):
    """One open port, and a way to connect to others."""

    port: int

    def hosts(self) -> list[str]:
        """The IP addresses at which others can reach the port now."""

    async def resolve(self, address: Address) -> list[Endpoint]:
        """Everywhere that `address` leads. Raises `OSError` if its host is unknown."""

    async def connect(self, endpoint: Endpoint) -> GreetingWire:
        """A new wire, which the caller must close. Raises `OSError` if there is none to be had."""

    async def accept(self, nursery: trio.Nursery, serve: OnConnection) -> None:
        """Until cancelled, start `serve` in `nursery` for each wire that arrives at the port."""

    async def watch(self, changed: OnChange) -> None:
        """Until cancelled, give `changed` the machine's addresses after each change or wake-up."""

    def wire_pair(self) -> tuple[Wire, Wire]:
        """Two ends of a wire that stays inside this process."""


class TcpNetwork:
    """The `Network` of a real machine. Its caller owns `listener`, and closes it."""

    def __init__(self, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener = listener

    def hosts(self) -> list[str]:
        return hosts_of(self._listener)

    async def resolve(self, address: Address) -> list[Endpoint]:
        found = await trio.socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        return [(family, where) for family, *_, where in found]

    async def connect(self, endpoint: Endpoint) -> GreetingWire:
        family, where = endpoint
        with trio.socket.socket(family, socket.SOCK_STREAM) as dialled:
            await dialled.connect(where)
            return SocketWire.taken_from(dialled)

    async def accept(self, nursery: trio.Nursery, serve: OnConnection) -> None:
        async def serve_from(wire: SocketWire, socket_address: Any) -> None:
            await serve(wire, Address.of(socket_address))

        await accept_forever(self._listener, nursery, serve_from)

    async def watch(self, changed: OnChange) -> None:
        await watch_network(changed)

    def wire_pair(self) -> tuple[Wire, Wire]:
        near, far = socket.socketpair()
        return SocketWire(near), SocketWire(far)


async def watch_network(changed: OnChange) -> None:
    """Call `changed` whenever this machine has other addresses than before, or has been asleep."""
    with address_news() as has_news:
        hosts, outdated = machine_hosts(), False
        while True:
            before, last_look = hosts, time.time()
            await trio.sleep(_LOOK_INTERVAL)
            if outdated := has_news() or outdated:
                with suppress(OSError):  # Out of descriptors, most likely. The next look may work.
                    hosts, outdated = machine_hosts(), False
            # The monotonic clock stands still during sleep. A false alarm costs only a ping.
            if hosts != before or time.time() - last_look > _SLEPT_AFTER:
                await changed(hosts)
