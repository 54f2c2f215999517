"""Applying a set of changes: all of them, or none.

New contents are first written beside their places. Only when all are on the disk does the store
say that the set has begun, and files are renamed into place. After a crash, `finish` clears away
a set that had not begun, and completes one that had.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Final

from meshd_nodes.files.opening import Cursor, listable, sync_folder, unguarded, version
from meshd_nodes.files.parts import SYNCED_LATER
from meshd_nodes.files.permissions import inherit, keep_owner
from meshd_nodes.files.replacing import create, part_name, write_all
from meshd_nodes.files.walking import explained
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.versions import Change, Version, facts_at, read_version
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.descriptors import syncfs
from meshd_nodes.platforms.syncs import sync_data
from meshd_protocol.errors import MeshError

CHANGED: Final = "has changed since"
_SYNCED_SINGLY: Final = 16


class ChangeSet:
    """Changes whose contents are in the store, as they stand against the files now.

    Each is `done` already, `ready`, or in `conflicts` with why, which completes "it ...".
    A folder that is to go, but holds what is not, is in `staying` with the names of that.
    """

    def __init__(self, store: Store, changes: Sequence[Change], *, resumed: bool = False) -> None:
        self.done: list[Change] = []
        self.ready: list[Change] = []
        self.conflicts: dict[str, str] = {}
        self.staying: dict[str, list[str]] = {}
        self._store = store
        self._resumed = resumed
        self._facts: dict[str, os.stat_result | None] = {}
        with Cursor() as cursor:
            for change in sorted(changes, key=lambda change: change.path.split(os.sep)):
                try:
                    self._sort(cursor, change)
                except (OSError, MeshError) as error:
                    self.conflicts[change.path] = f"cannot be read: {_cause(error)}"
            ready = {change.path: change for change in self.ready}
            self._spare_folders(cursor, ready)
            for change in [*ready.values()]:
                if why := self._obstacle(cursor, change, ready):
                    self.conflicts[change.path] = why
                    del ready[change.path]
            if self.conflicts:  # What has just been left keeps its folders too.
                self._spare_folders(cursor, ready)
        self.ready = [*ready.values()]

    def apply(self, id: str, check: Callable[[], None], turn: int | None = None) -> None:
        """Make the `ready` changes. Once `check` has last returned, it goes on to the end.

        A file that is written to meanwhile is left, and added to `conflicts`. With a `turn`, the
        changes are recorded as its own as they begin, so they can be undone after a crash too.
        """
        if not self.ready:
            return
        self._store.set_applying(id, self.ready, begun=self._resumed)
        left = self.ready
        try:
            parts = self._stage(id, check)
            check()
            with self._store.transaction():
                self._store.set_applying(id, self.ready, begun=True)
                if turn is not None:
                    self._store.add_changes(turn, self.ready)
            self._store.sync()  # With the contents that are about to be replaced.
            self._replace(parts)
            left = [change for change in left if change.path in self.conflicts]
        finally:
            _clear(id, left)
            self._store.drop_applying(id)

    @property
    def _is_batch(self) -> bool:
        """Whether one sync of the whole file system takes the place of one for each file."""
        return SYNCED_LATER and len(self.ready) > _SYNCED_SINGLY

    def _sort(self, cursor: Cursor, change: Change) -> None:
        path, before, after, _ = change
        facts = self._facts[path] = facts_at(cursor, path)
        sizes = [each.size for each in (before, after) if each]
        now = facts and read_version(cursor, path, facts, max(sizes))[0]
        is_between = self._resumed and not now and _is_folder(before) != _is_folder(after)
        if now == after or (_is_folder(now) and _is_folder(after) and not _is_folder(before)):
            self.done.append(change)
        elif now == before or is_between or (_is_folder(now) and _is_folder(before)):
            self.ready.append(change._replace(before=now))
        else:
            self.conflicts[path] = CHANGED

    def _spare_folders(self, cursor: Cursor, ready: dict[str, Change]) -> None:
        """Move the folders that would not be empty from `ready` to `staying`."""
        for path, before, after, _ in reversed([*ready.values()]):
            if _is_folder(before) and not after:
                with suppress(OSError):  # Its removal will tell.
                    if names := _remaining(cursor, path, ready):
                        self.staying[path] = names
                        del ready[path]

    def _obstacle(self, cursor: Cursor, change: Change, ready: Mapping[str, Change]) -> str:
        """What would keep a change from being made, once those above it have been."""
        path, before, after, _ = change
        above = os.path.dirname(path)
        try:
            while not ((facts := facts_at(cursor, above)) and stat.S_ISDIR(facts.st_mode)):
                will_be = ready[above].after if above in ready else None
                if (facts or will_be) and not _is_folder(will_be):
                    return f"needs the folder {above}, where there is now a file"
                above = os.path.dirname(above)
            folder, name = cursor.at(above)
            if above not in ready and not fs.access(name, os.W_OK | os.X_OK, dir_fd=folder):
                return "is in a read-only folder"
            becomes_file = _is_folder(before) and after and not after.is_folder
            if becomes_file and _remaining(cursor, path, ready):
                return "is now a folder with other files in it"
        except OSError as error:
            return f"cannot be reached: {_cause(error)}"
        return ""

    def _stage(self, id: str, check: Callable[[], None]) -> dict[str, str]:
        """Write each new content, as near to its place as folders exist. Returns where."""
        files = [(c.path, c.after) for c in self.ready if c.after and not c.after.is_folder]
        parts = {}
        with Cursor() as cursor, Cursor() as above:
            for path, before, after, _ in self.ready:
                if before and after and before.is_folder and after.is_folder:
                    _set_mode(cursor, path, before.mode | stat.S_IRWXU)
            for path, after in files:
                check()
                folder = os.path.dirname(path)
                while not ((facts := facts_at(above, folder)) and stat.S_ISDIR(facts.st_mode)):
                    folder = os.path.dirname(folder)
                parts[path] = os.path.join(folder, _part(id, path))
                try:
                    self._write(*cursor.at(parts[path]), path, after, sync=not self._is_batch)
                except OSError as error:
                    raise explained(path, error) from None
        if self._is_batch:
            _sync({os.path.dirname(part) for part in parts.values()}, whole=True)
        return parts

    def _write(self, folder: int, part: str, path: str, new: Version, *, sync: bool) -> None:
        content, old, mode = self._store.content(new), self._facts[path], stat.S_IMODE(new.mode)
        if new.is_link:
            return fs.symlink(os.fsdecode(content), part, dir_fd=folder)
        file = create(folder, part)
        try:
            write_all(file, content)
            if old and stat.S_ISREG(old.st_mode):
                keep_owner(file, old)
                mode = inherit(file, folder, os.path.basename(path), old, mode)
            fs.fchmod(file, mode)
            return sync_data(file) if sync else None
        finally:
            os.close(file)

    def _replace(self, parts: Mapping[str, str]) -> None:
        """Remove from the bottom up, put in place from the top down, and set folders' modes."""
        with Cursor() as cursor, Cursor(unguarded) as making, Cursor() as staged:
            for path, before, after, _ in reversed(self.ready):
                if before and (not after or before.is_folder != after.is_folder):
                    self._attempt(path, self._remove, cursor, path, before)
            for path, _, after, _ in self.ready:
                if after and path not in self.conflicts:
                    self._attempt(path, self._put, making, staged, path, parts.get(path, ""))
        with Cursor() as cursor:
            for path, _, after, _ in reversed(self.ready):
                if after and after.is_folder and path not in self.conflicts:
                    self._attempt(path, _set_mode, cursor, path, after.mode)
        _sync({os.path.dirname(change.path) for change in self.ready}, whole=self._is_batch)

    def _attempt(self, path: str, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except OSError as error:
            self.conflicts[path] = f"could not be written: {_cause(error)}"

    def _remove(self, cursor: Cursor, path: str, before: Version) -> None:
        folder, name = cursor.at(path)
        if before.is_folder:
            try:
                fs.rmdir(name, dir_fd=folder)
                self._facts[path] = None
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                self.staying[path] = _remaining(cursor, path, {})
        elif self._is_untouched(cursor, path):
            fs.unlink(name, dir_fd=folder)
            self._facts[path] = None

    def _put(self, cursor: Cursor, staged: Cursor, path: str, part: str) -> None:
        folder, name = cursor.at(path)
        if not part:
            with suppress(FileExistsError):
                fs.mkdir(name, stat.S_IRWXU, dir_fd=folder)
        elif self._is_untouched(cursor, path):
            source, part = staged.at(part)
            fs.rename(part, name, src_dir_fd=source, dst_dir_fd=folder)

    def _is_untouched(self, cursor: Cursor, path: str) -> bool:
        now, seen = facts_at(cursor, path), self._facts[path]
        if (now and version(now)) == (seen and version(seen)):
            return True
        if now and seen and now.st_nlink < seen.st_nlink and version(now)[:3] == version(seen)[:3]:
            return True  # Another name of the same file was replaced.
        self.conflicts[path] = CHANGED
        return False


def finish(store: Store, id: str, changes: Sequence[Change], *, begun: bool) -> None:
    """Settle a set of changes that a crash has cut short."""
    _clear(id, changes)
    if begun:
        ChangeSet(store, changes, resumed=True).apply(id, lambda: None)
    store.drop_applying(id)


def _clear(id: str, changes: Sequence[Change]) -> None:
    """Remove the new contents that have not been put in place."""
    with Cursor() as cursor:
        for path, _, after, _ in changes:
            part, folder = _part(id, path), path
            while after and folder != (folder := os.path.dirname(folder)):
                with suppress(OSError):
                    fs.unlink(part, dir_fd=cursor.at(os.path.join(folder, part))[0])
                    break


def _remaining(cursor: Cursor, path: str, ready: Mapping[str, Change]) -> list[str]:
    """The names in a folder that none of the `ready` changes removes."""
    with listable(*cursor.at(path)) as opened:
        inside = {name: ready.get(os.path.join(path, name)) for name in fs.listdir(opened)}
    return sorted(name for name, change in inside.items() if not change or change.after)


def _part(id: str, path: str) -> str:
    return part_name(hashlib.sha256(os.fsencode(f"{id} {path}")).digest())


def _is_folder(each: Version | None) -> bool:
    return bool(each and each.is_folder)


def _set_mode(cursor: Cursor, path: str, mode: int) -> None:
    with listable(*cursor.at(path)) as folder:
        fs.fchmod(folder, stat.S_IMODE(mode))


def _sync(folders: set[str], *, whole: bool) -> None:
    """Put the folders on the disk, or the `whole` of their file systems."""
    devices = set()
    with Cursor() as cursor:
        for path in folders:
            with suppress(FileNotFoundError, NotADirectoryError), listable(*cursor.at(path)) as it:
                if not whole:
                    sync_folder(it)
                elif (device := os.fstat(it).st_dev) not in devices:
                    devices.add(device)
                    syncfs(it)


def _cause(error: OSError | MeshError) -> str:
    return getattr(error, "strerror", None) or str(error)
