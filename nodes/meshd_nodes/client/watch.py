"""`meshd cp --watch`: each change of a source leads to an ordinary copy of just that path.

So the policy is asked afresh each time, and a destination that was away catches up by itself.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from meshd_nodes.client.copy import Copy, Location, new_options
from meshd_nodes.client.copy_pipe import BlockingDriver, OnState, Runs
from meshd_nodes.client.outcome import Done
from meshd_nodes.files.opening import unguarded
from meshd_nodes.files.selection import CopyOptions, CopySource
from meshd_nodes.files.walking import explained
from meshd_nodes.files.watching import SourceWatch
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import CHANGED, MOST_PATHS, EntryDecoder, malformed, name_of

_PASSING: Final = {Code.UNREACHABLE, Code.LOST, Code.INTERRUPTED, Code.BUSY, Code.GAP}
_FINAL: Final = {Code.CANCELLED, Code.NO_DAEMON}
_CHANGES: Final = ("files", "links", "folders", "deleted")
_RACES: Final = (Code.NOT_FOUND, Code.CONFLICT)  # A file went, or changed, as it was copied.
_LONGEST_RETRY: Final = 15.0
_BURST: Final = 50  # Copies. Each is in a journal, so a busy log gets one a second after these.


class Watch:
    """The tasks of one watch, each for a thread of its own. `report` gets the copies' outcomes."""

    def __init__(
        self,
        mesh: BlockingDriver,
        sources: list[Location],
        options: CopyOptions,
        copies: list[Copy],
        report: Callable[[Done], None],
    ) -> None:
        self.on_state: OnState = lambda run, progress: None
        self._sources = sources
        self._options = options
        self._report = report
        self._runs = Runs(mesh, new_options(options, watch=True))
        self._local = {
            each: SourceWatch(
                CopySource(os.path.realpath(each.path), name_of(each.path)), options, unguarded
            )
            for each in sources
            if not each.peer
        }
        self._pending: dict[Copy, set[str]] = {copy: set() for copy in copies}
        self._changed = threading.Condition()
        self._stopped = threading.Event()

    def followers(self) -> list[Callable[[], None]]:
        """A task for each source. It ends only by `stop`, or with an error."""
        self._runs.on_state = self.on_state
        return [partial(self._follow, source) for source in self._sources]

    def copiers(self) -> list[Callable[[], None]]:
        """A task for each destination."""
        return [partial(self._keep_up, copy) for copy in self._pending]

    def stop(self) -> None:
        self._stopped.set()
        self._add([], [])
        for watch in self._local.values():
            watch.stop()
        for runs in (self._runs, *(copy.runs for copy in self._pending)):
            runs.cancel()

    def _follow(self, source: Location) -> None:
        if source.peer:
            return self._follow_remote(source)
        try:
            os.stat(source.path)
            for paths in self._local[source].changes():
                self._add(self._pending, paths)
        except OSError as error:
            raise explained(source.path, error) from None

    def _follow_remote(self, source: Location) -> None:
        options, has_begun, delay = self._options, False, 0.0
        args = {"path": source.path, "exclude": options.exclude, "gitignore": options.gitignore}
        while not self._stopped.wait(delay):
            decoder, name = EntryDecoder(), name_of(source.path)
            try:
                with self._runs.pipe(source.peer, "copy_watch", args) as pipe:
                    while chunks := pipe.read():
                        for kind, paths in decoder.feed(b"".join(chunks)):
                            if kind != CHANGED or any(p.split("/")[0] != name for p in paths):
                                raise malformed("it tells of what was not asked for")
                            self._add(self._pending, paths)
                            has_begun, delay = True, 0.0
            except MeshError as error:
                if not (has_begun and error.code in (*_PASSING, Code.TIMED_OUT)):
                    raise
            delay = _longer(delay)

    def _add(self, copies: Iterable[Copy], paths: Iterable[str]) -> None:
        with self._changed:
            for copy in copies:
                (pending := self._pending[copy]).update(paths)
                if len(pending) > MOST_PATHS:
                    self._pending[copy] = {path.partition("/")[0] for path in pending}
            self._changed.notify_all()

    def _take(self, copy: Copy) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._pending[copy] or self._stopped.is_set())
            paths, self._pending[copy] = self._pending[copy], set()
        return sorted(paths)

    def _keep_up(self, copy: Copy) -> None:
        """Copy what is pending. What has failed stays so, and its failure is told once.

        It gives up if the very first copy is refused, or if someone cancels one.
        """
        delay, due, is_first = 0.0, 0.0, True
        postponed: list[str] = []  # An empty source is mirrored once it holds something again.
        while not self._stopped.wait(max(delay, due - _BURST - time.monotonic())):
            if not (paths := self._take(copy)):
                return None
            due = max(due, time.monotonic()) + 1
            done = copy.perform(paths := sorted({*paths, *postponed}))
            postponed = paths if done.result["empty_sources"] else []
            failures = {each["code"] for each in done.result["failures"]}
            if failures & _FINAL or (is_first and failures - _PASSING):
                return self._report(done)
            has_raced = any(each["code"] in _RACES for each in done.result["skipped"])
            will_retry = bool(failures) or (has_raced and delay < 1)
            is_new_error = not delay if failures else done.error and not will_retry
            has_changed = any(done.result[key] for key in _CHANGES)
            if is_new_error or has_changed or (is_first and not failures):
                self._report(done)
            if will_retry:
                self._add([copy], paths)
            delay = _longer(delay) if will_retry else 0.0
            is_first = is_first and bool(failures)


def _longer(delay: float) -> float:
    return min(_LONGEST_RETRY, delay * 2 or 0.25)
