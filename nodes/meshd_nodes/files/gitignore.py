"""What git ignores, by `.gitignore` files and a repository's `info/exclude`."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from meshd_nodes.files.opening import Cursor, open_file
from meshd_nodes.files.paths import prefix_of, slashed
from meshd_nodes.files.walking import Failure
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text

_LARGEST: Final = 1024 * 1024
_ALL_BENEATH: Final = re.compile(r"/\*\*(?=/?\s*$)")


class _Rules:
    """The rules of one file, which speak of paths beneath `folder`."""

    def __init__(self, folder: str, text: str) -> None:
        # pathspec only translates. Its own matching decides on a path by the folders above it too,
        # which misleads a walk: after `*` and `!*/`, it calls every folder ignored.
        import re2
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        options = re2.Options()
        options.log_errors, options.dot_nl = False, True
        options.encoding = re2.Options.Encoding.LATIN1  # git compares bytes.
        self._start = len(prefix_of(folder))
        self._patterns = re2.Set.SearchSet(options)
        self._ignores: list[bool] = []
        for line in text.replace("\r\n", "\n").split("\n"):
            with suppress(ValueError, re2.error):  # To git, a broken pattern matches nothing.
                pattern = _ALL_BENEATH.sub("/**/*", line)
                expression, ignores = GitIgnoreSpecPattern.pattern_to_regex(pattern)
                if ignores is not None:
                    self._patterns.Add(os.fsencode(f"(?:{expression})$"))
                    self._ignores.append(ignores)
        try:
            self._patterns.Compile()
        except re2.error:
            raise MeshError(Code.TOO_LARGE, "It has too many rules, so none was used.") from None

    def ignores(self, real: str, is_folder: bool) -> bool | None:
        """What the last rule that matches says. None if there is no such rule."""
        path = os.fsencode(slashed(real[self._start :]))
        matching = self._patterns.Match(path + b"/" if is_folder else path)
        return self._ignores[max(matching)] if matching else None


class Ignores:
    """Says what git ignores during one walk from `root`, which is never ignored itself.

    It reads files, so it is for a thread. Only files that `may_read` allows have a say. `report`
    hears of those that cannot be used.
    """

    def __init__(
        self, root: str, may_read: Callable[[str], bool], report: Callable[[str, Failure], None]
    ) -> None:
        self._may_read = may_read
        self._report = report
        # The folders that the walk is in, each with the rules that hold there, strongest first.
        self._entered: list[tuple[str, list[_Rules]]] = [("", [])]
        folders = [root]
        while not _is_repository(top := folders[-1]):
            if (above := os.path.dirname(top)) == top or not may_read(above):
                break
            folders.append(above)
        for folder in reversed(folders):
            if self.covers(folder, is_folder=True):  # It was asked for all the same.
                self._entered = [("", [])]
                self._enter(folder)

    def covers(self, real: str, *, is_folder: bool) -> bool:
        """Whether git ignores the path. Ask about each folder first, then about what it holds."""
        while not real.startswith(self._entered[-1][0]):
            self._entered.pop()
        for rules in self._entered[-1][1]:
            if ignores := rules.ignores(real, is_folder):
                return True
            if ignores is not None:
                break
        if is_folder:
            self._enter(real)
        return False

    def _enter(self, folder: str) -> None:
        outer = self._entered[-1][1]
        if _is_repository(folder):
            outer = self._rules(folder, os.path.join(self._git_folder(folder), "info", "exclude"))
        own = self._rules(folder, os.path.join(folder, ".gitignore"))
        self._entered.append((prefix_of(folder), own + outer))

    def _git_folder(self, top: str) -> str:
        """A working tree's git folder. In a worktree or a submodule, `.git` only points there."""
        folder = os.path.realpath(os.path.join(top, ".git"))
        if os.path.isfile(folder):
            folder = _follow(top, self._read(folder).removeprefix("gitdir:"))
            folder = _follow(folder, self._read(os.path.join(folder, "commondir")))
        return folder

    def _rules(self, folder: str, path: str) -> list[_Rules]:
        try:
            return [_Rules(folder, text)] if (text := self._read(path)) else []
        except MeshError as error:
            self._report(path, error)
            return []

    def _read(self, path: str) -> str:
        if not (os.path.lexists(path) and self._may_read(path)):
            return ""
        try:
            with Cursor() as cursor, open(open_file(*cursor.at(path))[0], "rb") as file:
                if len(data := file.read(_LARGEST + 1)) > _LARGEST:
                    complaint = f"It is over {size_text(_LARGEST)}, so its rules were not used."
                    raise MeshError(Code.TOO_LARGE, complaint)
        except (OSError, MeshError) as error:
            self._report(path, error)
            return ""
        return data.decode("utf-8-sig", "surrogateescape")


def _is_repository(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, ".git"))


def _follow(folder: str, line: str) -> str:
    return os.path.realpath(os.path.join(folder, line.partition("\0")[0].strip()))
