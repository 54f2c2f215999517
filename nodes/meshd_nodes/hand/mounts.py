"""The mounts that a program or another machine serves, which can hang or change unseen."""

import os
import re
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from typing import Final

_MOUNT: Final = re.compile(rb"^(?:\S+ ){4}(\S+) .*? - (\S+) ", re.MULTILINE)
_REMOTE: Final = re.compile(rb"fuse(\..*)?|nfs4?|cifs|smb3|9p|virtiofs|ceph|afs|lustre|autofs")
_ANSWER_SECONDS: Final = 0.5
_probes: dict[str, threading.Thread] = {}


def mounts() -> dict[str, bool]:
    """Each mount point, and whether it is remote. Only Linux lists them without touching them."""
    if sys.platform != "linux":
        return {}
    with open("/proc/self/mountinfo", "rb", buffering=0) as table:
        return _parse(table.read())


def remote_mounts() -> list[str]:
    return [point for point, is_remote in mounts().items() if is_remote]


@lru_cache(maxsize=1)
def _parse(table: bytes) -> dict[str, bool]:
    def unescaped(point: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), point))

    return {unescaped(at): bool(_REMOTE.fullmatch(kind)) for at, kind in _MOUNT.findall(table)}


def is_stalled(path: str, remote: list[str]) -> bool:
    """Whether `path` lies on one of the `remote` mounts, and that does not answer.

    It blocks for up to half a second. Later questions about a mount that still hangs return at
    once.
    """
    return any(_hangs(mount) for mount in remote if f"{path}/".startswith(f"{mount}/"))


def _hangs(mount: str) -> bool:
    if not ((probe := _probes.get(mount)) and probe.is_alive()):
        probe = threading.Thread(target=_ask, args=[mount], daemon=True)
        probe.start()
        probe.join(_ANSWER_SECONDS)
        _probes[mount] = probe
    return probe.is_alive()


def _ask(mount: str) -> None:
    assert sys.platform == "linux"
    with suppress(OSError):
        os.statvfs(mount)  # Unlike `stat`, never answered from a cache.
