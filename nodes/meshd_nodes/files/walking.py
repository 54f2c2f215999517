"""Walking a tree without following links, and keeping count of what had to be left out."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, Final

from meshd_nodes.files.opening import Cursor, Guard, listable
from meshd_nodes.files.paths import prefix_of
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError

Failure = OSError | MeshError
_LISTED: Final = 100
_LONGEST: Final = 8192


def explained(path: str, error: Failure) -> MeshError:
    if isinstance(error, OSError):
        code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.FAILED
        return MeshError(code, f"{path}: {error.strerror or error}.")
    named = error.message.startswith(path)
    return error if named else MeshError(error.code, f"{path}: {error}")


class Omissions:
    """What had to be left out, and why. All are counted, and the first are listed."""

    def __init__(self) -> None:
        self._listed: list[dict[str, str]] = []
        self.count = 0

    def add(self, path: str, error: Failure) -> None:
        why = explained(path, error)
        self.relay(path, why.code, why.message)

    def relay(self, path: str, code: str, message: str) -> None:
        self.count += 1
        if len(self._listed) < _LISTED:
            self._listed.append(
                {"path": path[:_LONGEST], "code": code[:64], "message": message[-_LONGEST:]}
            )

    def as_result(self) -> dict[str, Any]:
        return {"skipped": self._listed, "skipped_count": self.count}


def walk(
    real: str,
    path: str,
    wants: Callable[[str, str, os.stat_result], bool],
    among: Callable[[str, list[str]], list[str]],
    omit: Callable[[str, Failure], None],
) -> Iterator[tuple[str, str, os.stat_result]]:
    """The real path, path and facts of all that `wants` takes, from `real` down.

    `path` is what the caller calls `real`. A folder is listed only after it has been yielded, and
    those of its names that `among` returns for its path come next.
    """
    stack: list[Iterator[tuple[str, str]]] = [iter([(real, path)])]
    with Cursor() as cursor:
        while stack:
            for real, path in stack[-1]:
                try:
                    folder, name = cursor.at(real)
                    if not wants(real, path, facts := fs.lstat(name, dir_fd=folder)):
                        continue
                    yield real, path, facts
                    if stat.S_ISDIR(facts.st_mode):
                        with listable(folder, name) as opened:
                            names = among(path, fs.listdir(opened))
                        reals = map(prefix_of(real).__add__, names)
                        stack.append(zip(reals, map(f"{path}/".__add__, names), strict=True))
                        break
                except (OSError, MeshError) as error:
                    omit(real, error)
            else:
                stack.pop()


def walk_names(
    root: str,
    guard: Guard,
    omit: Callable[[str, Failure], None],
    ignores: Callable[[str], object],
    wants: Callable[[str, bool], bool],
) -> Iterator[tuple[str, bool, bool]]:
    """Each real path in a folder's tree, whether it is a folder, and whether a regular file.

    `ignores` is asked by name, before anything else. `wants` is asked about what `guard` has let
    pass, and told if it is a folder. A folder that either turns down is not entered. Kinds come
    from the folders' listings, so unlike `walk` it looks nothing up for each file.
    """
    stack = [iter([(root, True, False)])]
    with Cursor() as cursor:
        while stack:
            for path, is_folder, is_file in stack[-1]:
                try:
                    guard(path)
                    if not wants(path, is_folder):
                        continue
                    if is_folder:
                        stack.append(iter(_listing(cursor, path, ignores)))
                except (OSError, MeshError) as error:
                    omit(path, error)
                    continue
                yield path, is_folder, is_file
                if is_folder:
                    break
            else:
                stack.pop()


def _listing(
    cursor: Cursor, path: str, ignores: Callable[[str], object]
) -> list[tuple[str, bool, bool]]:
    """Each path in a folder, whether it is a folder, and whether it is a regular file."""
    top = prefix_of(path)
    with listable(*cursor.at(path)) as folder, fs.scandir(folder) as entries:
        return sorted(
            (
                top + each.name,
                each.is_dir(follow_symlinks=False),
                each.is_file(follow_symlinks=False),
            )
            for each in entries
            if not ignores(each.name)
        )
