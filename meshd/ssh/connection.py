"""One SSH connection to one peer. It needs no login: the Hand judges each call that it leads to."""

import asyncio
import socket
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, BinaryIO, Final

import asyncssh

from meshd.ssh.ports import Ports
from meshd.ssh.session import Session
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.session import Pin
from meshd_protocol.errors import MeshError
from meshd_protocol.ports import endpoint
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
        with suppress(OSError, ValueError):  # In a thread, since nobody may be reading.
            await asyncio.to_thread(stderr.write, f"meshd: {printable(text)}\r\n".encode())

    try:
        (peer,) = (await mesh.request("targets", {"peer": peer}))["peers"]
    except MeshError as error:
        return await tell(str(error))
    except ValueError:
        return await tell("ssh reaches one device. For several, use `meshd run`.")
    mesh.act(Pin, mesh.session, peer)
    async with asyncio.TaskGroup() as tasks:
        ports = Ports(mesh, peer, tell)
        # ssh may leave before its login. Whoever reads its stderr must not wait for the hang-ups.
        with stderr, closing(ports), suppress(asyncssh.Error, OSError):
            connection = await asyncssh.run_server(
                ssh,
                server_factory=lambda: _Channels(lambda: Session(mesh, peer, tasks), ports),
                server_host_keys=[host_key],
                **_OPTIONS,
            )
            await connection.wait_closed()


class _Channels(asyncssh.SSHServer):
    """Answers ssh's requests for channels."""

    def __init__(self, new_session: Callable[[], Session], ports: Ports) -> None:
        self._new_session = new_session
        self._ports = ports

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not isinstance(exc, asyncssh.Error | OSError):  # A bug, which asyncssh hides.
            traceback.print_exception(exc)

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> Session:
        return self._new_session()

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        return self._ports.connect(endpoint(dest_host, dest_port))

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._ports.connect(dest_path)

    def server_requested(self, listen_host: str, listen_port: int) -> Any:
        open_channel = partial(self._connection.open_connection, listen_host)
        return self._ports.listen(endpoint(listen_host or "*", listen_port), open_channel)

    def unix_server_requested(self, listen_path: str) -> Any:
        connection = self._connection
        return self._ports.listen(
            listen_path, lambda _: connection.open_unix_connection(listen_path)
        )
