"""Calls that `os` lacks, some only in a Python built for old systems too, such as conda's."""

import os
import struct
import sys
from functools import cache
from typing import Any, Final

_PIDFD_OPEN: Final = 434
_OPENAT2: Final = 437
_MFD_CLOEXEC: Final = 1
O_CLOEXEC: Final[int] = getattr(os, "O_CLOEXEC", 0)
_RESOLVE_NO_SYMLINKS: Final = 4
_AT_SYMLINK_NOFOLLOW: Final = 0x100
_STATX_BTIME: Final = 0x800


def pidfd_open(pid: int) -> int:
    if sys.platform == "linux" and hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return from_libc("syscall", _PIDFD_OPEN, pid, 0)


def memfd_create(name: str) -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return from_libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def syncfs(descriptor: int) -> None:
    from_libc("syncfs", descriptor)


def open_without_links(path: str, flags: int) -> int:
    """Open an absolute path. It fails if any part of it is a link, and before Linux 5.6."""
    if "\0" in path:  # C would take it for the end.
        raise ValueError("embedded null byte")
    how = struct.pack("3Q", flags | O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return from_libc("syscall", _OPENAT2, -1, os.fsencode(path), how, len(how))


def birth_ns(folder: int, name: str) -> int | None:
    """When a file was made, which no rename or copy of its times changes. None if not known."""
    import ctypes

    found = ctypes.create_string_buffer(256)
    try:
        from_libc("statx", folder, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
    except (OSError, AttributeError):  # musl has it since 1.2.5.
        return None
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", found)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else None


def from_libc(function: str, *arguments: object) -> int:
    """Call a function of the C library. A negative result raises `OSError`."""
    libc, get_errno = _libc()
    result: int = getattr(libc, function)(*arguments)
    if result < 0:
        raise OSError(get_errno(), os.strerror(get_errno()))
    return result


@cache
def _libc() -> tuple[Any, Any]:
    import ctypes

    return ctypes.CDLL(None, use_errno=True), ctypes.get_errno
