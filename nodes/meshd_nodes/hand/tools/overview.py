"""What a Hand tells a model before its first call: no more than it could read without asking."""

import os
import platform
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Final

from meshd_nodes.files.opening import Cursor, open_file
from meshd_nodes.files.paths import prefix_of, slashed
from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.paths import resolve, shorten
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.tools.names import is_open, names_under
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Call, Overview, Survey
from meshd_protocol.states import State
from meshd_protocol.tools import Info, Reach

_SMALL_FOLDER: Final = 10  # Entries. A folder with more is only named.
_FOLDERS_OPENED: Final = 40
_UNFINISHED: Final = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}


def overview(evaluator: Evaluator, asked: Survey) -> Overview:
    """Each part is empty if the policy does not simply allow it. It is for a thread."""
    may_know = evaluator.call("info", Reach.DEVICE, Info()).effect == "allow"
    system = platform.system() if may_know else ""
    shared = [shorten(each) for each in evaluator.peer.folders] if may_know else []
    if is_stalled(os.path.join(evaluator.base, asked.folder), remote_mounts()):
        return Overview(system, shared)
    top = resolve(asked.folder, evaluator.base)
    if not is_open(evaluator, "list_dir", top):
        return Overview(system, shared)
    entries, more = _entries(evaluator, top, asked.entries)
    guide = _start_of(evaluator, os.path.join(top, "AGENTS.md"), asked.guide_bytes + 1)
    return Overview(
        system,
        shared,
        entries,
        more,
        *_git_state(evaluator, os.path.join(top, ".git")),
        guide=guide[: asked.guide_bytes].decode("utf-8-sig", "ignore").replace("\r\n", "\n"),
        guide_cut=len(guide) > asked.guide_bytes,
    )


def audit_overview(journal: Journal, caller: str, asked: Survey, told: Overview) -> None:
    """Enter in the trail what was told, if anything. If that raises, it must not be sent."""
    if told != Overview():
        read = [*([".git/HEAD"] if told.branch else []), *(["AGENTS.md"] if told.guide else [])]
        args = {"path": asked.folder or ".", "listed": len(told.entries), "read": read}
        call = Call(os.urandom(8).hex(), "overview", args, "model", asked.scope)
        entry = journal.unrecorded(caller, call)
        journal.record(entry, State.RUNNING)
        journal.conclude(entry, State.SUCCEEDED, None, None)


def _entries(evaluator: Evaluator, top: str, most: int) -> tuple[list[str], bool]:
    """Up to `most` paths, and whether `top` itself holds more.

    While there is room, a small folder gives way to what it holds, the nearest first.
    """

    def guard(path: str) -> None:
        if not is_open(evaluator, "list_dir", path):
            raise MeshError(Code.DENIED, path)

    def listed(folder: str, count: int) -> list[str]:
        with suppress(OSError, MeshError):
            return [*islice(names_under(folder, evaluator, guard, deep=False), count + 1)]
        return []

    first = listed(top, most)
    paths, waiting = set(first[:most]), deque(first[:most])
    opened = 0
    while waiting and opened < _FOLDERS_OPENED:
        folder = (path := waiting.popleft()).removesuffix(os.sep)
        if folder != path and not os.path.basename(folder).startswith("."):
            opened, room = opened + 1, min(_SMALL_FOLDER, most - len(paths) + 1)
            if 0 < len(inner := listed(folder, room)) <= room:
                paths = paths - {path} | {*inner}
                waiting += inner
    return sorted(slashed(path.removeprefix(prefix_of(top))) for path in paths), len(first) > most


def _git_state(evaluator: Evaluator, git: str) -> tuple[str, str]:
    """The branch or commit, and any unfinished work. git is not run: it might run a hook."""
    head = _start_of(evaluator, os.path.join(git, "HEAD"), 256).decode(errors="replace").strip()
    if not (head and is_open(evaluator, "list_dir", git)):
        return "", ""
    begun = (what for name, what in _UNFINISHED.items() if os.path.lexists(os.path.join(git, name)))
    branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else head[:12]
    return branch, next(begun, "")


def _start_of(evaluator: Evaluator, path: str, size: int) -> bytes:
    with suppress(OSError, MeshError), Cursor() as cursor:
        if is_open(evaluator, "read_file", real := os.path.realpath(path)):
            with open(open_file(*cursor.at(real))[0], "rb") as file:
                return file.read(size)
    return b""
