"""What takes room in the state folder, and freeing it."""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Final

import trio

from meshd_nodes.home import Home
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.storage import DiskUsage, Free, Freeable, StoredPart

# Each part's entries, and what it is. An entry belongs to the first that it matches.
_PARTS: Final = {
    "conversations": (["mind.db*"], "Conversations and notes, with images and dictation"),
    "artifacts": (["artifacts*"], "Files that a model delivered"),
    "output": (["output"], "Long output and results of runs"),
    "undo": (["changes"], "Copies of files, for diff and undo"),
    "homes": (["homes/*-model*"], "Models' private folders, with their caches"),
    "peer-homes": (["homes/*"], "Private folders of people's own commands"),
    "audit": (["journal.db*", "calls.db*"], "The audit trail, and the ids of calls"),
    "other": (["*"], "Keys, settings, schedules and logs"),
}


class Usage:
    """Serves `storage.*`. A role enters in `freers` how each of its parts is emptied."""

    def __init__(self, home: Home) -> None:
        self.freers: dict[Freeable, Callable[[], Awaitable[None]]] = {}
        self._folder = home.state

    async def show(self, _: Empty, __: ServerChannel) -> DiskUsage:
        return await trio.to_thread.run_sync(self._measure, abandon_on_cancel=True)

    async def free(self, request: Free, channel: ServerChannel) -> DiskUsage:
        await self.freers[request.part]()
        return await self.show(Empty(), channel)

    def _measure(self) -> DiskUsage:
        names, sizes = set(os.listdir(self._folder)), Counter[str]()
        with suppress(OSError):
            names |= {f"homes/{name}" for name in os.listdir(os.path.join(self._folder, "homes"))}
        for name in names - {"homes"}:
            part = next(p for p in _PARTS if any(fnmatchcase(name, each) for each in _PARTS[p][0]))
            sizes[part] += _size(os.path.join(self._folder, name))
        parts = [StoredPart(name, size, _PARTS[name][1]) for name, size in sizes.most_common()]
        return DiskUsage(self._folder, shutil.disk_usage(self._folder).free, parts)


def _size(top: str) -> int:
    """No link is followed, and a file's holes do not count."""
    total, waiting = 0, [top]
    while waiting:
        trio.from_thread.check_cancelled()
        with suppress(OSError):
            facts = os.lstat(path := waiting.pop())
            if stat.S_ISDIR(facts.st_mode):
                waiting += (os.path.join(path, name) for name in os.listdir(path))
            else:
                total += min(facts.st_size, getattr(facts, "st_blocks", facts.st_size) * 512)
    return total
