"""A copy of files to, from or between devices, as `meshd cp` and `Mesh.copy` make it.

This process is one end of the copy, or the pipe between two Hands. It blocks.
"""

import os
import posixpath
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final, NamedTuple, Protocol, TypeVar

from meshd_nodes.client import requests
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.requests import CopyPath
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.session import Exchange, Session
from meshd_nodes.files.destination import CopyOrder
from meshd_nodes.files.opening import unguarded
from meshd_nodes.files.receiving import receive
from meshd_nodes.files.sending import CopySource, send
from meshd_nodes.files.walking import explained
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import (
    CONTENTS,
    WANT,
    EntryDecoder,
    has_wildcard,
    is_match,
    malformed,
    name_of,
)

T = TypeVar("T")
OnState = Callable[[FollowedRun, Progress], None]
OnData = Callable[[bytes], object]

_COUNTS: Final = ("files", "bytes", "resumed", "unchanged", "folders", "links", "skipped_count")
# These lead to the file that a stream is redirected to, which a copy would replace.
_STREAM: Final = re.compile(r"/+(dev/std(in|out|err)|(dev|proc/[^/]+)/fd/\d+)")
_READ_AHEAD: Final = 64  # Chunks taken from a run while we wait to write to it.


class BlockingDriver(Protocol):
    """What a copy needs of `Mesh`, which in turn offers copies."""

    session: Session

    def call(self, peer: str, tool: str, /, **args: Any) -> Done: ...

    def act(self, change: Callable[..., T], *args: Any, **options: Any) -> T: ...

    def until(self, ready: Callable[[], T]) -> T: ...

    def result(self, exchange: Exchange) -> Any: ...


class Location(NamedTuple):
    """A source or a destination: a device, and a path on it."""

    peer: str  # Empty for a path of this process.
    path: str


def locate(place: CopyPath) -> Location:
    """Read PEER:PATH or a local path. As with scp, a colon after a slash is local: ./a:b."""
    if isinstance(place, str):
        peer, colon, path = place.partition(":")
        if peer and colon and "/" not in peer and not os.path.splitdrive(place)[0]:
            return Location(peer, path or ".")
    if not os.fspath(place) or "\0" in os.fspath(place):
        raise MeshError(Code.USAGE, "A path cannot be empty or hold a NUL. This folder is `.`.")
    if _STREAM.fullmatch(os.path.abspath(place)):
        raise MeshError(
            Code.USAGE,
            f"{place} is a stream, and a copy needs files. Use `meshd run PEER -- cat FILE` "
            "or `meshd run PEER --shell 'cat > FILE'`.",
        )
    return Location("", os.fspath(place).replace(os.sep, "/"))


class Copy:
    """One copy of some sources to a destination. Making it checks them, and `perform` does it.

    All local sources make one run. Each remote source makes one, or two between peers. Set
    `on_state` to hear when a run waits, and `on_bytes` for the bytes moved and wanted so far.
    """

    def __init__(
        self,
        mesh: BlockingDriver,
        sources: CopyPath | Sequence[CopyPath],
        destination: CopyPath,
        *,
        recursive: bool,
    ) -> None:
        self.on_state: OnState = lambda run, progress: None
        self.on_bytes: Callable[[int, int], None] = lambda moved, wanted: None
        self._mesh = mesh
        places = [sources] if isinstance(sources, str | os.PathLike) else sources
        self._sources = list(dict.fromkeys(map(locate, places)))
        self._to = locate(destination)
        self._recursive = recursive
        self._last: FollowedRun | None = None
        self._totals: dict[str, Any] = {**dict.fromkeys(_COUNTS, 0), "skipped": []}
        self._check_usage()

    def perform(self) -> Done:
        """Copy everything. A source that fails stops no other, and is reported in the outcome.

        The outcome has the id of the last run, and the totals of all.
        """
        if len(self._sources) > 1:
            self._check_names()
        local = [source for source in self._sources if not source.peer]
        groups = [[each] for each in self._sources if each.peer]
        if local:
            groups.insert(0, local)
        failures: list[MeshError] = []
        for group in groups:
            try:
                self._add(self._copy(group, several=len(groups) > 1))
            except OSError as error:
                failures.append(explained(self._to.path, error))
            except MeshError as error:
                failures.append(error)
                if error.code in (Code.CANCELLED, Code.NO_DAEMON):
                    break
        return self._outcome(failures)

    def _check_usage(self) -> None:
        is_here = not all(place.peer for place in (*self._sources, self._to))
        if is_here and (encoding := sys.getfilesystemencoding()) != "utf-8":
            raise MeshError(
                Code.USAGE,
                f"This program reads file names as {encoding}, so a copy would change them. "
                "Start it with `python -X utf8`.",
            )
        if not self._sources:
            raise MeshError(Code.USAGE, "Give at least one source.")
        if not (self._to.peer or all(source.peer for source in self._sources)):
            raise MeshError(Code.USAGE, "One side must be PEER:PATH. Within this device, use cp.")

    def _check_names(self) -> None:
        names = (name for source in self._sources for name in self._names_of(source))
        for name, count in Counter(names).items():
            if count > 1 and name != CONTENTS:
                raise MeshError(
                    Code.USAGE, f"Two sources are called {name}, and one would replace the other."
                )

    def _names_of(self, source: Location) -> list[str]:
        pattern = name_of(source.path)
        if not (source.peer and has_wildcard(pattern)):
            return [pattern]
        folder = posixpath.dirname(source.path.rstrip("/")) or "."
        names, after = [], ""
        while after is not None:
            page = self._mesh.call(source.peer, "list_dir", path=folder, after=after, limit=10_000)
            names += [entry["name"] for entry in page["entries"]]
            after = page["next_after"]
        return [pattern] if pattern in names else [n for n in names if is_match(n, pattern)]

    def _copy(self, group: list[Location], *, several: bool) -> dict[str, Any]:
        (peer, path), to, recursive = group[0], self._to, self._recursive
        order = CopyOrder(to.path, [name_of(each.path) for each in group], recursive, several)
        meter = _Meter(self.on_bytes)
        if not peer:
            sources = [
                CopySource(os.path.realpath(each.path), name_of(each.path)) for each in group
            ]
            with self._end(
                to.peer, "copy_to", order._asdict(), meter.from_receiver, meter.from_sender
            ) as end:
                return send(end, sources, unguarded, recursive=recursive)
        sending = {"path": path, "recursive": recursive}
        with self._end(
            peer, "copy_from", sending, meter.from_sender, meter.from_receiver
        ) as sender:
            if not to.peer:
                return receive(sender, os.path.realpath(to.path), order, lambda real, kind: None)
            with self._end(to.peer, "copy_to", order._asdict(), len, len) as receiver:
                return self._relay(sender, receiver)

    def _relay(self, sender: "_End", receiver: "_End") -> dict[str, Any]:
        while True:
            self._mesh.until(lambda: sender.has_news() or receiver.has_news())
            for source, sink in ((receiver, sender), (sender, receiver)):
                while source.has_news():
                    if (chunks := source.take()) is None:
                        summary: dict[str, Any] = source.result()
                        return summary
                    sink.write(chunks)

    @contextmanager
    def _end(
        self, peer: str, tool: str, args: dict[str, Any], on_output: OnData, on_input: OnData
    ) -> Iterator["_End"]:
        """Start a run as one end of the copy. It is cancelled if the block fails."""
        mesh = self._mesh
        run = self._last = mesh.act(requests.start, mesh.session, peer, tool, args, feeds=True)
        try:
            yield (end := _End(mesh, run, self.on_state, on_output, on_input))
            end.finish()
        except BaseException:
            if not run.finished:
                with suppress(MeshError):
                    mesh.result(mesh.act(requests.cancel, run))
                mesh.act(run.abandon)
            raise

    def _add(self, summary: dict[str, Any]) -> None:
        try:
            for name in _COUNTS:
                self._totals[name] += int(summary[name])
            self._totals["skipped"] += [
                {key: str(each[key]) for key in ("path", "code", "message")}
                for each in summary["skipped"]
            ]
        except (LookupError, TypeError, ValueError):
            raise malformed("its summary has the wrong fields") from None

    def _outcome(self, failures: list[MeshError]) -> Done:
        problems = [error.as_dict() for error in failures]
        if skipped := self._totals["skipped"]:
            count = self._totals["skipped_count"]
            message = f"{count} not copied, such as {skipped[0]['message']}"
            problems.append({"code": skipped[0]["code"], "message": message})
        status: dict[str, Any] = {"state": "succeeded", "result": self._totals}
        self._totals["failures"] = [error.as_dict() for error in failures]
        if problems:
            code = problems[0]["code"]
            named = code in (Code.CANCELLED, Code.LOST, Code.UNREACHABLE)
            status |= {"state": code if named else "failed", "error": problems[0]}
        assert self._last
        return Done(self._last.id, self._last.peer, status)


class _Meter:
    """Counts bytes moved and wanted from the two streams, so it is the same whoever sends."""

    def __init__(self, report: Callable[[int, int], None]) -> None:
        self._report = report
        self._decoder = EntryDecoder()
        self._moved = self._wanted = 0

    def from_sender(self, data: bytes) -> None:
        self._moved += len(data)
        self._report(min(self._moved, self._wanted), self._wanted)

    def from_receiver(self, data: bytes) -> None:
        for kind, body in self._decoder.feed(data):
            if kind == WANT:
                self._wanted = body[0]


class _End:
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
