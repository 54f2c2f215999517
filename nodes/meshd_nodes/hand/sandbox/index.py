"""Knowing where a tree has things that a sandbox must close, without a walk for each command.

The tree is walked once. After that, only folders in which something of interest has come or gone
are listed again, and those that cannot be watched.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from meshd_nodes.hand.policy.protected import EDITOR_SETTINGS, SECRET_NAMES
from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.hand.sandbox.watches import Watches

_BARE: Final = {"HEAD", "objects", "refs"}
_NAMES: Final = {".git", *EDITOR_SETTINGS, *SECRET_NAMES}
_LONGEST_PATH: Final = 3000  # Much further, and nothing can be mounted there.
_MOST_IDLE: Final = 16


class Tree(NamedTuple):
    """A folder to index, with all that decides what its index holds."""

    top: str
    rules: tuple[Rule, ...]  # With wildcards.
    mounts: tuple[str, ...]  # Beneath it. One that comes or goes is not heard of.
    skipped: frozenset[str]  # Folders that are not entered.
    is_remote: bool  # Others can change it unheard.


class Found(NamedTuple):
    """The paths in a tree that a sandbox may have to close."""

    named: set[str]  # Repositories, editors' settings and secrets.
    matched: set[str]  # What a rule covers, less what lies beneath that.
    unreadable: set[str]  # Folders that may hold more.

    @classmethod
    def nothing(cls) -> "Found":
        return cls(set(), set(), set())


class _Folder(NamedTuple):
    inner: set[str]
    found: Found | None


class Index:
    """What one tree holds. Safe in any thread."""

    def __init__(self, tree: Tree) -> None:
        # Each is told of a match that may have appeared, or "" when only `update` can tell.
        self.listeners: set[Callable[[str], None]] = set()
        self._tree = tree
        self._found = Found.nothing()
        self._folders: dict[str, _Folder] = {}
        self._unwatched: set[str] = set()
        self._changed = {tree.top: True}  # By path: whether it is or was a folder.
        self._lock = threading.Lock()
        self._watches = Watches(self._hear)

    def update(self) -> Found:
        """All that the tree holds now."""
        with self._lock:
            self._watches.catch_up()
            changed = dict(self._changed.popitem() for _ in range(len(self._changed)))
            for path in filter(changed.get, changed):
                self._forget(path)
            stale = {os.path.dirname(path) for path in changed} | self._unwatched
            waiting = [*(stale & self._folders.keys()), *({self._tree.top} - self._folders.keys())]
            while waiting:
                waiting += self._list(waiting.pop())
            return Found(*map(set, self._found))

    def close(self) -> None:
        self._watches.close()

    def _hear(self, folder: str, name: str, is_folder: bool) -> None:
        path = os.path.join(folder, name) if name else folder
        is_folder = is_folder or not name
        is_match = any(rule.covers(path) for rule in self._rules_within(folder))
        if is_folder or is_match or name in _NAMES or name in _BARE:
            self._changed[path] = is_folder or self._changed.get(path, False)
            self._tell(path if is_match else "")

    def _tell(self, path: str) -> None:
        for listener in [*self.listeners]:
            listener(path)

    def _rules_within(self, folder: str) -> list[Rule]:
        return [rule for rule in self._tree.rules if not rule.covers(folder)]

    def _list(self, folder: str) -> set[str]:
        """Read a folder again, and return the folders in it that are new."""
        before = self._folders.get(folder)
        if not before and (not self._watches.add(folder) or self._tree.is_remote):
            self._unwatched.add(folder)
        now = self._folders[folder] = self._read(folder)
        if before:
            self._discard(before)
            for gone in before.inner - now.inner:
                self._forget(gone)
        if now.found:
            for known, paths in zip(self._found, now.found, strict=True):
                known |= paths
            for path in () if before else now.found.matched:
                self._tell(path)
        return {path for path in now.inner if path not in self._folders}

    def _read(self, folder: str) -> _Folder:
        try:
            if len(os.fsencode(folder)) > _LONGEST_PATH:
                raise PermissionError
            with os.scandir(os.path.join(folder, ".")) as entries:  # The dot needs search rights.
                is_folder = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
        except (FileNotFoundError, NotADirectoryError):
            return _Folder(set(), None)
        except OSError:
            return _Folder(set(), Found(set(), set(), {folder}))
        start, rules = os.path.join(folder, ""), self._rules_within(folder)
        named = {start + name for name in _NAMES & is_folder.keys()}
        matched = {start + n for rule in rules for n in is_folder if rule.covers(start + n)}
        inner = {name for name in is_folder if is_folder[name]}
        if is_folder.keys() >= _BARE:
            # A command can make any folder look bare, so what else it holds is still searched.
            inner = inner - {"objects"} if rules or not folder.endswith("/.git") else set()
            named.add(folder)
        if f"{os.sep}.git{os.sep}" in start:  # That is closed whole.
            named.clear()
        found = Found(named, matched, set()) if named or matched else None
        return _Folder({start + name for name in inner} - self._tree.skipped, found)

    def _forget(self, top: str) -> None:
        waiting = [top]
        while waiting:
            if folder := self._folders.pop(path := waiting.pop(), None):
                self._watches.remove(path)
                self._unwatched.discard(path)
                self._discard(folder)
                waiting += folder.inner

    def _discard(self, folder: _Folder) -> None:
        for known, paths in zip(self._found, folder.found or (), strict=False):
            known -= paths


class Indexes:
    """Keeps the indexes that were used last."""

    def __init__(self) -> None:
        self._indexes: dict[Tree, Index] = {}
        self._users = Counter[Tree]()
        self._lock = threading.Lock()

    @contextmanager
    def using(self, tree: Tree) -> Iterator[Index]:
        """The index of a tree, which is made if need be, and stays open meanwhile."""
        with self._lock:
            index = self._indexes.pop(tree) if tree in self._indexes else Index(tree)
            self._indexes[tree] = index
            self._users[tree] += 1
            idle = [each for each in self._indexes if not self._users[each]]
            for each in {*idle[:-_MOST_IDLE], *(each for each in idle if each.top == tree.top)}:
                self._indexes.pop(each).close()
                del self._users[each]
        try:
            yield index
        finally:
            with self._lock:
                self._users[tree] -= 1
