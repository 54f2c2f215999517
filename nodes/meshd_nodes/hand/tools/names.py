"""The names in a tree that a caller may see, without what git ignores or a hung mount holds."""

import os
from collections.abc import Callable, Iterator
from typing import Final

import trio

from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.opening import Guard
from meshd_nodes.files.walking import Failure, walk_names
from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_protocol.errors import Code, MeshError

_HISTORIES: Final = frozenset((".git", ".hg", ".svn"))


def names_under(
    root: str,
    evaluator: Evaluator,
    guard: Guard,
    omit: Callable[[str, Failure], None] = lambda path, error: None,
    *,
    deep: bool = True,
) -> Iterator[str]:
    """The real paths beneath `root` that pass `guard`, in order. A folder's ends in a separator.

    It is for a thread. `omit` hears of what is left out, unless git ignores that.
    """
    remote = remote_mounts()

    def answering(path: str) -> None:
        trio.from_thread.check_cancelled()
        guard(path)
        if is_stalled(path, remote):
            raise MeshError(Code.TIMED_OUT, f"{path}: its mount does not answer.")

    def wants(path: str, is_folder: bool) -> bool:
        if path == root:
            return True
        if ignores.covers(path, is_folder=is_folder):
            return False
        if is_folder and not deep:
            unentered.append(path + os.sep)
        return deep or not is_folder

    answering(root)
    ignores = Ignores(root, lambda path: is_open(evaluator, "read_file", path), omit)
    unentered: list[str] = []
    for path, is_folder, _ in walk_names(root, answering, omit, _HISTORIES.__contains__, wants):
        yield from unentered
        unentered.clear()
        if path != root:
            yield path + os.sep if is_folder else path
    yield from unentered


def is_open(evaluator: Evaluator, tool: str, real: str) -> bool:
    """Whether the caller may read there with that tool, and nobody would be asked."""
    return evaluator.path(tool, real, write=False).effect == "allow"
