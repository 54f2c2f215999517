"""Dialling all the ways to a device in a staggered race."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Final, NamedTuple, TypeVar

import trio

from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.network import Endpoint, Network
from meshd_nodes.mesh.transport.wire import BROKEN, GreetingWire
from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")
_STAGGER: Final = 0.02
_HEAD_START: Final = 0.25  # Of addresses over relays.


class Via(NamedTuple):
    """A way through the relay that this device calls `relay`."""

    relay: str

    def __str__(self) -> str:
        return f"via {self.relay}"


Route = Address | Via
Tunnels = dict[Via, Callable[[], GreetingWire]]  # How to open each.


async def race(
    network: Network,
    addresses: Iterable[Address],
    tunnels: Tunnels,
    greet: Callable[[GreetingWire], Awaitable[T]],
    seconds: float,
) -> tuple[GreetingWire, Route, T]:
    """Try every route, a moment apart, and return the first on which `greet` succeeds.

    The result is its wire, which the caller must close, the route, and what `greet` gave. All other
    wires are closed. After `seconds` without a winner, or once all have failed, it raises
    `unreachable` with the cause for each route.
    """
    direct = list(dict.fromkeys(addresses))
    failures: dict[Route, str] = dict.fromkeys([*tunnels, *direct], "no answer")
    winners: list[tuple[GreetingWire, Route, T]] = []

    async def resolve(address: Address) -> None:
        try:
            found = await network.resolve(address)
        except (OSError, ValueError, OverflowError):
            failures[address] = "unknown host"
            return
        for endpoint in found:
            attempts.start_soon(connect, address, endpoint)

    async def connect(address: Address, endpoint: Endpoint) -> None:
        try:
            wire = await network.connect(endpoint)
        except BROKEN as error:
            failures[address] = _cause(error)
        else:
            await attempt(address, wire)

    async def tunnel(via: Via) -> None:
        try:
            wire = tunnels[via]()
        except MeshError:
            failures[via] = "the link to it dropped"
        else:
            await attempt(via, wire)

    async def attempt(route: Route, wire: GreetingWire) -> None:
        try:
            greeting = await greet(wire)
            if not winners:
                winners.append((wire, route, greeting))
                attempts.cancel_scope.cancel()
        except ConnectionRefusedError as refusal:  # A relay's, in its own words.
            failures[route] = str(refusal)
        except BROKEN:
            failures[route] = "answered, but not as that device"
        finally:
            if not (winners and winners[0][0] is wire):
                wire.close()

    with trio.move_on_after(seconds):
        async with trio.open_nursery() as attempts:
            for index, address in enumerate(direct):
                await trio.sleep(_STAGGER if index else 0)
                attempts.start_soon(resolve, address)
            for index, via in enumerate(tunnels):
                if index:
                    await trio.sleep(_STAGGER)
                else:
                    await trio.sleep(_HEAD_START if direct else 0)
                attempts.start_soon(tunnel, via)
    if winners:
        return winners[0]
    causes = "; ".join(f"{route}: {cause}" for route, cause in list(failures.items())[:4])
    raise MeshError(Code.UNREACHABLE, causes or "no address is known")


def at_port(route: Route, port: int) -> Route:
    """Where a device listens, given the route on which its connection came."""
    return Address(route.host, port) if isinstance(route, Address) else route


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).rpartition(": ")[2].lower()
