"""The socket on which clients of this machine reach the daemon, with a token from its state."""

import hmac
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Final

import trio

from meshd_nodes.home import private
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.rpc.connection import Caller, Connection, Dispatch
from meshd_nodes.mesh.transport.wire import BROKEN, SocketWire, accept_forever
from meshd_nodes.platforms import host
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import Login
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.convert import decode

_LONGEST_SOCKET_PATH: Final = 100


class LocalSocket:
    """Serves the clients of this machine: commands, Faces and the Python API.

    The address and a new token are written to the `endpoint` file, which only the owner can read. A
    client that does not begin with that token is dropped.
    """

    def __init__(self, device: Device, dispatch: Dispatch) -> None:
        self._device = device
        self._dispatch = dispatch
        self._token = secrets.token_hex(32)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled, and then delete the socket and the `endpoint` file."""
        with self._listening() as listener:
            async with trio.open_nursery() as clients:
                task_status.started()
                await accept_forever(listener, clients, self._serve)

    @contextmanager
    def _listening(self) -> Iterator[socket.socket]:
        endpoint = self._device.home.endpoint
        with ExitStack() as tidy:
            if os.name == "posix":
                path = self._device.home.path("socket")
                if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
                    folder = tempfile.mkdtemp(prefix="meshd-", dir="/tmp")
                    tidy.callback(shutil.rmtree, folder, ignore_errors=True)
                    path = os.path.join(folder, "socket")
                _remove(path)
                tidy.callback(_remove, path)
                listener = socket.create_server(path, family=host.LOCAL_FAMILY, backlog=1024)
                os.chmod(path, 0o600)
            else:
                listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
            tidy.enter_context(listener)
            tidy.callback(_remove, endpoint)
            where = {"address": listener.getsockname(), "token": self._token}
            with open(endpoint, "wb", opener=private) as file:
                file.write(pack({**where, "version": MAJOR_VERSION}))
            yield listener

    async def _serve(self, wire: SocketWire, _address: Any) -> None:
        try:
            with trio.fail_after(self._device.limits.handshake_seconds):
                login = decode(await wire.receive_greeting(), Login)
            token = login.token.encode(errors="surrogateescape")
            if hmac.compare_digest(token, self._token.encode()):
                caller = Caller(self._device.id, True, login.origin, login.scope)
                await Connection(wire, caller, self._dispatch, self._device.message_limit).run()
        except (*BROKEN, MeshError, trio.TooSlowError):
            pass
        finally:
            wire.close()


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
