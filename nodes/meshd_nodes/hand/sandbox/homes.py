"""The private folders that stand in for the home folder and /tmp in a sandbox, and last.

Each device has one set for its direct calls, which is never emptied. A model has one for each
conversation or MCP client, which expires. So has each outside agent there: its settings and keys
are in its home, so no other command may share that.
"""

import glob
import hashlib
import os
import secrets
import shutil
import stat
import subprocess
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Final

import trio

from meshd_nodes.ages import Ages
from meshd_nodes.files.opening import HANDLE, look
from meshd_nodes.home import Home
from meshd_nodes.limits import MIB, Limits
from meshd_nodes.platforms.macos.folders import leftovers
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Call
from meshd_protocol.workflows.agents import agent_of

SCRATCH: Final = {"/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
_MOST_LOOKED_AT: Final = 2000


class PrivateFolders:
    """One set: a home and temporary folders. Commands write there, so no link is followed."""

    def __init__(self, top: str, reported: dict[str, int]) -> None:
        self.top = top
        self._reported = reported  # When `new_file` last found one, for each set.
        self.home = os.path.join(top, "home")
        self.notes: list[str] = []  # For the caller.
        self.since = 0

    def create(self) -> None:
        if not os.path.isdir(self.top):
            os.makedirs(self.top, mode=0o700, exist_ok=True)
        # That clock is coarse: the last command's files may bear the time at which this starts.
        self.since = max(self._touch(), self._reported.pop(self.top, 0) + 1)

    def _touch(self) -> int:
        """Mark the set as used, and return the time by the file system's own clock."""
        os.utime(self.top)
        return os.stat(self.top).st_ctime_ns

    def open(self, name: str) -> int:
        """A handle for the home or another of the folders, which is made if it is missing."""
        with suppress(FileExistsError):
            os.mkdir(path := os.path.join(self.top, name), 0o700)
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(path, 0o700)
        return os.open(path, HANDLE)

    def make(self, parent: int, name: str, kind: int, target: str = "") -> None:
        """See that `name` is a folder, a file or a link to `target`. What is there is kept."""
        if facts := look(parent, name):
            is_link = stat.S_ISLNK(facts.st_mode)
            leads_to = os.readlink(name, dir_fd=parent) if is_link else ""
            if (stat.S_IFMT(facts.st_mode), leads_to) == (kind, target):
                return
            aside = f"{name:.200}.{secrets.token_hex(4)}"
            os.rename(name, aside, src_dir_fd=parent, dst_dir_fd=parent)
            self.notes.append(f"The private {name} is now {aside}, since the owner's is shown.")
        with suppress(FileExistsError):  # Another command is starting.
            if kind == stat.S_IFDIR:
                os.mkdir(name, dir_fd=parent)
            elif kind == stat.S_IFLNK:
                os.symlink(target, name, dir_fd=parent)
            else:
                os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent))

    def new_file(self) -> str:
        """An ordinary file that was written in the home since `create`, from the home. Or ""."""
        waiting, seen = deque([self.home]), 0
        while waiting and seen < _MOST_LOOKED_AT:
            with suppress(OSError), os.scandir(waiting.popleft()) as entries:
                for each in (each for each in entries if not each.name.startswith(".")):
                    seen += 1
                    is_new = each.stat(follow_symlinks=False).st_ctime_ns >= self.since
                    if each.is_dir(follow_symlinks=False):
                        (waiting.appendleft if is_new else waiting.append)(each.path)
                    elif is_new and each.is_file(follow_symlinks=False):
                        self._reported[self.top] = self._touch()
                        return os.path.relpath(each.path, self.home)
        return ""


class Homes:
    """Gives each call its set of private folders, and expires those of models."""

    def __init__(self, home: Home, limits: Limits) -> None:
        self._home = home
        self._limits = limits
        self._users = Counter[str]()
        self._ages = Ages()
        self._reported: dict[str, int] = {}

    def hand_over(self, old: str, new: str) -> None:
        """Give the folders of a device's direct commands to its new id, unless that has its own."""
        with suppress(OSError):
            os.rename(self._home.private_folders(old), self._home.private_folders(new))

    def adopt_caches(self) -> None:
        """Move the caches that 0.1.0 kept into the homes, each as its `.cache`."""
        with suppress(OSError):
            for name in os.listdir(caches := self._home.path("caches")):
                os.makedirs(home := self._home.path("homes", name, "home"), 0o700, exist_ok=True)
                os.rename(os.path.join(caches, name), os.path.join(home, ".cache"))
            os.rmdir(caches)

    @contextmanager
    def using(self, caller: str, call: Call, *, fresh: bool) -> Iterator[PrivateFolders]:
        """The call's set, safe from expiry meanwhile. A `fresh` one is new, and is then deleted."""
        top, agent = self._home.private_folders(caller), agent_of(call.tool)
        if fresh or agent or call.origin == "model":
            top = self._of_model(caller, os.urandom(16) if fresh else os.fsencode(call.scope))
        if agent:  # Apart from the scope, which the caller chooses.
            top += "-" + _digest(os.fsencode(f"{call.origin} {agent}"))
        self._users[top] += 1
        self._ages.notice()
        try:
            yield PrivateFolders(top, self._reported)
        finally:
            self._users -= Counter([top])
            if fresh:
                for folder in (top, *leftovers(top)):
                    shutil.rmtree(folder, ignore_errors=True)

    def _of_model(self, caller: str, scope: bytes) -> str:
        start = self._home.private_folders(caller).rpartition("-")[0]
        return f"{start}-model-{_digest(scope)}"

    async def erase(self, caller: str, scopes: Iterable[str]) -> None:
        """Delete the sets of these conversations and of their agents, whose runs have ended."""
        starts = tuple(self._of_model(caller, os.fsencode(scope)) for scope in scopes)
        tops = glob.glob(os.path.join(glob.escape(self._home.path("homes")), "*"))
        for top in (top for top in tops if top.startswith(starts)):
            await _delete(top, *leftovers(top))
            if os.path.exists(top):
                raise MeshError(Code.STORAGE, f"Cannot delete {top}. Delete it yourself.")

    async def expire(self, *, everything: bool = False) -> None:
        """Delete the models' sets that are old, and then those used longest ago, down to the cap.

        Each goes whole, since half a package cache is a broken one.
        """
        folder = self._home.path("homes")
        tops = [os.path.join(folder, name) for name in os.listdir(folder) if "-model" in name]
        used = {top: os.stat(top).st_mtime for top in tops}
        sizes = {top: await _size(top) for top in tops}
        total, oldest = sum(sizes.values()), self._ages.cutoff(self._limits.output_days * 86400)
        for top in sorted(tops, key=used.__getitem__):
            is_due = everything or used[top] < oldest or total > self._limits.caches_mib * MIB
            if is_due and not self._users[top] and os.stat(top).st_mtime == used[top]:
                total -= sizes[top]
                os.rename(top, doomed := os.path.join(folder, f"old-model-{secrets.token_hex(8)}"))
                await _delete(doomed, *leftovers(top))


def _digest(name: bytes) -> str:
    return hashlib.sha256(name).hexdigest()[:16]


# Commands fill these folders. The system's programs cope with any depth, and follow no link.
async def _size(path: str) -> int:
    kib = (await _run("du", "-sk", path)).partition(b"\t")[0]
    return int(kib or 0) * 1024


async def _delete(top: str, *others: str) -> None:
    await _run("chmod", "-R", "u+rwx", top)  # Go makes its cache read-only.
    await _run("rm", "-rf", top, *others)


async def _run(*argv: str) -> bytes:
    done = await trio.run_process(argv, capture_stdout=True, stderr=subprocess.DEVNULL, check=False)
    return done.stdout
