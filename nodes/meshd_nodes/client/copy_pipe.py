"""A run on a Hand, as a blocking pipe for a copy."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, Protocol, TypeVar

from meshd_nodes.client import requests
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.session import Exchange, Session
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")
OnState = Callable[[FollowedRun, Progress], None]
OnData = Callable[[bytes], object]

_READ_AHEAD: Final = 64  # Chunks taken from a run while we wait to write to it.


class BlockingDriver(Protocol):
    """What a copy needs of `Mesh`, which in turn offers copies."""

    session: Session
    home: Home | None

    def call(self, peer: str, tool: str, /, **args: Any) -> Done: ...

    def request(self, method: str, body: object = None) -> Any: ...

    def act(self, change: Callable[..., T], *args: Any, **options: Any) -> T: ...

    def until(self, ready: Callable[[], T]) -> T: ...

    def result(self, exchange: Exchange) -> Any: ...


class RunPipe:
    """A run on a Hand, as the pipe to the other end of a copy."""

    def __init__(
        self,
        mesh: BlockingDriver,
        run: FollowedRun,
        on_state: OnState,
        on_output: OnData,
        on_input: OnData,
    ) -> None:
        self._mesh = mesh
        self._run = run
        self._on_state = on_state
        self._on_output = on_output
        self._on_input = on_input
        self._unread: deque[bytes] = deque()

    def has_news(self) -> bool:
        return bool(self._unread) or self._mesh.act(self._run.has_news)

    def take(self) -> list[bytes] | None:
        """The output that has come, maybe none, or None at its end. It must have news."""
        if not self._unread and not self._take_event():
            return None
        return [self._unread.popleft()] if self._unread else []

    def read(self) -> list[bytes]:
        """Wait for output. Empty at its end, and raises if the run failed."""
        while True:
            if not self._unread:
                self._mesh.until(self._run.has_news)
            if (chunks := self.take()) is None:
                self.result()
                return []
            if chunks:
                return chunks

    def write(self, chunks: list[bytes]) -> None:
        run = self._run

        def can_listen() -> bool:  # It may have to say that it waits, or is out of reach.
            return len(self._unread) < _READ_AHEAD and run.has_news()

        for chunk in chunks:
            while not run.wants_input():
                self._mesh.until(lambda: run.wants_input() or can_listen())
                if run.events and len(self._unread) < _READ_AHEAD:
                    self._take_event()
            self.check()
            self._mesh.act(run.write, chunk)
            self._on_input(chunk)

    def check(self) -> None:
        """Raise if the run has failed."""
        if self._run.finished:
            self.result()

    def finish(self) -> None:
        """Wait for the run to end, and raise if it failed."""
        while self.read():
            pass

    def result_despite(self, error: MeshError) -> Any:
        """The result, if the run succeeds although its other end has had `error`. Else raise it."""
        with suppress(MeshError):
            if error.code == Code.INTERRUPTED and not self._run.finished:
                self._mesh.result(self._mesh.act(requests.cancel, self._run))
                self.finish()
            if self._run.finished:
                return self.result()
        raise error

    def result(self) -> Any:
        done = self._run.done()
        if done.error and done.error.code == Code.LOST:
            raise MeshError(Code.LOST, f"{done.error} Repeat the copy to resume it.")
        if done.error:
            raise done.error
        return done.result

    def _take_event(self) -> bool:
        event = self._mesh.act(self._run.take)
        if isinstance(event, Progress):
            self._on_state(self._run, event)
        elif isinstance(event, Output) and event.data:
            if self._run.missed:
                self.check()
                raise MeshError(Code.GAP, "Another reader took a part of the copy. Repeat it.")
            self._on_output(event.data)
            self._unread.append(event.data)
        return event is not None


class Runs:
    """Starts the runs of one copy or watch. Another thread may `cancel` them."""

    def __init__(self, mesh: BlockingDriver, new_options: list[str]) -> None:
        """`new_options` are those in use that release 0.1.0 does not know."""
        self.on_state: OnState = lambda run, progress: None
        self.last: FollowedRun | None = None
        self._mesh = mesh
        self._new_options = new_options
        self._open: set[FollowedRun] = set()
        self._is_cancelled = False

    @contextmanager
    def pipe(
        self,
        peer: str,
        tool: str,
        args: dict[str, Any],
        on_output: OnData = len,
        on_input: OnData = len,
    ) -> Iterator[RunPipe]:
        """Start a run, with those `args` that are set. It is cancelled if the block fails."""
        mesh = self._mesh
        run = mesh.act(self._start, peer, tool, {key: each for key, each in args.items() if each})
        try:
            yield (pipe := RunPipe(mesh, run, self.on_state, on_output, on_input))
            try:
                pipe.finish()
            except MeshError as error:
                if error.code != Code.INTERRUPTED:  # All has arrived, so nothing is to be repeated.
                    raise
        except BaseException as error:
            self._stop(run)
            if isinstance(error, MeshError) and self._is_too_old(run):
                raise MeshError(
                    Code.VERSION,
                    f"{peer} runs an older meshd, which has no {' or '.join(self._new_options)}. "
                    "Upgrade it there.",
                ) from None
            raise
        finally:
            mesh.act(self._open.discard, run)

    def cancel(self) -> None:
        """Stop the runs, and make whoever uses them fail. No more will start."""
        self._is_cancelled = True
        for run in self._mesh.act(self._open.copy):
            self._stop(run)

    def _start(self, peer: str, tool: str, args: dict[str, Any]) -> FollowedRun:
        if self._is_cancelled:
            raise _cancelled()
        self.last = requests.start(self._mesh.session, peer, tool, args, feeds=True)
        self._open.add(self.last)
        return self.last

    def _stop(self, run: FollowedRun) -> None:
        def give_up() -> Exchange:
            request = requests.cancel(run)
            run.abandon()
            run.fail(_cancelled())
            return request

        if not run.finished:
            with suppress(MeshError):
                self._mesh.result(self._mesh.act(give_up))

    def _is_too_old(self, run: FollowedRun) -> bool:
        error = run.error or run.done().error
        if not (error and self._new_options):
            return False
        return error.code == Code.UNKNOWN_TOOL or "Wrong arguments for copy_" in error.message


def _cancelled() -> MeshError:
    return MeshError(Code.CANCELLED, "The copy was stopped.")
