"""Putting a file on the disk for good."""

import os
import sys
from typing import Final

NEEDS_FLUSH: Final = sys.platform == "darwin"
_fdatasync: Final = getattr(os, "fdatasync", os.fsync)


def sync_data(file: int) -> None:
    """Make a file's content and size outlast a power cut."""
    _fdatasync(file)
    flush_drive(file)


def flush_drive(file: int) -> None:
    """Finish each fsync so far on the file's drive. On macOS, that leaves data in its cache."""
    if sys.platform == "darwin":
        import errno
        import fcntl

        try:
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        except OSError as error:  # A network share has no such request.
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
