"""The folders and links of an arriving tree."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from meshd_nodes.files.opening import Cursor, kind_of, listable
from meshd_nodes.files.parts import part_of, set_mode_and_time
from meshd_nodes.files.permissions import no_wider
from meshd_nodes.files.walking import Failure
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import CONTENTS, Entry

_FOLDER_MODE: Final = 0o3777


class Folders:
    """Makes the folders of a copy, and gives them their modes and times at `finish`.

    Filling a folder changes its time and needs it writable, so those are set last. What others may
    do is set first. It then holds while files arrive, and after an interruption.
    """

    def __init__(self, touched: Callable[[str, int], None]) -> None:
        self._touched = touched
        self._settings: list[tuple[str, int, int]] = []

    def enter(
        self, parent: int, name: str, real: str, entry: Entry, found: os.stat_result | None
    ) -> bool:
        """See that the entry's folder exists and can be filled. True if it had to be made."""
        mode = entry.mode & _FOLDER_MODE
        if not found:
            fs.mkdir(name, mode | stat.S_IRWXU, dir_fd=parent)
            self._touched(os.path.dirname(real), os.fstat(parent).st_dev)
            present = fs.lstat(name, dir_fd=parent).st_mode
            mode |= present & stat.S_ISGID  # From its parent, whose group it passes on.
        elif entry.path == CONTENTS:  # Only what it holds was asked for.
            return False
        else:
            present, mode = found.st_mode, no_wider(mode, found)
        if stat.S_IMODE(present) != mode | stat.S_IRWXU:
            with suppress(OSError), listable(parent, name) as folder:  # `finish` reports it.
                fs.fchmod(folder, mode | stat.S_IRWXU)
        self._settings.append((real, mode, entry.mtime))
        return not found

    def finish(self, omit: Callable[[str, Failure], None]) -> None:
        with Cursor() as cursor:
            for real, mode, mtime in reversed(self._settings):
                try:
                    parent, name = cursor.at(real)
                    facts = fs.lstat(name, dir_fd=parent)
                    if (facts.st_mode, facts.st_mtime_ns) != (stat.S_IFDIR | mode, mtime):
                        with listable(parent, name) as folder:
                            set_mode_and_time(folder, mode, mtime)
                        self._touched(real, facts.st_dev)
                except OSError as error:
                    omit(real, error)


def require_folder(found: os.stat_result) -> None:
    if not stat.S_ISDIR(found.st_mode):
        raise _in_the_way(found, "folder")


def has_link(folder: int, name: str, entry: Entry, found: os.stat_result | None) -> bool:
    """Whether what was `found` is the entry's link. Raises unless a link could replace it."""
    if found and stat.S_ISLNK(found.st_mode):
        return fs.readlink(name, dir_fd=folder) == entry.detail
    if found and not stat.S_ISREG(found.st_mode):
        raise _in_the_way(found, "link")
    return False


def make_link(folder: int, name: str, entry: Entry) -> None:
    """Make the entry's link, in place of any file or link."""
    part = part_of(name)
    with suppress(FileNotFoundError):
        fs.unlink(part, dir_fd=folder)
    fs.symlink(entry.detail, part, dir_fd=folder)
    fs.utime(part, ns=(time.time_ns(), entry.mtime), dir_fd=folder, follow_symlinks=False)
    fs.rename(part, name, src_dir_fd=folder, dst_dir_fd=folder)


def _in_the_way(found: os.stat_result, wanted: str) -> MeshError:
    return MeshError(
        Code.CONFLICT, f"A {kind_of(found)} is where this {wanted} should go. Move it away first."
    )
