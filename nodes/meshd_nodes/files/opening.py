"""Opening real paths so that a link or a rename in between cannot lead elsewhere.

A real path has no symbolic links in it. It is opened one name at a time, from its parent's
descriptor and without following links, so what a policy allowed is what is opened. Linux can do
all of that in one call.
"""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Final, Self

from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.descriptors import open_without_links
from meshd_nodes.platforms.syncs import flush_drive
from meshd_protocol.errors import Code, MeshError

HANDLE: Final = getattr(os, "O_PATH", os.O_RDONLY)  # Enough to name a file, not to read it.
_KINDS: Final = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}

Guard = Callable[[str], None]  # Raises MeshError for a real path that is out of bounds.


def unguarded(real: str) -> None:
    """The `Guard` that lets every path pass."""


def kind_of(facts: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(facts.st_mode), "device")


def look(folder: int, name: str) -> os.stat_result | None:
    """The facts about a name in a folder, without following a link. None if it is missing."""
    try:
        return fs.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def version(facts: os.stat_result) -> tuple[int, ...]:
    """A value that differs once the file has been written to or replaced."""
    changed = facts.st_ctime_ns if os.name == "posix" else 0  # On Windows it is not that.
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, changed


def stamp(facts: os.stat_result) -> tuple[int, ...]:
    """A version without the change time, which also moves with a chmod or a network's close."""
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def require_file(facts: os.stat_result, name: str) -> None:
    if not stat.S_ISREG(facts.st_mode):
        raise MeshError(Code.INVALID, f"{name} is a {kind_of(facts)}, not a regular file.")


def open_file(folder: int, name: str) -> tuple[int, os.stat_result]:
    """Open a regular file for reading, and return its descriptor and its facts.

    Merely opening a device or a pipe can have effects, so it looks first.
    """
    require_file(fs.lstat(name, dir_fd=folder), name)
    return open_seen(folder, name)


def open_seen(folder: int, name: str) -> tuple[int, os.stat_result]:
    """As `open_file`, for what has just been seen to be a regular file."""
    file = fs.open(name, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK | fs.O_NOCTTY, dir_fd=folder)
    try:
        require_file(facts := os.fstat(file), name)
    except BaseException:
        os.close(file)
        raise
    return file, facts


@contextmanager
def listable(folder: int, name: str = ".") -> Iterator[int]:
    """A descriptor that can list, sync and change a folder, which a HANDLE cannot."""
    opened = fs.open(name, os.O_RDONLY | fs.O_DIRECTORY | fs.O_NOFOLLOW, dir_fd=folder)
    try:
        yield opened
    finally:
        os.close(opened)


def open_folder(real: str, may_create: Guard | None = None) -> int:
    """A handle for a real folder. Missing ones are made if `may_create` passes them all."""
    if sys.platform == "linux":
        with suppress(OSError):  # The long way makes what is missing, or tells what is wrong.
            return open_without_links(real, HANDLE | os.O_DIRECTORY)
    names = real.split(os.sep)
    folder = fs.open(names[0] + os.sep, HANDLE)  # The root, or that of a drive.
    try:
        for depth, name in enumerate(names[1:], 2):
            if not name:
                continue
            if may_create and not look(folder, name):
                for end in range(depth, len(names) + 1):  # All of them, or none.
                    may_create(os.sep.join(names[:end]))
                _make_folder(folder, name)
            inner = fs.open(name, HANDLE | fs.O_DIRECTORY | fs.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
    except BaseException:
        os.close(folder)
        raise
    return folder


def _make_folder(parent: int, name: str) -> None:
    try:
        fs.mkdir(name, dir_fd=parent)
    except FileExistsError:  # Another call was quicker.
        return
    sync_folder(parent)


def sync_folder(folder: int) -> None:
    try:
        with listable(folder) as opened:
            fs.fsync(opened)
            flush_drive(opened)
    except PermissionError:  # A drop box can be written to but not opened.
        fs.sync()


class Cursor:
    """Opens the folders that hold real paths, without following a link.

    It keeps the last one open, since the next file is mostly in the same one.
    """

    def __init__(self, may_create: Guard | None = None) -> None:
        self._may_create = may_create
        self._path: str | None = None
        self._folder = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def at(self, real: str) -> tuple[int, str]:
        """A descriptor for the folder that holds `real`, until the next call, and its name."""
        path, _, name = real.rpartition(os.sep)
        if path != self._path:
            self._close()
            self._folder, self._path = open_folder(path, self._may_create), path
        return self._folder, name or "."

    def _close(self) -> None:
        if self._path is not None:
            self._path = None
            os.close(self._folder)


def open_real(real: str, flags: int) -> int:
    """Open a real path, without blocking on a named pipe. Works as the `opener` of `open`."""
    with Cursor() as cursor:
        folder, name = cursor.at(real)
        return fs.open(name, flags | fs.O_NOFOLLOW | fs.O_NONBLOCK, dir_fd=folder)
