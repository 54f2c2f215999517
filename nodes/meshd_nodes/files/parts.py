"""Files that are arriving. Each has a hidden name until it is whole and on the disk."""

import errno
import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, Self

from meshd_nodes.files.opening import look
from meshd_nodes.files.permissions import inherit, keep_owner, no_wider
from meshd_nodes.files.replacing import create, part_name
from meshd_nodes.platforms import host
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError

RESUMABLE: Final = 1024 * 1024  # A smaller file is sent again from its start.
SYNCED_LATER: Final = sys.platform == "linux"  # Only it can sync one whole file system.
_LOCK_SECONDS: Final = 30


def part_of(name: str) -> str:
    """The hidden name of a file's part. It is always the same, so the next copy can resume."""
    return part_name(hashlib.sha256(name.encode(errors="surrogatepass")).digest())


def collision() -> MeshError:
    return MeshError(Code.CONFLICT, "Another copy wrote it at the same time. Try again.")


def _start_afresh(folder: int, name: str) -> int:
    try:
        return create(folder, part_of(name))
    except FileExistsError:
        fs.unlink(part_of(name), dir_fd=folder)
        return create(folder, part_of(name))


def claim(folder: int, name: str, check: Callable[[], None]) -> int:
    """Open a part that may hold an earlier start. The copy that left it may still be stopping."""
    part, deadline = part_of(name), time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        if (found := look(folder, part)) and not _is_ours(found):
            fs.unlink(part, dir_fd=folder)
        file = fs.open(part, os.O_RDWR | os.O_CREAT | fs.O_NOFOLLOW, 0o600, dir_fd=folder)
        if _lock(file):
            facts, named = os.fstat(file), look(folder, part)
            if facts.st_nlink == 1 and named and os.path.samestat(facts, named):
                return file
        os.close(file)
        check()
        time.sleep(0.05)
    raise MeshError(Code.BUSY, "Another copy is writing it. Try again when that has ended.")


def _is_ours(part: os.stat_result) -> bool:
    if sys.platform != "win32" and part.st_uid != os.geteuid():
        return False
    return stat.S_ISREG(part.st_mode) and part.st_nlink == 1 and bool(part.st_mode & stat.S_IWUSR)


def _lock(file: int) -> bool:
    try:
        return host.try_lock(file)
    except OSError:  # This file system has no locks.
        return True


def set_mode_and_time(file: int, mode: int, mtime: int) -> None:
    """Set both, unless the file system has no modes or the folder is another user's."""
    try:
        fs.utime(file, ns=(time.time_ns(), mtime))
        fs.fchmod(file, mode)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise


class Part:
    """A file as it is written. If the copy breaks off, only a resumable one stays."""

    def __init__(self, folder: int, name: str, resumable: bool, check: Callable[[], None]) -> None:
        self.file = claim(folder, name, check) if resumable else _start_afresh(folder, name)
        self.keep = resumable
        self._folder = folder
        self._name = name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # On a full disk, it would only be in the way.
        if not self.keep or isinstance(error, OSError):
            with suppress(OSError):
                fs.unlink(part_of(self._name), dir_fd=self._folder)
        os.close(self.file)

    def complete(self, mode: int, mtime: int) -> os.stat_result:
        """Set its mode and time. It gives no more access than the file that it will replace."""
        old = look(self._folder, self._name)
        if old and stat.S_ISREG(old.st_mode):
            keep_owner(self.file, old)
            mode = inherit(self.file, self._folder, self._name, old, no_wider(mode, old))
        set_mode_and_time(self.file, mode, mtime)
        if not SYNCED_LATER:
            fs.fsync(self.file)
        self.keep = True
        return os.fstat(self.file)
