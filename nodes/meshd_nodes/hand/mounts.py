"""The mounts that a program or another machine serves, which can hang or change unseen."""

import os
import sys
import threading
from contextlib import suppress
from typing import Final

from meshd_nodes.files.mount_table import mounts

_ANSWER_SECONDS: Final = 0.5
_probes: dict[str, threading.Thread] = {}


def remote_mounts() -> list[str]:
    return [point for point, is_remote in mounts().items() if is_remote]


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
    if sys.platform == "linux":
        with suppress(OSError):
            os.statvfs(mount)  # Unlike `stat`, never answered from a cache.
