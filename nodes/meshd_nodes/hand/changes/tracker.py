"""Knowing what has changed in a tree since it was last looked at, without a walk each time.

The tree is walked once, and its files are kept. After that, only paths that have been heard of
are looked at again, and folders that cannot be watched.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Final

from attrs import Factory, define, frozen

from meshd_nodes.files.digests import Digests
from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.opening import Cursor
from meshd_nodes.files.opening import version as file_version
from meshd_nodes.files.paths import within
from meshd_nodes.files.reading import TICK, is_past
from meshd_nodes.files.walking import Failure, walk
from meshd_nodes.hand.changes import versions
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.versions import Change, Version
from meshd_nodes.hand.mounts import remote_mounts
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.hand.sandbox.watches import Watches
from meshd_nodes.limits import MIB, Limits
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import encode
from meshd_protocol.workflows.candidates import SCRATCH_PREFIX

_MOST_HEARD: Final = 20_000
_BATCH_FILES: Final = 1000
_BATCH_BYTES: Final = 8 * MIB
_SHARE_OF_STORE: Final = 4  # One tree's files may fill a quarter.


@frozen
class Tracked:
    """A folder or a file to track, with all that decides what is kept of it."""

    top: str
    closed: list[str] = Factory(list)  # The paths of rules that keep the caller out.
    passing: bool = False  # For one call of a file tool: not watched, and nothing is ignored.

    @property
    def key(self) -> bytes:
        return encode(self)


@define
class _Survey:
    """What one update has found at and beneath the paths that it has looked at."""

    old: dict[str, Version] = Factory(dict)
    new: dict[str, Version] = Factory(dict)
    facts: dict[str, os.stat_result] = Factory(dict)  # Of the files that are yet to be read.
    linked: dict[str, tuple[int, ...]] = Factory(dict)


class Tracker:
    """One tree's last known state, which is in the store. Hold `lock` around `update`."""

    def __init__(
        self, tracked: Tracked, store: Store, limits: Limits, protected: Callable[[], Protected]
    ) -> None:
        self.tracked: Final = tracked
        self.id: Final = store.tree(tracked.key)
        self.lock: Final = threading.Lock()
        self._store = store
        self._limits = limits
        self._protected = protected
        self._rules = [Rule("deny", path=path) for path in tracked.closed]
        self._heard = {tracked.top}
        self._entered: set[str] = set()
        self._unwatched: set[str] = set()
        # For files in those folders, whose digests `Digests` may not vouch for: how each looked
        # when it was read.
        self._read_as: dict[str, tuple[tuple[int, ...], Version]] = {}
        # How each file with a second name looked. No watch hears of a write under that one.
        self._linked: dict[str, tuple[int, ...]] = {}
        self._looked = 0  # When the last update began.
        self._mounts: list[str] = []
        self._count = self._bytes = 0  # Of all that is tracked, and of what is kept.
        self._watches = None if tracked.passing else Watches(self._hear, contents=True)

    def close(self) -> None:
        if self._watches:
            self._watches.close()

    def update(self, record: Callable[[list[Change]], None], check: Callable[[], None]) -> None:
        """Bring the store up to date. `record` gets the changes, in the same transaction.

        `check` is called as it goes. Raises `too_large` if the tree has too many files.
        """
        top, began = self.tracked.top, time.time_ns() - TICK
        if self._watches:
            self._watches.catch_up()
        heard = {self._heard.pop() for _ in range(len(self._heard))} | self._unwatched
        mounts = [each for each in remote_mounts() if within(each, top) or within(top, each)]
        if mounts != self._mounts or top not in self._entered:
            self._mounts, heard = mounts, {top}
        try:
            if top in heard or (heard := heard | self._written_elsewhere()):
                with self._store.using():
                    self._update(heard, record, check)
        except BaseException:
            self._heard.add(top)
            raise
        self._looked = began

    def _written_elsewhere(self) -> set[str]:
        changed = {*self._linked}
        with Cursor() as cursor:
            for path, seen in self._linked.items():
                with suppress(OSError):
                    if (facts := versions.facts_at(cursor, path)) and file_version(facts) == seen:
                        changed.remove(path)
        return changed

    def _hear(self, folder: str, name: str, is_folder: bool) -> None:
        if len(self._heard) > _MOST_HEARD:
            self._heard.add(self.tracked.top)
        elif name in ("", ".gitignore"):
            self._heard.add(folder)
        elif not name.startswith(SCRATCH_PREFIX):
            self._heard.add(os.path.join(folder, name))

    def _update(
        self, heard: set[str], record: Callable[[list[Change]], None], check: Callable[[], None]
    ) -> None:
        top, found = self.tracked.top, _Survey()
        ignores = None if self.tracked.passing else Ignores(top, self._is_open, lambda *_: None)
        last, asked = "\0", {top}
        for path in sorted(heard, key=lambda path: path.split(os.sep)):
            if within(path, last) or not (path == top or os.path.dirname(path) in self._entered):
                continue
            for folder in _unasked(os.path.dirname(path), asked) if path != top else ():
                assert ignores
                ignores.covers(folder, is_folder=True)  # It learns the rules on the way down.
            self._survey(last := path, found, ignores, check)
        if top not in heard and any(facts.st_nlink > 1 for facts in found.facts.values()):
            return self._update({top}, record, check)  # Only one of its names was heard of.
        if top in heard:
            self._count, self._bytes = len(found.old), _kept_bytes(found.old)
        others = self._bytes - _kept_bytes(found.old)
        outside = self._read(found, others, check)
        paths = found.old.keys() | found.new.keys()
        news = {p: new for p in paths if (new := found.new.get(p)) != found.old.get(p)}
        changes = [*self._with_moves(_changes(news, found, outside), found)]
        with self._store.transaction():
            self._store.set_files(self.id, news)
            record(changes)
        for path in found.old.keys() - found.new.keys():
            self._read_as.pop(path, None)
        for path in found.old:
            self._linked.pop(path, None)
        self._linked |= found.linked
        self._count += len(found.new) - len(found.old)
        self._bytes = others + _kept_bytes(found.new)

    def _with_moves(self, changes: Iterator[Change], found: _Survey) -> Iterator[Change]:
        """Mark the new files that came from out of sight. An undo would remove the only copy."""
        kept = {version.digest for version in found.old.values() if version.has_content}
        with Cursor() as cursor:
            for change in changes:
                path, before, after, _ = change
                is_new = after and not before and after.has_content and after.digest not in kept
                is_only = is_new and (facts := found.facts[path]).st_nlink == 1
                if is_only and versions.is_older(cursor, path, facts, self._looked):
                    yield change._replace(before=Version.outside(facts, versions.MOVED_IN))
                else:
                    yield change

    def _survey(
        self, start: str, found: _Survey, ignores: Ignores | None, check: Callable[[], None]
    ) -> None:
        """List what is at and beneath `start`, and watch its folders."""
        top, old = self.tracked.top, self._store.files(self.id, start)
        found.old |= old
        left = {path for path, version in old.items() if version.is_folder} & self._entered
        room = self._limits.undo_files + (0 if start == top else len(found.old) - self._count)

        def is_tracked(path: str) -> bool:
            if path != top and path in self._mounts:  # Even a look at it could hang.
                found.new[path] = Version(stat.S_IFDIR, unkept=versions.MOUNT)
                return False
            if path != top and _is_git(os.path.basename(path)):  # Only that it is there.
                with Cursor() as cursor, suppress(OSError):
                    if facts := versions.facts_at(cursor, path):
                        kind = stat.S_IFMT(facts.st_mode)
                        found.new[path] = Version(kind, unkept=versions.REPOSITORY)
                return False
            return self._is_open(path)

        def among(folder: str, names: list[str]) -> list[str]:
            above = os.path.join(start, *folder.split("/")[1:], "")
            return [n for n in names if not n.startswith(SCRATCH_PREFIX) and is_tracked(above + n)]

        def wants(path: str, _: str, facts: os.stat_result) -> bool:
            is_folder, known = stat.S_ISDIR(facts.st_mode), old.get(path)
            is_ignored = ignores and path != top and ignores.covers(path, is_folder=is_folder)
            # What is kept stays so, or one line in .gitignore would hide any change.
            if is_ignored and not (known and not known.unkept):
                found.new[path] = Version.outside(facts, versions.IGNORED)
                return False
            if is_folder:
                found.new[path] = Version.outside(facts)
                self._enter(path)
                left.discard(path)
            else:
                found.facts[path] = facts
                if facts.st_nlink > 1:
                    found.linked[path] = file_version(facts) if is_past(facts.st_ctime_ns) else ()
            return True

        def omit(path: str, error: Failure) -> None:
            if versions.is_absence(error):
                found.new.pop(path, None)
            elif isinstance(error, OSError):
                mode = (found.new.get(path) or old.get(path) or Version(stat.S_IFREG)).mode
                found.new[path] = Version(mode, unkept=versions.UNREADABLE)

        for number, _ in enumerate(
            walk(start, "", wants, among, omit) if is_tracked(start) else ()
        ):
            if not number % _BATCH_FILES:
                check()
            if len(found.new) + len(found.facts) > room:
                raise MeshError(
                    Code.TOO_LARGE,
                    f"has more than {self._limits.undo_files:,} files (limits.undo_files)",
                )
        for folder in left:
            self._entered.discard(folder)
            self._unwatched.discard(folder)
            if self._watches:
                self._watches.remove(folder)

    def _enter(self, folder: str) -> None:
        self._entered.add(folder)
        is_remote = any(within(folder, mount) for mount in self._mounts)
        if self._watches and not is_remote and self._watches.add(folder):
            self._unwatched.discard(folder)
        else:
            self._unwatched.add(folder)

    def _read(self, found: _Survey, others: int, check: Callable[[], None]) -> dict[str, Version]:
        """Give each listed file its version, and keep contents: the smallest, if not all fit.

        Returns how those files look from outside that were not kept before.
        """
        room = self._limits.undo_mib * MIB // _SHARE_OF_STORE - others
        largest = self._limits.undo_file_mib * MIB
        for size in sorted(facts.st_size for facts in found.facts.values()):
            if (room := room - size) < 0:
                largest = min(largest, size - 1)
                break
        batch, weight, outside = dict[bytes, bytes](), 0, {}
        with Cursor() as cursor, Digests(self._protected().home) as digests:
            for path, facts in found.facts.items():
                if (known := found.old.get(path)) and known.unkept:
                    outside[path] = Version.outside(facts, known.unkept)
                if known and self._read_as.get(path) == (file_version(facts), known):
                    found.new[path] = known
                    continue
                if version := versions.recalled(facts, digests, self._store.size_of):
                    found.new[path] = version
                    continue
                is_settled = is_past(facts.st_ctime_ns)
                try:
                    most = max(largest, known.size if known and not known.unkept else 0)
                    version, content = versions.read_version(cursor, path, facts, most, digests)
                except (OSError, MeshError) as error:
                    if not versions.is_absence(error):
                        found.new[path] = Version.outside(facts, versions.UNREADABLE)
                    continue
                found.new[path] = version
                if version.has_content:
                    if is_settled and os.path.dirname(path) in self._unwatched:
                        self._read_as[path] = file_version(facts), version
                    batch[version.digest], weight = content, weight + len(content)
                if len(batch) >= _BATCH_FILES or weight > _BATCH_BYTES:
                    self._store.keep(batch)
                    batch, weight = {}, 0
                    check()
        self._store.keep(batch)
        return outside

    def _is_open(self, path: str) -> bool:
        protected = self._protected()
        if protected.is_state(path) or protected.secret(path):
            return False
        if self.tracked.passing:
            return not any(map(_is_git, path.split(os.sep)))
        if protected.runs_later(path):  # A sandbox keeps it read-only, and so would an undo.
            return False
        return not any(rule.covers(path) for rule in self._rules)


def _is_git(name: str) -> bool:
    return name.lower() == ".git"


def _unasked(folder: str, asked: set[str]) -> list[str]:
    """`folder` and those above it, from the top, as far as they are not in `asked` yet."""
    folders = []
    while folder not in asked:
        folders.append(folder)
        asked.add(folder)
        folder = os.path.dirname(folder)
    return folders[::-1]


def _kept_bytes(files: dict[str, Version]) -> int:
    return sum(version.size for version in files.values() if not version.unkept)


def _changes(
    news: dict[str, Version | None], found: _Survey, outside: dict[str, Version]
) -> Iterator[Change]:
    """The differences that are changes, and not just things that came into sight or left it."""
    both = (found.old, found.new)
    dark = {p for files in both for p in news if (v := files.get(p)) and v.is_folder and v.unkept}
    for path, new in sorted(news.items()):
        old = found.old.get(path)
        if is_beneath(path, dark) or (old and outside.get(path) == old):
            continue
        if not (old and new and old.is_folder and old.mode == new.mode):
            yield Change(path, old, new)


def is_beneath(path: str, folders: Container[str]) -> bool:
    while folders and path != (path := os.path.dirname(path)):
        if path in folders:
            return True
    return False
