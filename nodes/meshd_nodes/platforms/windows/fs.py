"""What `os` lacks on Windows: calls relative to a folder's descriptor, which follow no link.

An open folder cannot be moved or deleted, so its path stands in for its descriptor. Whatever is
opened is then asked for its own path, which must be the one that was meant.
"""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Final

from meshd_nodes.platforms.windows import host
from meshd_nodes.platforms.windows.names import require_plain_name
from meshd_protocol.errors import Code, MeshError

assert sys.platform == "win32"

import _winapi
import msvcrt

import pywintypes
import win32file
import win32security

O_DIRECTORY: Final = 1 << 30
O_NOFOLLOW: Final = 0  # No link is ever followed.
O_NONBLOCK: Final = 0
O_NOCTTY: Final = 0

_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_SHARE_USE, _SHARE_DELETE = 0x3, 0x4
_FOLDERS_TOO: Final = 0x02000000
_LEADS_ELSEWHERE: Final = 0x20000000  # In the tag of a link or a junction, not of a cloud file.

pread = host.read_at


def open(name: str, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    path = name if dir_fd is None else _path(dir_fd, name)
    if os.path.lexists(path) and os.lstat(path).st_reparse_tag & _LEADS_ELSEWHERE:
        raise OSError(errno.ELOOP, "It is a link or a junction", name)
    access = 0 if flags & os.O_WRONLY else _winapi.GENERIC_READ
    access |= _winapi.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0
    share = _SHARE_USE | (0 if flags & O_DIRECTORY else _SHARE_DELETE)
    creating = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS
    how = creating if flags & os.O_CREAT else _OPEN_EXISTING
    with _as_os_error():
        handle = win32file.CreateFile(path, access, share, None, how, _FOLDERS_TOO, None)
    file = msvcrt.open_osfhandle(int(handle.Detach()), os.O_NOINHERIT)
    try:
        if dir_fd is not None and os.path.normcase(_where(file)) != os.path.normcase(path):
            raise OSError(errno.ELOOP, "It leads elsewhere", name)
        if flags & O_DIRECTORY and not stat.S_ISDIR(os.fstat(file).st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", name)
    except BaseException:
        os.close(file)
        raise
    return file


def lstat(name: str, *, dir_fd: int) -> os.stat_result:
    return os.lstat(_path(dir_fd, name))


def access(name: str, mode: int, *, dir_fd: int) -> bool:
    return os.access(_path(dir_fd, name), mode)


def readlink(name: str, *, dir_fd: int) -> str:
    return os.readlink(_path(dir_fd, name))


def mkdir(name: str, mode: int = 0o777, *, dir_fd: int) -> None:
    os.mkdir(_path(dir_fd, name))


def unlink(name: str, *, dir_fd: int) -> None:
    os.unlink(_path(dir_fd, name))


def rmdir(name: str, *, dir_fd: int) -> None:
    os.rmdir(_path(dir_fd, name))


def rename(old: str, new: str, *, src_dir_fd: int, dst_dir_fd: int) -> None:
    """Rename. A file that is replaced passes on its access list, which stands for its mode."""
    source, target = _path(src_dir_fd, old), _path(dst_dir_fd, new)
    if os.path.isfile(target) and not os.path.islink(target):
        part = win32security.DACL_SECURITY_INFORMATION
        with _as_os_error():
            win32security.SetFileSecurity(source, part, win32security.GetFileSecurity(target, part))
    os.replace(source, target)


def listdir(folder: int) -> list[str]:
    return os.listdir(_where(folder))


def scandir(folder: int) -> AbstractContextManager[Iterator[os.DirEntry[str]]]:
    return os.scandir(_where(folder))


def fsync(file: int) -> None:
    if not stat.S_ISDIR(os.fstat(file).st_mode):  # NTFS journals a folder's changes by itself.
        os.fsync(file)


def fchmod(file: int, mode: int) -> None:
    os.chmod(_where(file), mode)


def utime(file: int | str, *, ns: tuple[int, int], **_: object) -> None:
    """Set the times of a descriptor. Names are only given for links, and none is made here."""
    os.utime(_where(int(file)), ns=ns)


def symlink(target: str, name: str, *, dir_fd: int) -> None:
    raise OSError(errno.EPERM, "Links are not made on Windows", name)


def sync() -> None:
    """Do nothing: each file has been synced already."""


def fchown(file: int, user: int, group: int) -> None:
    """Do nothing: every file shows the same ids here."""


def _path(folder: int, name: str) -> str:
    if name == ".":
        return _where(folder)
    require_plain_name(name)
    path = os.path.join(_where(folder), name)
    if "~" in name and os.path.exists(path):
        with _as_os_error():
            long_name = os.path.basename(win32file.GetLongPathName(path))
        if long_name.lower() != name.lower():
            raise MeshError(Code.INVALID, f"'{name}' is a short name for another file.")
    return path


def _where(file: int) -> str:
    handle: Any = msvcrt.get_osfhandle(file)
    with _as_os_error():
        return str(win32file.GetFinalPathNameByHandle(handle, 0))


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), None, error.winerror) from None
