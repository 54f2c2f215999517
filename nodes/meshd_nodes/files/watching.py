"""Following what changes in the source of a copy."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Final

from meshd_nodes.files.mount_table import is_mount, mounts
from meshd_nodes.files.opening import Guard
from meshd_nodes.files.paths import slashed, within
from meshd_nodes.files.replacing import is_part
from meshd_nodes.files.selection import CopyOptions, CopySource, Selection, SourceTree
from meshd_nodes.platforms.watching import FolderWatcher
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import MOST_PATHS

_QUIET: Final = 0.01  # Seconds without a change, after which an editor has finished saving.
_LONGEST_WAIT: Final = 0.5


class SourceWatch:
    """Tells which paths of a source have changed, less what the options and `guard` leave out."""

    def __init__(self, source: CopySource, options: CopyOptions, guard: Guard) -> None:
        self._source = source
        self._options = options
        self._selection = Selection(options)
        self._guard = guard
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._changed = {source.real: True}  # Real paths, and whether one may be a folder's.
        self._mounts: set[str] = set()  # Watched folders at which a file system starts.
        self._is_stopped = False

    def stop(self) -> None:
        """End `changes`. Any thread may call it."""
        self._is_stopped = True
        self._news.set()

    def changes(self) -> Iterator[list[str]]:
        """Wait for changes, and yield their paths, as entries have them. It blocks.

        The first is the source itself, once it is watched. A folder stands for all that it holds.
        """
        with closing(FolderWatcher(self._source.real, self._note)) as watcher:
            while not self._is_stopped:
                with self._lock:
                    changed, self._changed = self._changed, {}
                    self._news.clear()
                if paths := list(self._follow(watcher, changed)):
                    yield paths
                self._wait()

    def _note(self, real: str, is_folder: bool) -> None:
        folder, name = os.path.split(real)
        # A checkout or an editor can take it away for a moment. Copying its whole folder then
        # would delete or replace what it protects at the destination.
        if self._options.gitignore and name == ".gitignore" and _has_content(real):
            real, is_folder = folder, True
        if within(self._source.real, real):
            real, is_folder = self._source.real, True
        if within(real, self._source.real) and not is_part(name):
            with self._lock:
                if len(self._changed) >= MOST_PATHS:
                    self._changed = {self._source.real: True}
                self._changed[real] = is_folder or self._changed.get(real, False)
                self._news.set()

    def _wait(self) -> None:
        if not self._is_stopped:
            self._news.wait()
        deadline = time.monotonic() + _LONGEST_WAIT
        while not self._is_stopped and time.monotonic() < deadline:
            self._news.clear()
            if not self._news.wait(_QUIET):
                return

    def _follow(self, watcher: FolderWatcher, changed: dict[str, bool]) -> Iterator[str]:
        """The paths that count among `changed`. Their folders are watched from now on."""
        top, name = self._source
        table = mounts()
        for mount in self._mounts:  # Or all that it held would count as deleted.
            if os.path.isdir(mount) and not is_mount(mount, table):
                raise MeshError(Code.NOT_FOUND, f"{mount} was unmounted, so the watch has ended.")
        # The copy that follows reports what cannot be read.
        tree = SourceTree(
            self._source, self._options, self._selection, self._guard, lambda *_: None
        )
        last = "\0"
        for real in sorted(changed, key=lambda real: real.split(os.sep)):
            path = name if real == top else name + slashed(real[len(top.rstrip(os.sep)) :])
            if within(real, last) or (real != top and tree.leaves_out(path, changed[real])):
                continue
            if changed[last := real]:
                watcher.forget(real)
                for folder, _, facts in tree.walk(path):
                    if stat.S_ISDIR(facts.st_mode):
                        self._add(watcher, folder, table)
            yield path

    def _add(self, watcher: FolderWatcher, folder: str, table: dict[str, bool]) -> None:
        if is_mount(folder, table):
            self._mounts.add(folder)
        if not watcher.add(folder):
            raise MeshError(
                Code.TOO_LARGE,
                f"{self._source.real} has more folders than may be watched. Leave some out with "
                "--exclude or --gitignore, or raise fs.inotify.max_user_watches.",
            )


def _has_content(path: str) -> bool:
    try:
        return os.lstat(path).st_size > 0
    except OSError:
        return False
