"""A copy of files to, from or between devices, as `meshd cp` and `Mesh.copy` make it.

This process is one end of the copy, or the pipe between two Hands. It blocks.
"""

import os
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

from meshd_nodes.client.copy_pipe import BlockingDriver, RunPipe, Runs
from meshd_nodes.client.outcome import Done
from meshd_nodes.client.requests import CopyPath
from meshd_nodes.files.destination import CopyOrder
from meshd_nodes.files.opening import unguarded
from meshd_nodes.files.paths import within
from meshd_nodes.files.selection import CopyOptions, CopySource, Selection
from meshd_nodes.files.walking import explained
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import (
    CHANGE,
    CONTENTS,
    DONE,
    WANT,
    EntryDecoder,
    encode,
    has_wildcard,
    is_match,
    malformed,
    name_of,
)

WITHHELD: Final = "Nothing was deleted, since not all of the source could be read."
_COUNTS: Final = ("files", "bytes", "resumed", "unchanged", "folders", "links", "skipped_count")
_NEW_COUNTS: Final = ("reused", "sparse", "deleted", "kept", "empty_sources")  # Not in 0.1.0.
# These lead to the file that a stream is redirected to, which a copy would replace.
_STREAM: Final = re.compile(r"/+(dev/std(in|out|err)|(dev|proc/[^/]+)/fd/\d+)")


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


def new_options(options: CopyOptions, *, watch: bool) -> list[str]:
    """Those in use that release 0.1.0 does not know, as they are typed."""
    chosen = {**options._asdict(), "watch": watch, "recursive": False, "only": False}
    return [f"--{name.replace('_', '-')}" for name, value in chosen.items() if value]


def no_totals() -> dict[str, Any]:
    """The result of a copy that has done nothing."""
    counts = dict.fromkeys((*_COUNTS, *_NEW_COUNTS), 0)
    return {**counts, "withheld": False, "skipped": [], "failures": [], "changes": []}


class Copy:
    """Copies of some sources to one destination. Making it checks them, and `perform` does one.

    All local sources make one run. Each remote source makes one, or two between peers. Set
    `runs.on_state` to hear when a run waits, and `on_bytes` for the bytes moved and wanted so far.
    """

    def __init__(
        self,
        mesh: BlockingDriver,
        sources: list[Location],
        to: Location,
        options: CopyOptions,
        *,
        watch: bool = False,
    ) -> None:
        self.runs = Runs(mesh, new_options(options, watch=watch))
        self.on_bytes: Callable[[int, int], None] = lambda moved, wanted: None
        self.to = to
        self._mesh = mesh
        self._sources = sources
        self._options = options
        self._into: bool | None = (
            None  # What the first copy found. Later ones go to the same place.
        )
        self._totals = no_totals()
        self._check_usage()

    def perform(self, only: Sequence[str] = ()) -> Done:
        """Copy everything, or `only` some paths. A source that fails stops no other.

        The outcome has the id of the last run, the totals of all, and the failures.
        """
        if len(self._sources) > 1:
            self._check_names()
        local = [source for source in self._sources if not source.peer]
        groups = [[each] for each in self._sources if each.peer]
        if local:
            groups.insert(0, local)
        failures: list[MeshError] = []
        self._totals = no_totals()
        for group in groups:
            names = [name_of(each.path) for each in group]
            ours = [path for path in only if path.partition("/")[0] in names]
            if only and not ours:
                continue
            order = CopyOrder(self.to.path, names, self._options._replace(only=ours))
            try:
                self._complete(group, order, several=len(groups) > 1)
            except OSError as error:
                failures.append(explained(self.to.path, error))
            except MeshError as error:
                failures.append(error)
                if error.code in (Code.CANCELLED, Code.NO_DAEMON):
                    break
        return self._outcome(failures)

    def _complete(self, group: list[Location], order: CopyOrder, *, several: bool) -> None:
        """Copy, and again if a daemon restarts meanwhile, or if deleting has made room for more."""
        has_made_room = False
        while True:
            placed = order._replace(several=several or bool(self._into), onto=self._into is False)
            try:
                summary = self._copy(group, placed)
            except MeshError as error:
                if error.code == Code.INTERRUPTED:
                    continue
                raise
            if "into" in summary:
                self._into = bool(summary["into"])
            if has_made_room or not summary.get("again"):
                return self._add(summary)
            self._add(summary | {"skipped": [], "skipped_count": 0, "kept": 0, "unchanged": 0})
            has_made_room = True

    def _check_usage(self) -> None:
        is_here = not all(place.peer for place in (*self._sources, self.to))
        if is_here and (encoding := sys.getfilesystemencoding()) != "utf-8":
            raise MeshError(
                Code.USAGE,
                f"This program reads file names as {encoding}, so a copy would change them. "
                "Start it with `python -X utf8`.",
            )
        if not self._sources:
            raise MeshError(Code.USAGE, "Give at least one source.")
        if not (self.to.peer or all(source.peer for source in self._sources)):
            raise MeshError(Code.USAGE, "One side must be PEER:PATH. Within this device, use cp.")
        names = [name_of(source.path) for source in self._sources]
        if self._options.delete and CONTENTS in names and len(names) > 1:
            complaint = "With --delete, a folder's contents must be the only source"
            raise MeshError(Code.USAGE, f"{complaint}, or they would delete the others.")
        Selection(self._options)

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

    def _copy(self, group: list[Location], order: CopyOrder) -> dict[str, Any]:
        (peer, path), to, home = group[0], self.to, self._mesh.home
        meter = _Meter(self.on_bytes, self._totals["changes"])
        options = order.options._asdict()
        receiving = {**order._asdict(), **options, "options": None}
        if not peer:
            sources = [
                CopySource(os.path.realpath(each.path), name_of(each.path)) for each in group
            ]
            with self.runs.pipe(
                to.peer, "copy_to", receiving, meter.from_receiver, meter.from_sender
            ) as end:
                from meshd_nodes.files.sending import send  # It loads while the Hand gets ready.

                return _received(end, lambda: send(end, sources, order.options, unguarded, home))
        with self.runs.pipe(
            peer, "copy_from", {"path": path, **options}, meter.from_sender, meter.from_receiver
        ) as sender:
            if not to.peer:
                from meshd_nodes.files.receiving import Rights, receive

                rights = Rights(visible=self._require_not_state)
                return receive(sender, os.path.realpath(to.path), order, rights, home)
            with self.runs.pipe(to.peer, "copy_to", receiving) as receiver:
                summary = _received(receiver, lambda: self._relay(sender, receiver))
                with suppress(MeshError):  # A restart may have kept the receiver from saying it.
                    sender.write([encode(DONE, summary)])
                return summary

    def _require_not_state(self, real: str) -> None:
        home = self._mesh.home
        if home and (within(real, home.state) or within(real, home.settings)):
            raise MeshError(Code.DENIED, "It is meshd's own state.")

    def _relay(self, sender: RunPipe, receiver: RunPipe) -> dict[str, Any]:
        while True:
            self._mesh.until(lambda: sender.has_news() or receiver.has_news())
            for source, sink in ((receiver, sender), (sender, receiver)):
                while source.has_news():
                    if (chunks := source.take()) is None:
                        summary: dict[str, Any] = source.result()
                        return summary
                    sink.write(chunks)

    def _add(self, summary: dict[str, Any]) -> None:
        try:
            for name in _COUNTS:
                self._totals[name] += int(summary[name])
            for name in _NEW_COUNTS:
                self._totals[name] += int(summary.get(name, 0))
            self._totals["withheld"] |= bool(summary.get("withheld"))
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
            message += f" {WITHHELD}" if self._totals["withheld"] else ""
            problems.append({"code": skipped[0]["code"], "message": message})
        status: dict[str, Any] = {"state": "succeeded", "result": self._totals}
        self._totals["failures"] = [error.as_dict() for error in failures]
        if problems:
            code = problems[0]["code"]
            named = code in (Code.CANCELLED, Code.LOST, Code.UNREACHABLE)
            status |= {"state": code if named else "failed", "error": problems[0]}
        last = self.runs.last
        return Done(last.id if last else "", last.peer if last else self.to.peer, status)


def _received(receiver: RunPipe, feed: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The summary that `feed` gives, or the receiver's own if a restart came as it finished."""
    try:
        return feed()
    except MeshError as error:
        summary: dict[str, Any] = receiver.result_despite(error)
        return summary


class _Meter:
    """Counts bytes moved and wanted from the two streams, so it is the same whoever sends.

    What a dry run foresees is added to `changes`.
    """

    def __init__(self, report: Callable[[int, int], None], changes: list[dict[str, str]]) -> None:
        self._report = report
        self._changes = changes
        self._decoder = EntryDecoder()
        self._moved = self._wanted = 0

    def from_sender(self, data: bytes) -> None:
        self._moved += len(data)
        self._report(min(self._moved, self._wanted), self._wanted)

    def from_receiver(self, data: bytes) -> None:
        for kind, body in self._decoder.feed(data):
            if kind == WANT:
                self._wanted = body[0]
            elif kind == CHANGE:
                self._changes.append({"action": body[0], "path": body[1]})
