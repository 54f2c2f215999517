"""The mounts that a program or another machine serves, which can hang or change unseen."""

import os
import re
import sys
import threading
from contextlib import suppress
from typing import Final

_KINDS: Final = rb"fuse(?:\.\S+)?|nfs4?|cifs|smb3|9p|virtiofs|ceph|afs|lustre|autofs"
_REMOTE: Final = re.compile(rb"^(?:\S+ ){4}(\S+) .* - (?:%b) " % _KINDS, re.MULTILINE)
_ANSWER_SECONDS: Final = 0.5
_probes: dict[str, threading.Thread] = {}


def remote_mounts() -> list[str]:
    """Their mount points. Only Linux lists them without touching them."""
    if sys.platform != "linux":
        return []
    with open("/proc/self/mountinfo", "rb", buffering=0) as table:
        points = _REMOTE.findall(table.read())
    unescaped = (re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), each) for each in points)
    return [*map(os.fsdecode, unescaped)]


def is_stalled(path: str, mounts: list[str]) -> bool:
    """Whether `path` lies on one of `mounts` that does not answer. It waits only the first time."""
    return any(_hangs(mount) for mount in mounts if f"{path}/".startswith(f"{mount}/"))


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
