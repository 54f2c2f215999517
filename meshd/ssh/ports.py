"""ssh's -L, -D and -R as forwards. The daemons carry their connections, and give plain sockets."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from tempfile import TemporaryDirectory
from typing import Final, Literal

import asyncssh

from meshd_nodes.client.asynchronous import AsyncForward, AsyncMesh
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.ports import PortMap

_CHUNK: Final = 256 * 1024

Reader = asyncio.StreamReader | asyncssh.SSHReader[bytes]
Writer = asyncio.StreamWriter | asyncssh.SSHWriter[bytes]
# Opens a channel to ssh for a connection that has come to the port with this number.
OpenChannel = Callable[[int], Awaitable[tuple[Reader, Writer]]]


class Ports:
    """The forwards of one SSH connection. They end with `close`."""

    def __init__(self, mesh: AsyncMesh, peer: str, tell: Callable[[str], Awaitable[None]]) -> None:
        """`tell` gets what SSH has no message for, such as why a port cannot listen."""
        self._mesh = mesh
        self._peer = peer
        self._tell = tell
        self._outward: AsyncForward | None = None  # One run serves all of -L and -D.
        self._starting = asyncio.Lock()
        self._watchers: set[asyncio.Task[None]] = set()

    async def connect(self, target: str) -> asyncssh.SSHForwarder:
        """The session of a channel that leads to the endpoint `target`, as the peer sees it."""
        try:
            async with self._starting:
                if not self._outward or self._outward.exchange.finished:
                    self._outward = await self._mesh.forward(self._peer)
                    self._watch(self._outward, ExitStack())
            connected = await self._outward.connect(target)
        except MeshError as error:
            code = asyncssh.OPEN_CONNECT_FAILED
            if error.code == Code.DENIED:
                code = asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED
            raise asyncssh.ChannelOpenError(code, str(error).replace("\n", " ")) from None
        loop = asyncio.get_running_loop()
        _, ours = await loop.create_connection(asyncssh.SSHForwarder, sock=connected)
        return asyncssh.SSHForwarder(ours)

    async def listen(self, at: str, open_channel: OpenChannel) -> "Listener | Literal[False]":
        """Have the peer listen at an endpoint. False if it does not."""
        if sys.platform == "win32":
            raise NotImplementedError

        async def accept(reader: Reader, writer: Writer) -> None:
            with closing(writer), suppress(asyncssh.Error, OSError):
                await _join(reader, writer, *await open_channel(await port))

        port = asyncio.Future[int]()
        with ExitStack() as held:
            held.callback(port.cancel)
            # Not in the state folder, whose path can be too long for a socket.
            folder = held.enter_context(TemporaryDirectory(prefix="meshd-", dir="/tmp"))
            path = os.path.join(folder, "socket")
            held.callback((await asyncio.start_unix_server(accept, path, backlog=1024)).close)
            try:
                forward = await self._mesh.forward(self._peer, PortMap(at, path), reverse=True)
            except MeshError as error:
                await self._tell(str(error))
                return False
            port.set_result(forward.ports[0].port)
            return Listener(port.result(), self._watch(forward, held.pop_all()))

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()

    def _watch(self, forward: AsyncForward, held: ExitStack) -> asyncio.Task[None]:
        """Keep a forward going in a task, whose end releases it and `held`."""

        async def watch() -> None:
            try:
                await forward.wait()
            except MeshError as error:
                await self._tell(str(error))

        task = asyncio.create_task(watch())
        self._watchers.add(task)
        held.callback(self._watchers.remove, task)
        held.callback(forward.close)
        task.add_done_callback(lambda _: held.close())
        return task


class Listener(asyncssh.SSHListener):
    """A port that listens on the peer, for as long as `watcher` runs."""

    def __init__(self, port: int, watcher: asyncio.Task[None]) -> None:
        super().__init__()
        self._port = port
        self._watcher = watcher

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._watcher.cancel()


async def _join(reader: Reader, writer: Writer, from_ssh: Reader, to_ssh: Writer) -> None:
    """Copy both ways until both have ended, or one has failed."""
    with closing(to_ssh):
        try:
            async with asyncio.TaskGroup() as copies:
                copies.create_task(_copy(reader, to_ssh))
                copies.create_task(_copy(from_ssh, writer))
        except* (asyncssh.Error, OSError):
            pass


async def _copy(source: Reader, destination: Writer) -> None:
    while data := await source.read(_CHUNK):
        destination.write(data)
        await destination.drain()
    destination.write_eof()
