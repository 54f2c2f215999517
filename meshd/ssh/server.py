"""The process that speaks SSH for each `proxy`. Its stdin is the socket on which they reach it.

The first proxy starts it. It ends with the daemon, or when it has been idle for a while.
"""

import asyncio
import gc
import os
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Final

import anyio
import asyncssh

from meshd.ssh.connection import serve_connection
from meshd.ssh.files import HOST_KEY_ALIAS, SshFiles
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.home import Home, replace_file
from meshd_nodes.platforms import host
from meshd_protocol.errors import MeshError

assert sys.platform != "win32"

_IDLE_SECONDS: Final = 600.0
_LAST_WORDS_SECONDS: Final = 0.5  # For sessions to say that the daemon has stopped.


class Server:
    """Serves each proxy in a task of its own, whose failure ends only that connection."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._host_key = _host_key(SshFiles(home))
        self._connections: set[asyncio.Task[None]] = set()

    async def run(self, listener: socket.socket, daemon: socket.socket) -> None:
        """Serve until it is idle, or until `daemon` closes. Nothing else comes on that socket."""
        accepting = asyncio.create_task(self._accept(listener))
        stopped = asyncio.ensure_future(anyio.wait_readable(daemon))
        await asyncio.wait([accepting, stopped], return_when=asyncio.FIRST_COMPLETED)
        accepting.cancel()
        await asyncio.wait([accepting])
        if self._connections:
            await asyncio.wait(self._connections, timeout=_LAST_WORDS_SECONDS)

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        with listener:
            while True:
                with anyio.move_on_after(_IDLE_SECONDS) as waiting:
                    await anyio.wait_readable(listener)
                    try:
                        task = asyncio.create_task(self._serve(listener.accept()[0]))
                    except OSError:  # Such as no descriptor to spare. The others must go on.
                        await asyncio.sleep(0.1)
                    else:
                        self._connections.add(task)
                        task.add_done_callback(self._connections.discard)
                if waiting.cancelled_caught and not self._connections:
                    return

    async def _serve(self, proxy: socket.socket) -> None:
        with proxy, ExitStack() as opened, suppress(ConnectionError):
            await anyio.wait_readable(proxy)
            name, handed, _, _ = socket.recv_fds(proxy, 512, 2)
            files = [opened.enter_context(open(each, "wb", buffering=0)) for each in handed]
            if len(files) == 2:
                proxy.send(b"\n")
                login = socket.socket(fileno=os.dup(handed[0]))
                # Our own login only joins a forward, which takes a key that `login` has made.
                async with AsyncMesh(login, lambda: open_socket(self._home)) as mesh:
                    peer = os.fsdecode(name.removesuffix(b"\n"))
                    await serve_connection(proxy, mesh, peer, self._host_key, files[1])


def _host_key(files: SshFiles) -> asyncssh.SSHKey:
    """The key that ssh is shown, made at the first use. ssh reads `known_hosts` only after this."""
    try:
        key = asyncssh.read_private_key(files.host_key)
    except (FileNotFoundError, asyncssh.KeyImportError):
        key = asyncssh.generate_private_key("ssh-ed25519")
        replace_file(files.host_key, key.export_private_key())
    replace_file(files.known_hosts, f"{HOST_KEY_ALIAS} ".encode() + key.export_public_key())
    return key


def main(folder: str) -> None:
    home = Home(folder)
    host.prepare_daemon()
    server = Server(home)
    gc.freeze()
    with suppress(MeshError):  # The daemon has just stopped.
        asyncio.run(server.run(socket.socket(fileno=0), open_socket(home)))


if __name__ == "__main__":
    main(*sys.argv[1:])
