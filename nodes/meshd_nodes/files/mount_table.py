"""Where file systems are mounted."""

import os
import re
import sys
from functools import lru_cache
from typing import Final

_MOUNT: Final = re.compile(rb"^(?:\S+ ){4}(\S+) .*? - (\S+) ", re.MULTILINE)
_REMOTE: Final = re.compile(rb"fuse(\..*)?|nfs4?|cifs|smb3|9p|virtiofs|ceph|afs|lustre|autofs")


def mounts() -> dict[str, bool]:
    """Each mount point, and whether it is remote. Only Linux lists them without touching them."""
    if sys.platform != "linux":
        return {}
    with open("/proc/self/mountinfo", "rb", buffering=0) as table:
        return _parse(table.read())


def is_mount(real: str, table: dict[str, bool]) -> bool:
    """Whether a file system starts here. Only `table` shows a folder bound from the same one."""
    return real in table or os.path.ismount(real)


@lru_cache(maxsize=1)
def _parse(table: bytes) -> dict[str, bool]:
    def unescaped(point: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), point))

    return {unescaped(at): bool(_REMOTE.fullmatch(kind)) for at, kind in _MOUNT.findall(table)}
