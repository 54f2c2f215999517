"""Whether a file can change without its change time showing it."""

import signal
import sys
from typing import Final

from meshd_nodes.platforms.linux.descriptors import from_libc

# ext4, XFS, Btrfs and F2FS move the change time at the first write through a new mapping. tmpfs
# does not, and an overlay or a network hides its writers.
_LOCAL_DISKS: Final = (0xEF53, 0x58465342, 0x9123683E, 0xF2F52010)


def is_on_local_disk(file: int) -> bool:
    """Whether an open file is on a file system that stamps every kind of write."""
    if sys.platform != "linux":
        return False
    import ctypes

    try:
        from_libc("fstatfs", file, facts := (ctypes.c_ulong * 32)())
    except OSError:
        return False
    return facts[0] in _LOCAL_DISKS


def shows_every_write(file: int) -> bool:
    """Whether the next write to an open file, of any kind, will move its change time.

    False if that is not known: on other systems, for another user's file, and while a program has
    it open for writing, since a mapped page that is already dirty is written to in silence.
    """
    if sys.platform != "linux" or not is_on_local_disk(file):
        return False
    import fcntl

    try:
        # A writer that came in this instant would send us SIGIO, which kills. SIGURG is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # Refused while there is a writer.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True
