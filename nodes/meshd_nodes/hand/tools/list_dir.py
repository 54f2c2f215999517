"""The `list_dir` tool: a page of a folder, without the names that the policy withholds."""

import heapq
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

import trio

from meshd_nodes.files.opening import Cursor, kind_of, listable
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import ListDir

_SPARE: Final = 100  # So that a few withheld names do not cost a second pass over the folder.


def tool(context: ToolContext) -> Tool:
    return built_in("list_dir", in_thread(_list))


def _list(asked: ListDir, run: Run) -> dict[str, Any]:
    path, last, next_after = run.verdict.path, asked.after, None
    entries: list[dict[str, Any]] = []
    withheld = since_last = 0
    with offering_real_name(run), Cursor() as cursor:
        parent, name = cursor.at(path)
        if (kind := kind_of(fs.lstat(name, dir_fd=parent))) != "folder":
            raise MeshError(Code.INVALID, f"{asked.path} is a {kind}, not a folder.")
        with listable(parent, name) as folder:
            for name in _in_order(folder, asked.after, asked.limit + _SPARE):
                trio.from_thread.check_cancelled()
                if not run.permits(os.path.join(path, name), write=False):
                    since_last += 1
                elif len(entries) == asked.limit:
                    next_after, since_last = last, 0  # The next page counts those.
                    break
                else:
                    last, withheld, since_last = name, withheld + since_last, 0
                    with suppress(FileNotFoundError):  # Deleted since.
                        entries.append(_entry(folder, name))
    withheld += since_last
    return {"path": path, "entries": entries, "next_after": next_after, "withheld": withheld}


def _in_order(folder: int, after: str, expected: int) -> Iterator[str]:
    """The names past `after`. Memory grows with how many are taken, not with the folder."""

    def unsorted() -> Iterator[str]:
        with fs.scandir(folder) as found:
            for each in found:
                trio.from_thread.check_cancelled()
                if each.name > after:
                    yield each.name

    while len(names := heapq.nsmallest(expected, unsorted())) == expected:
        yield from names
        after, expected = names[-1], expected * 8
    yield from names


def _entry(folder: int, name: str) -> dict[str, Any]:
    facts = fs.lstat(name, dir_fd=folder)
    entry = {
        "name": name,
        "kind": kind_of(facts),
        "size": facts.st_size,
        "mode": f"{stat.S_IMODE(facts.st_mode):03o}",
        "modified": int(facts.st_mtime),
    }
    if stat.S_ISLNK(facts.st_mode):
        entry["target"] = fs.readlink(name, dir_fd=folder)
    return entry
