"""The anyio driver, for trio and asyncio. Whichever task waits reads the socket for all."""

import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, Final, Self, TypeVar, Unpack

import anyio

from meshd_nodes.client import requests
from meshd_nodes.client.asking import Asking
from meshd_nodes.client.attachments import Path
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.conversation import RetriedRequest, Subscription
from meshd_nodes.client.forward import Forwarding, Port
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.requests import Command, CopyFlags, CopyPath
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.session import Exchange, Session
from meshd_nodes.client.typed import Reply, Request, TypedMethod
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")
_READ_SIZE: Final = 512 * 1024


class AsyncMesh:
    """A connection to this device's daemon, as `meshd.connect_async()` returns it.

    Its methods are those of `Mesh`, with `await`. Tasks of one event loop may share it.
    """

    def __init__(
        self,
        connected: socket.socket,
        connect: Callable[[], socket.socket] | None = None,
        home: Home | None = None,
    ) -> None:
        """`connect` gives another such socket, which only `copy` and `forward` need."""
        self._home = home
        connected.setblocking(False)
        self.session = Session()
        self._socket = connected
        self._connect = connect
        self._buffer = memoryview(bytearray(_READ_SIZE))
        self._unsent = memoryview(b"")
        self._sending = anyio.Lock(fast_acquire=True)
        self._reading = False
        self._waiting: dict[anyio.Event, Callable[[], object]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            anyio.notify_closing(self._socket)
            self._socket.close()

    async def run(
        self,
        peer: str,
        command: Command,
        *,
        shell: bool = False,
        input: bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        id: str | None = None,
        detach: bool = False,
    ) -> Done:
        """Run a program and wait for it. Cancelling the task cancels the run."""
        args = requests.run_arguments(command, shell=shell, cwd=cwd, env=env, timeout=timeout)
        return await self.start(peer, "run", args, id=id, detach=detach, input=input).wait(
            owns=True
        )

    async def call(
        self,
        peer: str,
        tool: str,
        args: Mapping[str, Any] | None = None,
        /,
        *,
        id: str | None = None,
        **more_args: Any,
    ) -> Done:
        """Call any tool and wait for it. Cancelling the task cancels the run."""
        return await self.start(peer, tool, {**(args or {}), **more_args}, id=id).wait(owns=True)

    async def copy(
        self,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        **options: Unpack[CopyFlags],
    ) -> Done:
        """Copy as `meshd cp` does. Files block, so it has a thread and a connection of its own."""
        async with self._apart() as (mesh, thread):
            copying = thread.submit(mesh.copy, sources, destination, **options)
            return await anyio.to_thread.run_sync(copying.result, abandon_on_cancel=True)

    async def watch(
        self,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        **options: Unpack[CopyFlags],
    ) -> AsyncGenerator[Done, None]:
        """Copy as `meshd cp --watch` does. To end it, use `contextlib.aclosing`."""
        from meshd_nodes.client.sync import Sync

        async with self._apart() as (mesh, thread):
            sync = Sync(mesh, sources, destination, watch=True, **options)
            outcomes = sync.outcomes()
            try:
                while done := await anyio.to_thread.run_sync(
                    thread.submit(lambda: next(outcomes, None)).result, abandon_on_cancel=True
                ):
                    yield done
            finally:
                sync.interrupt()
                thread.submit(outcomes.close)

    @asynccontextmanager
    async def _apart(self) -> AsyncIterator[tuple[Mesh, ThreadPoolExecutor]]:
        """A blocking connection and a thread for it. No file changes after the block has ended."""
        assert self._connect
        connected = await anyio.to_thread.run_sync(self._connect)
        with Mesh(connected, self._home) as mesh, ThreadPoolExecutor(1) as thread:
            try:
                yield mesh, thread
            finally:
                with suppress(OSError):  # A run that loses its writer is cancelled.
                    connected.shutdown(socket.SHUT_RDWR)
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(thread.shutdown)

    async def forward(
        self, peer: str, *ports: Port, reverse: bool = False, inside: str = ""
    ) -> "AsyncForward":
        """Forward ports, and return once they work. With none, it is for `AsyncForward.connect`."""
        assert self._connect
        exchange = self.act(Forwarding, self.session, peer, ports, reverse=reverse, inside=inside)
        try:
            await self.until(lambda: exchange.was_ready or exchange.finished)
        finally:
            if not exchange.was_ready:
                self.act(exchange.abandon)
        exchange.result()
        return AsyncForward(self, exchange, self._connect)

    def start(self, peer: str, tool: str, args: dict[str, Any], **options: Any) -> "AsyncRun":
        """Start a call, to stream its input and output. Options: see `requests.start`."""
        return AsyncRun(self, self.act(requests.start, self.session, peer, tool, args, **options))

    async def follow(self, id: str, peer: str = "", **watch: Any) -> "AsyncRun":
        """Follow a run that this device asked for earlier, from the start of its output."""
        peer = peer or requests.only_peer(await self.request("call.list", {"id": id}))
        return AsyncRun(self, self.act(requests.follow, self.session, peer, id, **watch))

    async def wait(self, id: str, peer: str = "") -> Done:
        """Wait for a run that this device asked for earlier. Cancelling leaves it going."""
        return await (await self.follow(id, peer)).wait()

    async def ask(
        self, text: str, *, attach: Path | Iterable[Path] = (), mind: str = "", **options: Any
    ) -> dict[str, Any]:
        """Give a Mind input and files, and return the `ended` event of its turn.

        `options` are fields of `Send`, such as `conversation` and `id`. The turn goes on if this
        is cancelled.
        """
        asking, session = (
            await anyio.to_thread.run_sync(Asking, text, attach, options),
            self.session,
        )
        sending = self.act(RetriedRequest, session, asking.method, asking.body, mind)
        saved = await self.result(sending)
        events = self.act(Subscription, session, saved["conversation"], mind, after=saved["seq"])
        try:
            while True:
                await self.until(events.has_news)
                if asking.is_answered_by(event := self.act(events.take) or events.result()):
                    return dict(event)
        finally:
            self.act(events.abandon)

    async def peers(self) -> list[dict[str, Any]]:
        return list((await self.request("peers"))["peers"])

    async def send(
        self, method: TypedMethod[Request, Reply], request: Request, device: str = ""
    ) -> Reply:
        """Send a request to this daemon, or through it to `device`. Raises `MeshError`."""
        return method.load_reply(
            await self.request(method.name, method.dump_request(request), device)
        )

    async def send_until_answered(
        self,
        method: TypedMethod[Request, Reply],
        request: Request,
        mind: str = "",
        *,
        reached: bool = False,
    ) -> Reply:
        """`send`, again after each dropped link. For requests that are safe to repeat.

        With `reached`, it also waits for a Mind that is out of reach from the start.
        """
        body = method.dump_request(request)
        exchange = self.act(RetriedRequest, self.session, method.name, body, mind, reached=reached)
        try:
            return method.load_reply(await self.result(exchange))
        finally:
            self.act(exchange.abandon)

    async def request(self, method: str, body: object = None, device: str = "") -> Any:
        """`send` in plain values. Cancelling the task aborts the request."""
        exchange = self.open(method, body, device)
        try:
            return await self.result(exchange)
        finally:
            self.act(exchange.abandon)

    def open(self, method: str, body: object = None, device: str = "") -> Exchange:
        """Send a request in plain values, without waiting for its reply."""
        return self.act(requests.request, self.session, method, body, device)

    async def result(self, exchange: Exchange) -> Any:
        """Wait for an exchange's reply. Raises its error if it fails."""
        await self.until(lambda: exchange.finished)
        return exchange.result()

    def act(self, change: Callable[..., T], *args: Any, **options: Any) -> T:
        """Change the session, and send as much as the socket takes now. `until` sends the rest."""
        outcome = change(*args, **options)
        self._send_some()
        return outcome

    async def until(self, ready: Callable[[], object]) -> None:
        """Send what is queued, and read from the daemon until `ready()` is true."""
        try:
            while True:
                is_ready = ready()
                if not self._send_some():
                    await self._send_rest()
                elif is_ready:
                    return
                elif self._reading:
                    await self._wait_for_reader(ready)
                else:
                    await self._read()
        finally:
            if self._waiting and not self._reading:
                next(iter(self._waiting)).set()  # Someone else must take over the reading.

    async def _wait_for_reader(self, ready: Callable[[], object]) -> None:
        woken = anyio.Event()
        self._waiting[woken] = ready
        try:
            await woken.wait()
        finally:
            del self._waiting[woken]

    async def _read(self) -> None:
        self._reading = True
        try:
            if self._socket.fileno() >= 0:
                await anyio.wait_readable(self._socket)
            data = bytes(self._buffer[: self._socket.recv_into(self._buffer)])
        except BlockingIOError:
            return
        except (OSError, anyio.ClosedResourceError):
            data = b""
        finally:
            self._reading = False
        self.session.receive(data)
        for woken, ready in self._waiting.items():
            if ready():
                woken.set()

    def _send_some(self) -> bool:
        """Send what the socket takes without waiting. True when nothing is left."""
        while self._unsent or self.session.outgoing.size:
            self._unsent = self._unsent or memoryview(self.session.outgoing.take())
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
            except BlockingIOError:
                return False
            except OSError:  # The next read reports it.
                self._unsent = memoryview(b"")
        return True

    async def _send_rest(self) -> None:
        async with self._sending:
            while not self._send_some():
                with suppress(anyio.ClosedResourceError):  # The next read reports it.
                    await anyio.wait_writable(self._socket)


class AsyncForward:
    """Ports that are forwarded until `close`, the end of a block, or that of the `AsyncMesh`."""

    def __init__(
        self, mesh: AsyncMesh, exchange: Forwarding, connect: Callable[[], socket.socket]
    ) -> None:
        self._mesh = mesh
        self._connect = connect
        self.exchange = exchange
        self.ports = exchange.ports

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._mesh.act(self.exchange.abandon)

    async def wait(self) -> None:
        """Wait until it is ended from outside, and raise why."""
        await self._mesh.result(self.exchange)

    async def connect(self, target: str) -> socket.socket:
        """A non-blocking socket that leads to `target`, for a forward that names no ports.

        The target is HOST:PORT or a socket's path. Raises why the Hand did not connect.
        """
        if self.exchange.finished:
            raise self.exchange.error or MeshError(Code.CANCELLED, "That forward has ended.")
        if self.ports:
            raise MeshError(Code.USAGE, "This forward has ports of its own. Connect to those.")
        session = Session()
        body = {"key": self.exchange.key, "target": target}
        exchange = requests.request(session, "forward.splice", body)
        with ExitStack() as on_failure:
            connected = on_failure.enter_context(self._connect())
            connected.sendall(session.outgoing.take())
            connected.setblocking(False)
            while not exchange.finished:  # By the byte: what follows the reply is the target's.
                try:
                    session.receive(connected.recv(1))
                except BlockingIOError:
                    await anyio.wait_readable(connected)
                except OSError:
                    session.receive(b"")
            exchange.result()
            on_failure.pop_all()
        return connected


class AsyncRun:
    """A call in progress. `async for` gives its `Output` and `Progress` until it ends."""

    def __init__(self, mesh: AsyncMesh, exchange: FollowedRun) -> None:
        self._mesh = mesh
        self.exchange = exchange
        self.id = exchange.id
        self.peer = exchange.peer

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output | Progress:
        await self._mesh.until(self.exchange.has_news)
        if (event := self.exchange.take()) is None:
            raise StopAsyncIteration
        return event

    async def wait(self, *, owns: bool = False) -> Done:
        """Wait for its outcome, which has the output that was not yet read.

        Cancelling the task cancels the run if this caller `owns` it, and else leaves it going.
        """
        try:
            return requests.gather(self.exchange, [event async for event in self])
        finally:
            if owns:
                self.drop()
            else:
                self.abandon()

    def drop(self) -> None:
        """Stop following it, and cancel it if it has not ended."""
        if not self.exchange.finished:
            self._mesh.act(requests.cancel, self.exchange)
        self.abandon()

    def abandon(self) -> None:
        """Stop following it. The run goes on."""
        self._mesh.act(self.exchange.abandon)

    async def write(self, data: bytes) -> None:
        """Add to its input, waiting while the Hand is behind. After its end, this does nothing."""
        await self._mesh.until(self.exchange.wants_input)
        self._mesh.act(self.exchange.write, data)

    def close_stdin(self) -> None:
        self._mesh.act(self.exchange.end_input)

    async def cancel(self, signal: str = "TERM") -> Done:
        """Ask for it to stop, and return once that is stored. `wait` tells when it has stopped."""
        status = await self._mesh.result(self._mesh.act(requests.cancel, self.exchange, signal))
        return Done(self.id, self.peer, status)
