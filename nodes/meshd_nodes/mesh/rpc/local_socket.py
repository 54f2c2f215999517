"""The socket on which clients of this machine reach the daemon, with a token from its state."""

import hmac
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Final

import trio

from meshd_nodes.home import private
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.rpc.connection import Caller, Connection, Dispatch
from meshd_nodes.mesh.transport.wire import BROKEN, SocketWire, accept_forever
from meshd_nodes.platforms import host
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.errors import MeshError
from meshd_protocol.handover import HandedClient, HandedSocket, Keep
from meshd_protocol.messages.admin import Login
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.convert import decode

_LONGEST_SOCKET_PATH: Final = 100


class LocalSocket:
    """Serves the clients of this machine: commands, Faces and the Python API.

    The address and a new token are written to the `endpoint` file, which only the owner can read. A
    client that does not begin with that token is dropped.
    """

    def __init__(self, device: Device, dispatch: Dispatch, handed: HandedSocket | None) -> None:
        """With `handed`, it goes on with the socket of the daemon before."""
        self._device = device
        self._dispatch = dispatch
        self._token = handed.token if handed else secrets.token_hex(32)
        self._listener = socket.socket(fileno=handed.listener) if handed else self._listen()
        self._clients: dict[SocketWire, Connection | None] = {}  # None until it has logged in.
        self._adopted: list[Callable[[], Awaitable[None]]] = []

    def adopt(self, client: HandedClient) -> Connection:
        """Take a client of the last daemon, to be served by `run`."""
        wire = SocketWire(socket.socket(fileno=client.socket))
        connection = self._connect(wire, client)
        self._adopted.append(partial(self._resume, wire, connection, client.unread, client.unsent))
        return connection

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled, and then delete the socket and the `endpoint` file."""
        with self._published():
            async with trio.open_nursery() as clients:
                while self._adopted:
                    clients.start_soon(self._adopted.pop())
                task_status.started()
                await accept_forever(self._listener, clients, self._accept)

    def obstacles(self) -> list[str]:
        return [] if all(self._clients.values()) else ["a client that has not logged in"]

    def hand_over(self, keep: Keep) -> HandedSocket:
        clients = []
        for wire, connection in self._clients.items():
            if connection and not connection.closed:
                caller, (unread, unsent) = connection.caller, connection.hand_over()
                piped = [row for row in connection.on_close if isinstance(row, int)]
                login = keep(wire.socket.fileno()), caller.origin, caller.scope
                clients.append(HandedClient(*login, unread, unsent, piped))
        return HandedSocket(keep(self._listener.fileno()), self._token, clients)

    def _listen(self) -> socket.socket:
        if os.name != "posix":
            return socket.create_server(("127.0.0.1", 0), backlog=1024)
        path = self._device.home.path("socket")
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            path = os.path.join(tempfile.mkdtemp(prefix="meshd-", dir="/tmp"), "socket")
        _remove(path)
        listener = socket.create_server(path, family=host.LOCAL_FAMILY, backlog=1024)
        os.chmod(path, 0o600)
        return listener

    @contextmanager
    def _published(self) -> Iterator[None]:
        home, address = self._device.home, self._listener.getsockname()
        with ExitStack() as tidy:
            if isinstance(address, str):
                if address != home.path("socket"):
                    tidy.callback(shutil.rmtree, os.path.dirname(address), ignore_errors=True)
                tidy.callback(_remove, address)
            tidy.enter_context(self._listener)
            tidy.callback(_remove, home.endpoint)
            endpoint = pack({"address": address, "token": self._token, "version": MAJOR_VERSION})
            # Not emptied first: after a restart it has these very bytes, and clients are reading.
            with open(private(home.endpoint, os.O_CREAT | os.O_WRONLY), "wb") as file:
                file.write(endpoint)
                file.truncate()
            yield

    def _accept(self, wire: SocketWire, _address: Any) -> Awaitable[None]:
        self._clients[wire] = None  # At once, since a restart may come before its task runs.
        return self._serve(wire)

    async def _serve(self, wire: SocketWire) -> None:
        try:
            with trio.fail_after(self._device.limits.handshake_seconds):
                login = decode(await wire.receive_greeting(), Login)
            token = login.token.encode(errors="surrogateescape")
            if hmac.compare_digest(token, self._token.encode()):
                await self._connect(wire, login).run()
        except (*BROKEN, MeshError, trio.TooSlowError):
            pass
        finally:
            del self._clients[wire]
            wire.close()

    async def _resume(self, wire: SocketWire, connection: Connection, *left: bytes) -> None:
        try:
            await connection.run(*left)
        finally:
            del self._clients[wire]

    def _connect(self, wire: SocketWire, login: Login | HandedClient) -> Connection:
        caller = Caller(self._device.id, True, login.origin, login.scope)
        connection = Connection(wire, caller, self._dispatch, self._device.message_limit)
        self._clients[wire] = connection
        return connection


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
