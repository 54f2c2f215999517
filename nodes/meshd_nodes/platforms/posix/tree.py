"""Finding and killing every process that a run started.

A process can leave its session, outlive its parent, empty its environment and reset its limits. On
Linux it is still a descendant of the run's supervisor. That and the run's processes also carry a
mark, in a resource limit, by which they are found after the daemon has crashed. Elsewhere orphans
are not adopted, so sessions count too, and the mark is an environment variable.
"""

import os
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Final

import trio

assert sys.platform != "win32"

from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_nodes.platforms.posix.supervisor import RLIMIT_LOCKS, SUPERVISING

_KILL_TIMEOUT: Final = 3.0


if sys.platform == "linux":
    import resource

    def members(mark: int, supervisor: int = 0, leader: int = 0) -> set[int]:
        """The processes of a run, less its supervisor. `leader` is the first one's pid."""
        if resource.getrlimit(RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
            return _members_by_kinship(mark, supervisor, leader)
        marks = {pid: _mark_of(pid) for pid in map(int, filter(str.isdigit, os.listdir("/proc")))}
        found = {pid for pid in marks if marks[pid] == mark and _is_alive(pid)}
        parents = [supervisor, *found, *(pid for pid in marks if marks[pid] == mark + SUPERVISING)]
        while parents:
            # A child that has just ended counts: it may have left another that was not listed yet.
            children = _children(parents.pop()) - found
            found |= children
            parents += children
        return found

    def _mark_of(pid: int) -> int:
        try:
            return resource.prlimit(pid, RLIMIT_LOCKS)[0]
        except PermissionError:  # Another user's, perhaps through a setuid program of ours.
            with suppress(OSError, ValueError, IndexError):
                return int(_read(f"{pid}/limits").partition("Max file locks")[2].split()[0])
        except OSError:
            pass
        return 0

    def _is_alive(pid: int) -> bool:
        with suppress(OSError):
            is_zombie = _read(f"{pid}/stat").rpartition(")")[2].startswith(" Z")
            return not is_zombie or len(os.listdir(f"/proc/{pid}/task")) > 1
        return False

    def _children(pid: int) -> set[int]:
        found: set[int] = set()
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError):
                    found.update(map(int, _read(f"{pid}/task/{thread}/children").split()))
        return found

    def _read(path: str) -> str:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())

else:

    def members(mark: int, supervisor: int = 0, leader: int = 0) -> set[int]:
        return _members_by_kinship(mark, supervisor, leader)


def _members_by_kinship(mark: int, supervisor: int, leader: int) -> set[int]:
    """Those that descend from the supervisor, show the mark, or share a session with one that does.

    macOS shows no environment for Apple's own programs, so the mark alone would miss most.
    """
    import psutil

    seen, processes = _seen(mark), [*psutil.process_iter()]
    found: set[int] = set()
    alive: dict[int, tuple[int, int]] = {}  # Each one's parent and session.
    for process in processes:
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive[process.pid] = process.ppid(), os.getsid(process.pid)
                if process in seen or process.environ().get(MARK_VARIABLE) == str(mark):
                    found.add(process.pid)
    # A session's id is its leader's pid, which goes to no other process while the session lasts.
    sessions = {leader} if leader and leader not in alive else set()
    not_its = {os.getsid(0), supervisor}
    while True:
        sessions |= {alive[pid][1] for pid in found} - not_its
        parents = {*found, supervisor} - {0}
        kin = {pid for pid, (up, session) in alive.items() if up in parents or session in sessions}
        if kin <= found:
            seen.update(process for process in processes if process.pid in found)
            return found - {supervisor}
        found |= kin


@lru_cache(maxsize=256)
def _seen(mark: int) -> set[object]:
    """A run's processes at earlier looks. They may since have lost their parents."""
    return set()


def send(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


async def end(
    find: Callable[[], set[int]],
    grace: float,
    first: int = signal.SIGTERM,
    leader: int = 0,
    spare: int = 0,
) -> set[int]:
    """Signal the tree, and kill what is left after `grace`. Returns what could not be killed.

    Background jobs ignore an interrupt, so they get SIGTERM once `leader` has gone. `spare` gets
    no signal until the grace is over.
    """
    began, pause = trio.current_time(), 0.0005
    warned = False
    while left := find():
        waited = trio.current_time() - began
        if waited > grace + _KILL_TIMEOUT:
            break
        if waited >= grace:
            send(left, signal.SIGKILL)
        elif not warned or (first != signal.SIGTERM and leader not in left):
            first = signal.SIGTERM if warned else first
            warned = True
            # The leader first, or it could see its children end and exit as if all were well.
            send(sorted(left - {spare}, key=lambda pid: pid != leader), first)
            send(left, signal.SIGCONT)
        await trio.sleep(pause)
        pause = min(2 * pause, 0.05)
    return left
