"""The blocking driver. Threads may share it: whichever one waits reads the socket for all."""

import socket
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar, Unpack

from meshd_nodes.client import requests
from meshd_nodes.client.conversation import RetriedRequest, Subscription
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.requests import Command, CopyFlags, CopyPath
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.session import Exchange, Session
from meshd_nodes.client.typed import Reply, Request, TypedMethod
from meshd_nodes.home import Home
from meshd_nodes.platforms import host
from meshd_protocol.wire.frames import FrameQueue

if TYPE_CHECKING:
    from meshd_nodes.client.attachments import Path
    from meshd_nodes.client.forward import Forwarding, Port

T = TypeVar("T")
E = TypeVar("E", bound=Exchange)
_READ_SIZE: Final = 1024 * 1024


class Mesh:
    """A connection to this device's daemon, as `meshd.connect()` returns it.

    A call's failure on its Hand is an outcome, in `Done`. `MeshError` is raised when there is no
    outcome to give. Closing it leaves runs going, but for those that still wait for its input.
    """

    def __init__(self, connected: socket.socket, home: Home | None = None) -> None:
        """In `home`, the daemon's, copies remember what they have read."""
        self.home = home
        self._socket = connected
        self.session = Session()
        self._buffer = memoryview(bytearray(_READ_SIZE))
        self._lock = threading.RLock()
        self._read_done = threading.Condition(self._lock)
        self._reading = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is reading.
        self._socket.close()

    def run(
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
        """Run a program and wait for it. An interrupt cancels it."""
        args = requests.run_arguments(command, shell=shell, cwd=cwd, env=env, timeout=timeout)
        return self.start(peer, "run", args, id=id, detach=detach, input=input).wait(owns=True)

    def call(
        self,
        peer: str,
        tool: str,
        args: Mapping[str, Any] | None = None,
        /,
        *,
        id: str | None = None,
        **more_args: Any,
    ) -> Done:
        """Call any tool and wait for it."""
        return self.start(peer, tool, {**(args or {}), **more_args}, id=id).wait(owns=True)

    def copy(
        self,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        **options: Unpack[CopyFlags],
    ) -> Done:
        """Copy as `meshd cp` does. A text can be PEER:PATH, and a `Path` is always local.

        For a TARGET of several devices, the result has their totals, and each one's `Done` by its
        name in `"each"`.
        """
        from meshd_nodes.client.sync import Sync  # Most commands need none of the file code.

        return Sync(self, sources, destination, **options).total()

    def watch(
        self,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        **options: Unpack[CopyFlags],
    ) -> Generator[Done, None, None]:
        """Copy as `meshd cp --watch` does, and yield each copy's outcome, until it is closed."""
        from meshd_nodes.client.sync import Sync

        return Sync(self, sources, destination, watch=True, **options).outcomes()

    def forward(
        self, peer: str, *ports: "Port", reverse: bool = False, inside: str = ""
    ) -> "BlockingForward":
        """Forward ports, written as for `meshd forward`, and return once they work."""
        from meshd_nodes.client.forward import Forwarding

        exchange = self.act(Forwarding, self.session, peer, ports, reverse=reverse, inside=inside)
        try:
            self.until(lambda: exchange.was_ready or exchange.finished)
        finally:
            if not exchange.was_ready:
                self.act(exchange.abandon)
        exchange.result()
        return BlockingForward(self, exchange)

    def start(self, peer: str, tool: str, args: dict[str, Any], **options: Any) -> "BlockingRun":
        """Start a call, to stream its input and output. Options: see `requests.start`."""
        return BlockingRun(
            self, self.act(requests.start, self.session, peer, tool, args, **options)
        )

    def follow(self, id: str, peer: str = "", **watch: Any) -> "BlockingRun":
        """Follow a run that this device asked for earlier, from the start of its output."""
        peer = peer or requests.only_peer(self.request("call.list", {"id": id}))
        return BlockingRun(self, self.act(requests.follow, self.session, peer, id, **watch))

    def wait(self, id: str, peer: str = "") -> Done:
        """Wait for a run that this device asked for earlier. An interrupt leaves it going."""
        return self.follow(id, peer).wait()

    def ask(
        self, text: str, *, attach: "Path | Iterable[Path]" = (), mind: str = "", **options: Any
    ) -> dict[str, Any]:
        """Give a Mind input and files, and return the `ended` event of its turn.

        `options` are fields of `Send`, such as `conversation` and `id`. The turn goes on if this
        is interrupted.
        """
        from meshd_nodes.client.asking import Asking

        asking, session = Asking(text, attach, options), self.session
        saved = self.result(self.act(RetriedRequest, session, asking.method, asking.body, mind))
        events = self.act(Subscription, session, saved["conversation"], mind, after=saved["seq"])
        try:
            while True:
                self.until(events.has_news)
                if asking.is_answered_by(event := self.act(events.take) or events.result()):
                    return dict(event)
        finally:
            self.act(events.abandon)

    def peers(self) -> list[dict[str, Any]]:
        """The paired and nearby devices."""
        return list(self.request("peers")["peers"])

    def send(
        self, method: TypedMethod[Request, Reply], request: Request, device: str = ""
    ) -> Reply:
        """Send a request to this daemon, or through it to `device`. Raises `MeshError`."""
        return method.load_reply(self.request(method.name, method.dump_request(request), device))

    def send_until_answered(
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
            return method.load_reply(self.result(exchange))
        finally:
            self.act(exchange.abandon)

    def request(self, method: str, body: object = None, device: str = "") -> Any:
        """`send` in plain values, for the short commands that do not load the records."""
        return self.result(self.open(method, body, device))

    def open(self, method: str, body: object = None, device: str = "") -> Exchange:
        """Send a request in plain values, without waiting for its reply."""
        return self.act(requests.request, self.session, method, body, device)

    def result(self, exchange: Exchange) -> Any:
        """Wait for an exchange's reply. Raises its error if it fails."""
        self.until(lambda: exchange.finished)
        return exchange.result()

    def events(self, exchanges: Sequence[E]) -> Iterator[tuple[E, Any]]:
        """Events of several exchanges as they come, and None when one of them has ended."""
        open = list(exchanges)
        while open:
            for exchange in self.until(lambda: [each for each in open if each.has_news()]):
                with self._lock:
                    event = exchange.take()
                if event is None:
                    open.remove(exchange)
                yield exchange, event

    def act(self, change: Callable[..., T], *args: Any, **options: Any) -> T:
        """Call `change`, which uses the session, under its lock. Then send what it has queued."""
        with self._lock:
            outcome = change(*args, **options)
            self._send()
            return outcome

    def until(self, ready: Callable[[], T]) -> T:
        """Read from the daemon until `ready()` is true, and return that value."""
        with self._lock:
            while True:
                outcome = ready()
                self._send()
                if outcome:
                    return outcome
                if self._reading:
                    self._read_done.wait()
                else:
                    self._read()

    def _read(self) -> None:
        self._reading = True
        self._lock.release()
        try:
            host.wait_interruptibly(self._socket)
        except OSError:
            pass  # Reading meets it again.
        finally:
            self._lock.acquire()
            self._reading = False
            self._read_done.notify_all()
        try:
            self.session.receive(bytes(self._buffer[: self._socket.recv_into(self._buffer)]))
        except OSError:
            self.session.receive(b"")
        except BaseException:
            self._give_up()
            raise

    def _send(self) -> None:
        try:
            while self.session.outgoing.size:
                with suppress(OSError):  # The next read reports it.
                    self._socket.sendall(self.session.outgoing.take())
        except BaseException:
            self._give_up()
            raise

    def _give_up(self) -> None:
        """End the connection after an interrupt, which may have cut a frame in two."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self.session.outgoing = FrameQueue()
        self.session.receive(b"")


class BlockingForward:
    """Ports that are forwarded until `close`, the end of a `with` block, or that of the `Mesh`."""

    def __init__(self, mesh: Mesh, exchange: "Forwarding") -> None:
        self._mesh = mesh
        self.exchange = exchange
        self.ports = exchange.ports

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End it, and return once the Hand has been told, or will be when it is back."""
        self._mesh.act(self.exchange.abandon)
        self._mesh.until(lambda: not self.exchange.stop or self.exchange.stop.finished)

    def wait(self) -> None:
        """Wait until it is ended from outside, and raise why."""
        self._mesh.result(self.exchange)


class BlockingRun:
    """A call in progress. Iterating gives its `Output` and `Progress` until it ends."""

    def __init__(self, mesh: Mesh, exchange: FollowedRun) -> None:
        self._mesh = mesh
        self.exchange = exchange
        self.id = exchange.id
        self.peer = exchange.peer

    def __iter__(self) -> Iterator[Output | Progress]:
        return (event for _, event in self._mesh.events([self.exchange]) if event is not None)

    def wait(self, *, owns: bool = False) -> Done:
        """Wait for its outcome, which has the output that was not yet read.

        An interrupt cancels the run if this caller `owns` it, and else leaves it going.
        """
        try:
            return requests.gather(self.exchange, self)
        except KeyboardInterrupt:
            self._mesh.act(requests.cancel if owns else FollowedRun.abandon, self.exchange)
            raise

    def wants_input(self) -> bool:
        """Wait until it can take input. False when it has ended instead."""
        self._mesh.until(self.exchange.wants_input)
        return not self.exchange.finished

    def write(self, data: bytes) -> None:
        """Add to its input, waiting while the Hand is behind. After its end, this does nothing."""
        if self.wants_input():
            self._mesh.act(self.exchange.write, data)

    def close_stdin(self) -> None:
        self._mesh.act(self.exchange.end_input)

    def cancel(self, signal: str = "TERM") -> Done:
        """Ask for it to stop, and return once that is stored. `wait` tells when it has stopped."""
        status = self._mesh.result(self._mesh.act(requests.cancel, self.exchange, signal))
        return Done(self.id, self.peer, status)

    def signal(self, name: str) -> None:
        """Send its program a signal, such as "INT"."""
        self._mesh.act(requests.nudge, self.exchange, signal=name)

    def resize(self, rows: int, columns: int) -> None:
        """Change the size of its terminal."""
        self._mesh.act(requests.nudge, self.exchange, window={"rows": rows, "columns": columns})
