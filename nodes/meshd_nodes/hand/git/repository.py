"""A repository: the files that make git run things, and the other repositories that it leads to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from os.path import lexists
from typing import Final

from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.formats import Settings, UnreadableError
from meshd_nodes.hand.paths import within

_MOST_INCLUDES: Final = 64
_LONGEST: Final = 4000  # git, which uses relative paths, could go where we cannot.
_FALSE: Final = ("false", "no", "off", "0", "")


def folders_around(path: str) -> Iterator[str]:
    """Where git looks for the repository, when it is run in `path`."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def links_to(path: str) -> list[str]:
    """The links on the way to it, and itself if it is one."""
    return [*filter(os.path.islink, folders_around(path))]


def entry_at(top: str) -> str:
    """What git takes for a repository in this folder, if anything: `.git`, or the folder itself."""
    if lexists(entry := f"{top.rstrip(os.sep)}{os.sep}.git"):
        return entry
    signs = ("config",) if top.endswith(".git") else ("HEAD", "objects", "refs")
    return top if all(lexists(f"{top}{os.sep}{sign}") for sign in signs) else ""


class Repository:
    """As it is now. `entry` is a `.git` or a repository's own folder, in a real folder."""

    def __init__(self, entry: str) -> None:
        self.entry = self.folder = self.common = entry
        parent, name = os.path.split(entry)
        self.trees = {parent} if name == ".git" else set()  # Each that git may take as its own.
        self.settings: Settings = {}
        self.runs: set[str] = set()  # What decides what git runs, whether it exists or not.
        self.hooks: set[str] = set()  # The folders among those.
        self.pointers: list[str] = []  # The paths that led here, as they are written.
        self.unreadable = ""  # A file or folder that may hide more.
        try:
            self._locate()
            self._read_settings()
            self._find_hooks()
        except UnreadableError as error:
            self.unreadable = error.args[0]

    def last(self, key: str) -> str:
        return self.settings.get(key, [""])[-1]

    def is_set(self, key: str) -> bool:
        return self.last(key).lower() not in _FALSE

    @cached_property
    def leads_to(self) -> set[str]:
        """The entries of its submodules and worktrees, and of what it is a worktree of."""
        entries, trees = {self.common}, [*self.trees]
        try:
            for name in ("modules", "worktrees"):
                if lexists(kept := os.path.join(self.folder, name)):
                    entries.update(_kept_in(kept))
            is_worktree = self.common != self.folder
            if is_worktree and (named := formats.pointer(os.path.join(self.folder, "gitdir"))):
                trees.append(_real(os.path.dirname(named)))
            for tree in self.trees:
                trees += self._submodules(tree)
        except UnreadableError as error:
            self.unreadable = error.args[0]
        return entries.union(filter(lexists, (os.path.join(tree, ".git") for tree in trees)))

    def _submodules(self, top: str) -> Iterator[str]:
        id_size = 32 if self.last("extensions.objectformat") == "sha256" else 20
        for link in formats.gitlinks(self.folder, id_size):
            tree = os.path.normpath(os.path.join(top, link))
            if os.path.isabs(link) or ".." in link.split("/") or len(os.fsencode(tree)) > _LONGEST:
                raise UnreadableError(os.path.join(self.folder, "index"))
            if not links_to(tree):
                yield tree  # git enters none through a link.

    def _locate(self) -> None:
        if (is_file := os.path.isfile(self.entry)) or os.path.islink(self.entry):
            self.runs.add(self.entry)
            target = formats.pointer(self.entry, "gitdir: ") if is_file else self.entry
            self.folder = self.common = self._follow(target or self.entry)
        self.runs.add(commondir := os.path.join(self.folder, "commondir"))
        target = formats.pointer(commondir)
        if target and os.path.normpath(target) != self.folder:
            self.common = self._follow(target)

    def _follow(self, path: str) -> str:
        self.pointers.append(path)
        return _real(path)

    def _read_settings(self) -> None:
        self._include(os.path.join(self.common, "config"))
        own = os.path.join(self.folder, "config.worktree")
        if self.is_set("extensions.worktreeconfig") or lexists(own):
            self._include(own)
        if self.common == self.folder or "extensions.worktreeconfig" in self.settings:
            for tree in filter(None, self.settings.get("core.worktree", ())):  # Any may count.
                self.trees.add(self._follow(os.path.join(self.folder, tree)))

    def _include(self, path: str) -> None:
        """Whatever its condition, which may come true later."""
        if len(self.runs) > _MOST_INCLUDES:
            raise UnreadableError(path)
        if self._add(path):
            for key, values in formats.settings(path).items():
                self.settings.setdefault(key, []).extend(values)
                for value in values if key in ("include.path", "includeif.*.path") else ():
                    self._include(os.path.join(os.path.dirname(path), os.path.expanduser(value)))

    def _find_hooks(self) -> None:
        bases = self.trees or {self.folder}
        chosen = map(os.path.expanduser, self.settings.get("core.hookspath", ()))
        paths = {os.path.normpath(os.path.join(base, path)) for path in chosen for base in bases}
        for path in (os.path.join(self.common, "hooks"), *paths):
            if any(within(base, path) for base in bases):  # That would freeze all the work.
                continue
            self._add(path)
            self.hooks.add(path)
            for hook in listing(path):
                if hook.is_symlink():
                    self.runs.add(_real(hook.path))

    def _add(self, path: str) -> bool:
        """With what it links to. False if it was there already."""
        if (path := os.path.normpath(path)) in self.runs:
            return False
        self.runs.add(path)
        if os.path.dirname(path) != self.folder or os.path.islink(path):
            self.runs.update(links_to(path), [_real(path)])
        return True


def _kept_in(top: str) -> Iterator[str]:
    """A submodule's name may have slashes, so its folder can lie at any depth."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        signs = (os.path.join(path, name) for name in ("HEAD", "config", "commondir"))
        if os.path.islink(path) or any(map(os.path.isfile, signs)):
            yield path
        if not (os.path.islink(path) or (path != top and formats.head(path))):
            waiting += (each.path for each in listing(path) if each.is_symlink() or each.is_dir())


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except RecursionError:  # A chain of a thousand links.
        raise UnreadableError(path) from None


def listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            return [*entries]
    except OSError as error:
        raise UnreadableError(folder) from error
    return []
