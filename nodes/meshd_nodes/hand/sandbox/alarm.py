"""Noticing that something which a running command must not reach has come within its reach.

A mount closes one file, not a path. When the owner saves a new file in its place, as `sed -i` and
most editors do, the mount is gone. The command is then stopped.
"""

import os
import stat
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import Final

import trio

from meshd_nodes.hand.git.repository import folders_around
from meshd_nodes.hand.sandbox.index import Index
from meshd_nodes.hand.sandbox.view import FileView
from meshd_nodes.hand.sandbox.watches import Watches
from meshd_nodes.hand.threads import read_in_thread
from meshd_protocol.handover import HandedSandbox, Keep, KnownFile

_MOST_HELD: Final = 200  # Each takes a descriptor.


class Alarm:
    """Watches the places that one command's view has closed, until `close`.

    Make it in a thread, once the view is complete and before the command starts.
    """

    def __init__(
        self,
        view: FileView,
        indexes: list[Index],
        token: trio.lowlevel.TrioToken,
        handed: HandedSandbox | None = None,
    ) -> None:
        """With `handed`, the command runs already, and has been unwatched for a moment."""
        self._view = view
        self._token = token
        self._woken = trio.Event()
        self._suspects: set[str] = set()
        self._watches = Watches(self._hear)
        self._closed = {
            path for path, sight in view.places.items() if sight < view.sight(os.path.dirname(path))
        }
        self._closed = {path for path in self._closed if not view.is_stalled(path)}
        fixed = self._closed - view.movable
        self._known = _Known([] if handed else [*fixed, *(self._closed & view.movable)])
        if handed:
            self._known.adopt(handed)
        shown = tuple(view.places)
        missing = {p for p in view.denied if p.startswith(shown) and view.sight(p)}
        missing = {p for p in missing if not view.is_stalled(p) and view.allowed(p) < view.sight(p)}
        self._beneath = defaultdict[str, set[str]](set)  # The paths at and beneath each path.
        for path in fixed | missing:
            for above in folders_around(path):
                self._beneath[above].add(path)
        for folder in {*map(os.path.dirname, self._beneath)}:
            if view.sight(folder):
                self._watches.add(folder)
        has_wildcards = any(rule.wildcards and rule.effect != "allow" for rule in view.rules)
        self._indexes = indexes if has_wildcards else []
        for index in self._indexes:
            index.listeners.add(self._suspect)
        # They may have appeared since the view was made.
        self._suspects |= missing
        if handed:
            self._suspects.update(filter(self._known.is_other, fixed))
        for index in self._indexes:
            self._suspects |= index.update().matched - view.places.keys()
        if self._suspects:
            self._wake()

    async def wait(self) -> str:
        """Wait until a closed path has come within the command's reach, and return that path."""
        while True:
            await self._woken.wait()
            self._woken = trio.Event()
            if path := await read_in_thread(self._check):
                return path

    def hand_over(self, keep: Keep) -> tuple[list[KnownFile], list[int]]:
        known = self._known
        files = [KnownFile(str(dev), str(ino), time) for (dev, ino), time in known.times.items()]
        return files, [*map(keep, known.held)]

    def close(self) -> None:
        self._watches.close()
        self._known.close()
        for index in self._indexes:
            index.listeners.discard(self._suspect)

    def _hear(self, folder: str, name: str, is_folder: bool) -> None:
        if (path := os.path.join(folder, name) if name else folder) in self._beneath:
            self._suspect(path)

    def _suspect(self, path: str) -> None:
        self._suspects.add(path)
        self._wake()

    def _wake(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._set, idempotent=True)

    def _set(self) -> None:
        self._woken.set()

    def _check(self) -> str:
        view = self._view
        for index in self._indexes:
            index.update()
        while self._suspects:
            suspect = self._suspects.pop()
            for path in self._beneath.get(suspect, [suspect] if suspect else []):
                for folder in folders_around(os.path.dirname(path)) if path != suspect else ():
                    if folder.startswith(suspect):  # It is a new folder.
                        self._watches.add(folder)
                is_closed = path in self._closed or view.allowed(path) < view.sight(path)
                if is_closed and self._known.is_new(path):
                    return path
        return ""


class _Known:
    """The files and folders that were at some paths.

    A new file often gets the number of one that was just deleted. So the first are held open, which
    keeps their numbers theirs. The rest are told by their times, and pass for new once changed.
    """

    def __init__(self, paths: list[str]) -> None:
        self._handles = ExitStack()
        self.held: list[int] = []
        self.times: dict[tuple[int, int], int | None] = {}
        time: int | None
        for count, path in enumerate(paths):
            with suppress(OSError):
                if sys.platform == "linux" and count < _MOST_HELD:
                    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                    self._handles.callback(os.close, handle)
                    self.held.append(handle)
                    facts, time = os.fstat(handle), None
                else:
                    time = (facts := os.lstat(path)).st_mtime_ns
                self.times[facts.st_dev, facts.st_ino] = time

    def adopt(self, handed: HandedSandbox) -> None:
        """Know what the last daemon knew. The caller closes the descriptors."""
        self.held = handed.held
        self.times = {(int(each.device), int(each.inode)): each.modified for each in handed.known}

    def is_other(self, path: str) -> bool:
        """`is_new` by its number alone, which a change to a known file does not trip."""
        with suppress(OSError):
            return ((facts := os.lstat(path)).st_dev, facts.st_ino) not in self.times
        return False

    def is_new(self, path: str) -> bool:
        """Whether another file is now at `path`. A link does not count: its target is checked."""
        try:
            facts = os.lstat(path)
        except OSError:
            return False
        time = self.times.get((facts.st_dev, facts.st_ino), -1)
        return time not in (None, facts.st_mtime_ns) and not stat.S_ISLNK(facts.st_mode)

    def close(self) -> None:
        self._handles.close()
