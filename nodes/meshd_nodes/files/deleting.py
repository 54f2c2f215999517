"""Finding and deleting what a destination holds and its source does not."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Final, NamedTuple

from meshd_nodes.files.exchange import CopyExchange, lasting_identity
from meshd_nodes.files.lookalikes import appearance
from meshd_nodes.files.mount_table import is_mount, mounts
from meshd_nodes.files.opening import Cursor, kind_of, listable, look
from meshd_nodes.files.paths import prefix_of
from meshd_nodes.files.selection import Selection
from meshd_nodes.files.walking import Failure, walk
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import Entry

_EMPTY_SOURCE: Final = (
    "Its source is empty, as a drive that is not mounted would be, or all of it is excluded. So "
    "nothing in it was deleted. To empty it on purpose, remove it with `rm -r`, and copy again."
)


class _Folder(NamedTuple):
    """A folder of the destination whose entries are being offered."""

    prefix: str  # Of their paths.
    real: str
    offered: set[str]


class _Found(NamedTuple):
    real: str
    path: str  # As an entry would have it, and a folder's with a final slash.


class Deletions:
    """Notes a copy's surplus while entries arrive, and deletes it when told to.

    It keeps whatever `admit` refuses for its real path and kind, what either end excludes, other
    file systems, the source itself, and the folders that hold any of these. It also keeps the whole
    copy of a source that is empty, and tells `omit` of that.
    """

    def __init__(
        self,
        selection: Selection,
        admit: Callable[[str, str], None],
        omit: Callable[[str, Failure], None],
        touched: Callable[[str, int], None],
    ) -> None:
        self.deleted = 0
        self.kept = 0
        self.empty_sources: set[str] = set()  # Whose copies were kept for that reason.
        self._selection = selection
        self._admit = admit
        self._omit = omit
        self._touched = touched
        self._open: list[_Folder] = []
        self._surplus: list[tuple[str, str]] = []  # Real paths and paths, but none beneath another.
        self._sources: set[str] = set()
        self._empty: dict[str, str] = {}  # The real path of each empty source's copy, by name.
        self._holding: set[str] = set()  # Real paths that stay, and the folders above them.
        self._spared = "\0"  # The last folder that the sender spared.

    def offered(self, entry: Entry) -> None:
        """Note an entry, whatever becomes of it."""
        while self._open and not entry.path.startswith(self._open[-1].prefix):
            self._close(self._open.pop())
        if self._open:
            self._open[-1].offered.add(entry.path[len(self._open[-1].prefix) :].partition("/")[0])
        elif entry.kind == "folder":
            self._sources.add(entry.detail.partition(" ")[2])

    def entered(self, entry: Entry, real: str, facts: os.stat_result) -> None:
        """The last entry is a folder that was there already. Raises if that one is a source."""
        if "/" in entry.path and self._is_source(facts):
            complaint = "It is the source of this copy, and --delete would empty it."
            raise MeshError(Code.CONFLICT, f"{complaint} Rename it first.")
        self._open.append(_Folder(f"{entry.path}/", real, set()))

    def in_the_way(self, entry: Entry, real: str) -> None:
        """The last entry's place is taken by something of another kind."""
        self._surplus.append((real, entry.path))

    def has_surplus(self) -> bool:
        """Ask this once all has been offered."""
        while self._open:
            self._close(self._open.pop())
        return bool(self._surplus)

    def is_gone(self, real: str) -> bool:
        return real not in self._holding

    def delete(self, exchange: CopyExchange, *, dry_run: bool) -> None:
        found = (each for surplus in self._surplus for each in self._beneath(*surplus))
        folders: list[_Found] = []
        for real, _ in self._surplus:
            with suppress(OSError):
                self._touched(above := os.path.dirname(real), os.stat(above).st_dev)
        with Cursor() as cursor:

            def remove(each: _Found) -> None:
                if (source := each.path.partition("/")[0]) in self._empty:
                    return self._keep_for_empty(source, each.real)
                try:
                    if dry_run:
                        slash = "/" if each.path[-1] == "/" else ""
                        exchange.say(copy.CHANGE, "delete", each.real + slash)
                    else:
                        self._remove(cursor, each)
                    self.deleted += 1
                except OSError as error:
                    self._hold(each.real)
                    self._omit(each.real, error)

            while batch := list(islice(found, copy.BATCH)):
                exchange.say(copy.SURPLUS, [each.path for each in batch])
                spared = set(exchange.hear(copy.SPARE)[1])
                for each in batch:
                    if each.path.startswith(self._spared):
                        continue
                    if each.path in spared:
                        self._keep(each.real)
                        self._spared = each.path if each.path[-1] == "/" else self._spared
                    elif each.path[-1] == "/":
                        folders.append(each)
                    else:
                        remove(each)
            for each in reversed(folders):
                exchange.check()
                if self.is_gone(each.real):
                    remove(each)

    @cached_property
    def _mounts(self) -> dict[str, bool]:
        return mounts()

    def _is_source(self, folder: os.stat_result) -> bool:
        return lasting_identity(folder) in self._sources

    def _close(self, folder: _Folder) -> None:
        path = folder.prefix[:-1]
        if not folder.offered and "/" not in path and self._selection.covers_all_of(path):
            self._empty[path] = folder.real
        try:
            with Cursor() as cursor, listable(*cursor.at(folder.real)) as opened:
                others = [name for name in fs.listdir(opened) if name not in folder.offered]
                others = self._selection.among(path, others)
                for name in _distinct(opened, others, folder.offered):
                    self._surplus.append((prefix_of(folder.real) + name, folder.prefix + name))
        except OSError as error:
            self._omit(folder.real, error)

    def _beneath(self, top: str, top_path: str) -> Iterator[_Found]:
        def may_go(real: str, path: str, facts: os.stat_result) -> bool:
            is_folder = stat.S_ISDIR(facts.st_mode)
            if path.startswith(self._spared):
                return False
            is_apart = is_folder and (is_mount(real, self._mounts) or self._is_source(facts))
            with suppress(MeshError):
                copy.parts_of(path)
                self._admit(real, kind_of(facts))
                if not (is_apart or self._selection.excludes(path, is_folder)):
                    return True
            self._keep(real)
            return False

        def omit(real: str, error: Failure) -> None:
            if not isinstance(error, FileNotFoundError):
                self._hold(real)
                self._omit(real, error)

        for real, path, facts in walk(top, top_path, may_go, lambda _, names: sorted(names), omit):
            yield _Found(real, path + ("/" if stat.S_ISDIR(facts.st_mode) else ""))

    def _remove(self, cursor: Cursor, found: _Found) -> None:
        folder, name = cursor.at(found.real)
        remove = fs.rmdir if found.path[-1] == "/" else fs.unlink
        facts = os.fstat(folder)
        try:
            with suppress(FileNotFoundError):
                remove(name, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EACCES or facts.st_mode & stat.S_IWUSR:
                raise
            with listable(folder) as sealed:  # As a copy of Go's modules is.
                fs.fchmod(sealed, stat.S_IMODE(facts.st_mode) | stat.S_IWUSR)
                try:
                    remove(name, dir_fd=folder)
                finally:
                    fs.fchmod(sealed, stat.S_IMODE(facts.st_mode))

    def _keep_for_empty(self, source: str, real: str) -> None:
        self._hold(real)
        if source not in self.empty_sources:
            self.empty_sources.add(source)
            self._omit(self._empty[source], MeshError(Code.INVALID, _EMPTY_SOURCE))

    def _keep(self, real: str) -> None:
        self.kept += 1
        self._hold(real)

    def _hold(self, real: str) -> None:
        while real not in self._holding:
            self._holding.add(real)
            real = os.path.dirname(real)


def _distinct(folder: int, names: list[str], offered: set[str]) -> Iterator[str]:
    """Those names that are not, to a file system that ignores case or accents, an offered one."""
    alike: dict[str, list[str]] = {}
    for name in offered if names else ():
        alike.setdefault(appearance(name), []).append(name)
    for name in names:
        twins = filter(None, (look(folder, twin) for twin in alike.get(appearance(name), ())))
        facts = look(folder, name)
        if facts and not any(os.path.samestat(facts, twin) for twin in twins):
            yield name
