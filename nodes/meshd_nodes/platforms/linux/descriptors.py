"""Two calls that `os` lacks in a Python built for old systems too, such as conda's."""

import os
import sys
from typing import Final

_PIDFD_OPEN: Final = 434
_MFD_CLOEXEC: Final = 1


def pidfd_open(pid: int) -> int:
    if sys.platform == "linux" and hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _from_libc("syscall", _PIDFD_OPEN, pid, 0)


def memfd_create(name: str) -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _from_libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def _from_libc(function: str, *arguments: int | bytes) -> int:
    import ctypes

    descriptor: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
