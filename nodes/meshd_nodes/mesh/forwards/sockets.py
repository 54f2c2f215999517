"""Resolving, listening on and dialling an endpoint, with errors that name the cause."""

import errno
import math
import os
import socket
import stat
import struct
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from threading import Thread
from typing import Final

import trio

from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.ports import LOOPBACK, endpoint
from meshd_protocol.urls import Site, plain_address

_DIAL_SECONDS: Final = 10.0
_BACKLOG: Final = 4096
_BACKLOG_PAUSE: Final = 0.02
_FREE_PORT_ATTEMPTS: Final = 8
_UNLIMITED: Final = trio.CapacityLimiter(math.inf)  # Or stuck threads would hold up the others.
_KNOWN: Final = {LOOPBACK: ["127.0.0.1", "::1"], "*": ["0.0.0.0", "::"]}
_NO_SUCH_ADDRESS: Final = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
_RESET_ON_CLOSE: Final = struct.pack("HH" if os.name == "nt" else "ii", 1, 0)


def resolve(name: str) -> list[str]:
    """The addresses of a host, or none. It blocks, so it is for a thread."""
    if name in _KNOWN:
        return _KNOWN[name]
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(plain_address(str(entry[4][0]))) for entry in found))


def addresses_of(place: Site | str) -> list[str]:
    """What `listen` and `dial` take for an endpoint. It blocks, so it is for a thread."""
    return [place] if isinstance(place, str) else resolve(place.host)


async def listen(
    device: str, place: Site | str, addresses: list[str], resources: ExitStack
) -> tuple[str, list[socket.socket]]:
    """Listen on `addresses` until `resources` closes. Returns the endpoint as bound, and sockets.

    Raises `busy` if the port is taken on any of them, or else clients would reach another program.
    """
    _require_addresses(device, place, addresses)
    try:
        if isinstance(place, str):
            return place, [await _listen_on_path(addresses[0], resources)]
        for _ in range(0 if place.port else _FREE_PORT_ATTEMPTS):
            with suppress(OSError):  # What is free on one address may be taken on the next.
                return _listen_on_port(place, addresses, resources)
        return _listen_on_port(place, addresses, resources)
    except OSError as error:
        where = place if isinstance(place, str) else endpoint(*place)
        if error.errno == errno.EADDRINUSE:
            text = f"{where} is already in use on {device}. Choose another, as in 8080:3000."
            raise MeshError(Code.BUSY, text) from None
        text = f"{device} cannot listen on {where}: {_why(error)}."
        if error.errno == errno.EACCES and isinstance(place, Site):
            text += " Choose a port from 1024 up, as in 8080:80."
        raise MeshError(Code.FAILED, text) from None


def _listen_on_port(
    site: Site, addresses: list[str], resources: ExitStack
) -> tuple[str, list[socket.socket]]:
    port, listeners = site.port, list[socket.socket]()
    with ExitStack() as opened:
        for address in addresses:
            try:
                made = socket.create_server(
                    (address, port), family=_family(address), backlog=_BACKLOG
                )
            except OSError as error:  # One address is enough, as on a machine without IPv6.
                is_last_chance = address == addresses[-1] and not listeners
                if is_last_chance or error.errno not in _NO_SUCH_ADDRESS:
                    raise
                continue
            listeners.append(opened.enter_context(made))
            port = made.getsockname()[1]
        resources.push(opened.pop_all())
    return endpoint(site.host, port), listeners


async def _listen_on_path(path: str, resources: ExitStack) -> socket.socket:
    def bind() -> None:
        _remove_abandoned(path)
        listener.bind(path)
        os.chmod(path, 0o600)  # Before anyone can connect.
        listener.listen(_BACKLOG)

    resources.callback(Thread(target=_remove_abandoned, args=[path], daemon=True).start)
    listener = resources.enter_context(socket.socket(host.LOCAL_FAMILY))
    await _on_path(bind)
    return listener


async def _on_path(work: Callable[[], None]) -> None:
    """Use a socket's path in a thread, since it may lie on a mount that hangs."""
    await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_UNLIMITED)


def _remove_abandoned(path: str) -> None:
    """Remove a socket on which nobody listens, such as a killed daemon leaves. It blocks."""
    with suppress(OSError), socket.socket(host.LOCAL_FAMILY) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


async def _dial_path(path: str) -> SocketWire:
    with socket.socket(host.LOCAL_FAMILY) as dialling:
        dialling.setblocking(False)
        while True:
            with suppress(BlockingIOError):  # Its backlog is full, where TCP would wait too.
                await _on_path(partial(dialling.connect, path))
                return SocketWire(socket.socket(fileno=dialling.detach()))
            await trio.sleep(_BACKLOG_PAUSE)


async def _own_socket(family: int) -> trio.socket.SocketType:
    return trio.socket.socket(family)


async def dial(
    device: str,
    place: Site | str,
    addresses: list[str],
    new_socket: Callable[[int], Awaitable[trio.socket.SocketType]] = _own_socket,
) -> SocketWire:
    """Connect to the first of `addresses` that answers. Raises with the first one's reason."""
    _require_addresses(device, place, addresses)
    reasons = []
    for address in addresses:
        try:
            with trio.fail_after(_DIAL_SECONDS):
                if isinstance(place, str):
                    return await _dial_path(address)
                with await new_socket(_family(address)) as dialling:
                    await dialling.connect((address, place.port))
                    return SocketWire.taken_from(dialling)
        except trio.TooSlowError:
            reasons.append(f"no answer in {_DIAL_SECONDS:g} s")
        except ConnectionRefusedError:
            reasons.append("connection refused. Nothing listens there")
        except OSError as error:
            reasons.append(_why(error))
    raise MeshError(Code.FAILED, f"{device} cannot connect to {place}: {reasons[0]}.")


def reset(wire: SocketWire) -> None:
    """Close so that the other end sees a failure, and not the end of the data."""
    with suppress(OSError):
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    wire.close()


def _require_addresses(device: str, place: Site | str, addresses: list[str]) -> None:
    if isinstance(place, str) and os.name == "nt":
        raise MeshError(Code.INVALID, f"{device} has no Unix sockets. Give a port.")
    if not addresses:
        raise MeshError(Code.NOT_FOUND, f"{device} finds no address for {place}. Check the name.")


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _why(error: OSError) -> str:
    return os.strerror(error.errno).lower() if error.errno else str(error)
