"""Giving files that have arrived their real names, once they are on the disk."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from meshd_nodes.files.digests import Digests
from meshd_nodes.files.opening import Cursor, listable, look, open_file, stamp
from meshd_nodes.files.parts import RESUMABLE, SYNCED_LATER, collision, part_of
from meshd_nodes.files.walking import Failure
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.descriptors import syncfs
from meshd_nodes.platforms.syncs import NEEDS_FLUSH, flush_drive
from meshd_protocol.errors import MeshError

_SYNCED_SINGLY: Final = 16
_BATCH_FILES: Final = 8192
_BATCH_BYTES: Final = 256 * 1024 * 1024
_BATCH_SECONDS: Final = 5


class Arrivals:
    """Complete parts that wait for their names. A batch shares one sync, and is then renamed."""

    def __init__(
        self, omit: Callable[[str, Failure], None], digests: Digests | None = None
    ) -> None:
        self.files = 0  # That have their names.
        self._omit = omit
        self._digests = digests
        self._waiting: list[tuple[str, tuple[int, ...], bytes]] = []
        self._bytes = 0
        self._due = 0.0
        self._changed: dict[int, str] = {}  # A folder on each file system that was written to.
        self._unsynced: set[str] | None = set()  # Changed folders, until they are too many.

    def add(self, real: str, facts: os.stat_result, digest: bytes = b"") -> None:
        """Take a complete part. The batch is published when it is full or old enough."""
        if not self._waiting:
            self._due = time.monotonic() + _BATCH_SECONDS
        self._waiting.append((real, stamp(facts), digest))
        self._bytes += facts.st_size
        self.touched(real.rpartition(os.sep)[0], facts.st_dev)
        full = len(self._waiting) >= _BATCH_FILES or self._bytes >= _BATCH_BYTES
        if full or time.monotonic() > self._due:
            self.publish()

    def touched(self, folder: str, device: int) -> None:
        """Note a folder that has changed, for `sync_folders`."""
        self._changed.setdefault(device, folder)
        if self._unsynced is not None:
            self._unsynced.add(folder)
            if len(self._unsynced) > _SYNCED_SINGLY:
                self._unsynced = None

    def publish(self) -> None:
        """Sync the parts that wait, and give each its name. A failure goes to `omit`."""
        together = len(self._waiting) > _SYNCED_SINGLY and self._sync_file_systems()
        self._flush_drives()
        # A few small files are read again in less time than their digests take to settle.
        digests = self._digests if together or self._bytes > 16 * RESUMABLE else None
        with Cursor() as cursor:
            for real, expected, digest in self._waiting:
                try:
                    folder, name = cursor.at(real)
                    self._name(folder, name, expected, synced=together)
                    named = digests and digest and look(folder, name)
                    if digests and named and stamp(named) == expected:
                        digests.written(named, digest)
                except (OSError, MeshError) as error:
                    self._omit(real, error)
        self._waiting, self._bytes = [], 0

    def sync_folders(self) -> None:
        if self._unsynced is not None:
            for folder in self._unsynced:
                _with_folder(folder, fs.fsync)
        elif not self._sync_file_systems():
            fs.sync()
        self._flush_drives()

    def discard(self) -> None:
        """Delete the parts that wait. Large ones stay, for the next copy to resume."""
        with Cursor() as cursor:
            for real, expected, _ in self._waiting:
                with suppress(OSError):
                    folder, name = cursor.at(real)
                    found = fs.lstat(part_of(name), dir_fd=folder)
                    if stamp(found) == expected and found.st_size < RESUMABLE:
                        fs.unlink(part_of(name), dir_fd=folder)

    def _name(self, folder: int, name: str, expected: tuple[int, ...], *, synced: bool) -> None:
        part = part_of(name)
        if SYNCED_LATER and not synced:
            _sync_file(folder, part)
        found = look(folder, part)
        if not found or stamp(found) != expected:
            raise collision()
        try:
            fs.rename(part, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            fs.unlink(part, dir_fd=folder)
            raise
        self.files += 1

    def _flush_drives(self) -> None:
        if NEEDS_FLUSH:
            for folder in self._changed.values():
                _with_folder(folder, flush_drive)

    def _sync_file_systems(self) -> bool:
        if SYNCED_LATER:
            for folder in self._changed.values():
                _with_folder(folder, syncfs)
        return SYNCED_LATER


def _with_folder(real: str, sync: Callable[[int], None]) -> None:
    try:
        with Cursor() as cursor, listable(*cursor.at(real)) as folder:
            sync(folder)
    except (PermissionError, FileNotFoundError):  # A drop box can be written to but not opened.
        fs.sync()


def _sync_file(folder: int, name: str) -> None:
    try:
        with suppress(FileNotFoundError), open(open_file(folder, name)[0], "rb") as file:
            fs.fsync(file.fileno())
    except PermissionError:  # Its new mode does not let us read it.
        fs.sync()
