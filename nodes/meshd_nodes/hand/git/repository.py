"""A repository, and the files that decide what git runs in it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os.path import lexists
from typing import Final

from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.formats import Settings, UnreadableError
from meshd_nodes.hand.paths import user_home, within

INCLUDES: Final = ("include.path", "includeif.*.path")
_MOST_INCLUDES: Final = 64
_COMMIT_HOOKS: Final = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-checkout"),
    *("post-index-change", "reference-transaction"),
)
_COMMIT_PROGRAMS: Final = (
    *("filter.*.clean", "filter.*.process", "hook.*.command", "lfs.*.clean"),
    *("gpg.program", "gpg.*.program", "gpg.*.defaultkeycommand"),
)
_LFS: Final = ("git-lfs clean -- %f", "git-lfs filter-process", "git-lfs filter-process --skip")


def folders_around(path: str) -> Iterator[str]:
    """`path` and each folder above it, which is where git looks for a repository."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def links_to(path: str) -> list[str]:
    """The symbolic links on the way to `path`, and `path` itself if it is one."""
    return [*filter(os.path.islink, folders_around(path))]


def entry_at(top: str) -> str:
    """What git takes for a repository in this folder, if anything: `.git`, or the folder itself."""
    if lexists(entry := f"{top.rstrip(os.sep)}{os.sep}.git"):
        return entry
    signs = ("config",) if top.endswith(".git") else ("HEAD", "objects", "refs")
    return top if all(lexists(f"{top}{os.sep}{sign}") for sign in signs) else ""


def top_around(folder: str) -> str:
    """The top of the working tree that `folder` lies in. Empty if there is none."""
    return next((top for top in folders_around(folder) if lexists(os.path.join(top, ".git"))), "")


def global_settings(variables: Mapping[str, str]) -> list[str]:
    """The user's own files of settings, whether they exist or not."""
    home = user_home()
    config = variables.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    return [os.path.join(config, "git", "config"), os.path.join(home, ".gitconfig")]


class Repository:
    """A repository's folders, settings and hooks, as read from the disk when this is made.

    `entry` is a `.git` or a repository's own folder, in a real folder. A file that cannot be read
    raises nothing: it is named in `unreadable`.
    """

    def __init__(self, entry: str) -> None:
        self.entry = self.folder = self.common = entry
        parent, name = os.path.split(entry)
        self.trees = {parent} if name == ".git" else set()  # Each that git may take as its own.
        self.settings: Settings = {}
        self.runs: set[str] = set()  # What decides what git runs, whether it exists or not.
        self.hooks: set[str] = set()  # The folders of hooks.
        self.unreadable = ""  # A file or folder that may hide more.
        try:
            self._locate()
            self._read_settings()
            self._find_hooks()
        except UnreadableError as error:
            self.unreadable = error.args[0]

    def empty_submodules(self) -> set[str]:
        """The submodule folders that hold no repository yet, and the file that lists them.

        `git status` would enter a repository that is made in one of these. The list counts too,
        since a folder that is struck from it would be forgotten.
        """
        found = set[str]()
        for tree in self.trees:
            with suppress(UnreadableError):
                listed = formats.settings(listing := os.path.join(tree, ".gitmodules"))
                paths = (_real(os.path.join(tree, it)) for it in listed.get("submodule.*.path", ()))
                if empty := [path for path in paths if os.path.isdir(path) and not entry_at(path)]:
                    found.update(empty, [listing])
        return found

    def run_by_commit(self) -> str:
        """A hook or another program that a commit may run, besides git-lfs. Empty if none."""
        hooks = (os.path.join(top, name) for top in sorted(self.hooks) for name in _COMMIT_HOOKS)
        named = (value for key in _COMMIT_PROGRAMS for value in self.settings.get(key, ()))
        programs = (*filter(lexists, hooks), *(value for value in named if value not in _LFS))
        return self.unreadable or next(filter(None, programs), "")

    def _locate(self) -> None:
        if (is_file := os.path.isfile(self.entry)) or os.path.islink(self.entry):
            target = formats.pointer(self.entry, "gitdir: ") if is_file else self.entry
            self.folder = self.common = _real(target or self.entry)
            self.runs.update([self.entry], links_to(os.path.normpath(target or self.entry)))
        if target := formats.pointer(os.path.join(self.folder, "commondir")):
            self.common = _real(target)

    def _read_settings(self) -> None:
        for path in ("/etc/gitconfig", *global_settings(os.environ)):
            if lexists(path):
                self._include(path)
        self._include(os.path.join(self.common, "config"))
        self._include(os.path.join(self.folder, "config.worktree"))
        if self.common == self.folder or "extensions.worktreeconfig" in self.settings:
            for tree in filter(None, self.settings.get("core.worktree", ())):  # Any may count.
                self.trees.add(_real(os.path.join(self.folder, tree)))

    def _include(self, path: str) -> None:
        """Read a file of settings and all it includes, even on a condition that is false now."""
        if len(self.runs) > _MOST_INCLUDES:
            raise UnreadableError(path)
        if self._add(path):
            for key, values in formats.settings(path).items():
                self.settings.setdefault(key, []).extend(values)
                for value in values if key in INCLUDES else ():
                    self._include(formats.path_in(path, value))

    def _find_hooks(self) -> None:
        bases = self.trees or {self.folder}
        chosen = map(os.path.expanduser, self.settings.get("core.hookspath", ()))
        paths = {os.path.normpath(os.path.join(base, path)) for path in chosen for base in bases}
        for path in (os.path.join(self.common, "hooks"), *paths):
            self.hooks.add(path)
            if any(within(base, path) for base in bases):  # Closing that would stop all work.
                self.runs.update(filter(lexists, (os.path.join(path, n) for n in _COMMIT_HOOKS)))
                continue
            self._add(path)
            for hook in _listing(path):
                if hook.is_symlink():
                    self.runs.add(_real(hook.path))

    def _add(self, path: str) -> bool:
        """Add a path to `runs`, with what it links to. False if it was there already."""
        if (path := os.path.normpath(path)) in self.runs:
            return False
        self.runs.add(path)
        if os.path.dirname(path) != self.folder or os.path.islink(path):
            self.runs.update(links_to(path), [_real(path)])
        return True


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (RecursionError, ValueError):  # A chain of a thousand links, or a NUL.
        raise UnreadableError(path) from None


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            return [*entries]
    except OSError as error:
        raise UnreadableError(folder) from error
    return []
