"""One SSH connection to one peer. It needs no login: the Hand judges each call that it leads to."""

import asyncio
import socket
import traceback
from contextlib import suppress
from typing import Any, BinaryIO, Final

import asyncssh

from meshd.ssh.session import Session
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol.errors import MeshError
from meshd_protocol.text import printable

_OPTIONS: Final[dict[str, Any]] = {
    # Only to a server of this name does ssh say that its output has closed, as after `| head`.
    "server_version": "OpenSSH_compatible_meshd",
    "compression_algs": None,
    "encoding": None,
    "line_editor": False,
    "accept_env": ["*"],
    "agent_forwarding": False,  # asyncssh would offer the agent on this device.
    "gss_host": None,
    "login_timeout": 0,
    "max_pktsize": 128 * 1024,
    "max_sessions": None,
}


async def serve_connection(
    ssh: socket.socket, mesh: AsyncMesh, peer: str, host_key: asyncssh.SSHKey, stderr: BinaryIO
) -> None:
    """Speak SSH until it closes, and until what it has started is hung up."""

    async def tell(text: str) -> None:
        with suppress(OSError):  # In a thread, since nobody may be reading.
            await asyncio.to_thread(stderr.write, f"meshd: {printable(text)}\r\n".encode())

    try:
        (peer,) = (await mesh.request("targets", {"peer": peer}))["peers"]
    except MeshError as error:
        return await tell(str(error))
    except ValueError:
        return await tell("ssh reaches one device. For several, use `meshd run`.")
    async with asyncio.TaskGroup() as tasks:
        with suppress(asyncssh.Error, OSError):  # ssh has left before its login.
            connection = await asyncssh.run_server(
                ssh,
                server_factory=lambda: _Channels(mesh, peer, tasks),
                server_host_keys=[host_key],
                **_OPTIONS,
            )
            await connection.wait_closed()


class _Channels(asyncssh.SSHServer):
    """Answers ssh's requests for channels."""

    def __init__(self, mesh: AsyncMesh, peer: str, tasks: asyncio.TaskGroup) -> None:
        self._mesh = mesh
        self._peer = peer
        self._tasks = tasks

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not isinstance(exc, asyncssh.Error | OSError):  # A bug, which asyncssh hides.
            traceback.print_exception(exc)

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> Session:
        return Session(self._mesh, self._peer, self._tasks)
