"""Which paths a copy is about. As in its entries, a path starts with its source's name."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.globs import name_filter
from meshd_nodes.files.opening import Guard
from meshd_nodes.files.replacing import is_part
from meshd_nodes.files.walking import Failure, walk
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import CONTENTS, parts_of


class CopyOptions(NamedTuple):
    """What both ends of a copy are told. spec/tools.md describes them."""

    recursive: bool = False
    delete: bool = False
    dry_run: bool = False
    gitignore: bool = False
    exclude: Sequence[str] = ()
    only: Sequence[str] = ()


class CopySource(NamedTuple):
    real: str
    name: str  # At the destination.

    def at(self, path: str) -> str:
        """The real path of one of its entries."""
        return os.path.join(self.real, *path.split("/")[1:])


class Selection:
    """Applies `exclude` and `only`, alike at both ends. Making it checks them."""

    def __init__(self, options: CopyOptions) -> None:
        self._filters = [_filter(glob) for glob in options.exclude]
        # For each folder that is only on the way to what was asked for, the names that lead on.
        self._ways: dict[str, set[str]] = {}
        only = set(options.only)
        for path in only:
            folder = ""
            for name in parts_of(path):
                if folder in only:
                    break
                self._ways.setdefault(folder, set()).add(name)
                folder = f"{folder}/{name}" if folder else name

    def excludes(self, path: str, is_folder: bool) -> bool:
        if not self._filters or path == CONTENTS:
            return False
        # A source itself is judged by its name, as if it lay somewhere deeper.
        below = (path.partition("/")[2] or f"\0/{path}") + ("/" if is_folder else "")
        return not all(takes(below) for takes in self._filters)

    def covers_all_of(self, folder: str) -> bool:
        """Whether every name in a folder is in question, and not `only` some."""
        return folder not in self._ways

    def among(self, folder: str, names: Sequence[str]) -> list[str]:
        """Those of a folder's names that are in question, in order. The sources are in ""."""
        wanted = self._ways.get(folder)
        return sorted(
            name for name in names if (wanted is None or name in wanted) and not is_part(name)
        )


def _filter(glob: str) -> Callable[[str], bool]:
    complaint = "is empty, or has unpaired braces or a bad [range]. Write a plain { as \\{"
    if glob.startswith("!"):
        complaint = "starts with !, but an exclusion has no exceptions. Write a plain ! as \\!"
    elif glob.strip("/"):
        with suppress(MeshError):
            return name_filter(f"!{glob}")
    raise MeshError(Code.USAGE, f"--exclude '{glob}' {complaint}.")


class SourceTree:
    """One source, less what the options and `guard` leave out. It blocks.

    `omit` hears of each real path that should have been looked at and could not be.
    """

    def __init__(
        self,
        source: CopySource,
        options: CopyOptions,
        selection: Selection,
        guard: Guard,
        omit: Callable[[str, Failure], None],
    ) -> None:
        self.source = source
        self._selection = selection
        self._guard = guard
        self._omit = omit
        self._ignores = None
        self._above: list[tuple[str, bool]] = []  # The last answers of `leaves_out`, by depth.
        if options.gitignore and self._may_read(source.real) and os.path.isdir(source.real):
            self._ignores = Ignores(source.real, self._may_read, omit)

    def walk(self, start: str = "") -> Iterator[tuple[str, str, os.stat_result]]:
        """The real path, path and facts of all from `start` down. No link is followed."""
        path = start or self.source.name
        return walk(self.source.at(path), path, self._wants, self._selection.among, self._fail)

    def leaves_out(self, path: str, is_folder: bool) -> bool:
        """Whether a walk would pass over this path, if there were such a file or folder."""
        names = parts_of(path)
        for depth in range(len(names)):
            above = "/".join(names[: depth + 1])
            marked = above + ("/" if is_folder or above != path else "")
            if depth >= len(self._above) or self._above[depth][0] != marked:
                real = self.source.at(above)
                is_out = self._is_excluded(real, above, marked != above) or not self._may_read(real)
                self._above[depth:] = [(marked, is_out)]
            if self._above[depth][1]:
                return True
        return False

    def _wants(self, real: str, path: str, facts: os.stat_result) -> bool:
        if self._is_excluded(real, path, stat.S_ISDIR(facts.st_mode)):
            return False
        self._guard(real)
        return True

    def _fail(self, real: str, error: Failure) -> None:
        try:
            self._guard(real)
        except MeshError as refusal:  # Which comes first: it tells nothing of what is there.
            error = refusal
        self._omit(real, error)

    def _is_excluded(self, real: str, path: str, is_folder: bool) -> bool:
        if self._selection.excludes(path, is_folder):
            return True
        ignores = self._ignores
        return bool(ignores and "/" in path and ignores.covers(real, is_folder=is_folder))

    def _may_read(self, real: str) -> bool:
        try:
            self._guard(real)
        except MeshError:
            return False
        return True
