"""Guarding the repositories that a command works in.

What git would run is made read-only. But git needs to add files to `.git`, and to replace `HEAD`
and the index, and each of those can lead it to other settings. So they are checked afterwards.
"""

import os
import secrets
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from os.path import lexists
from typing import Final

from meshd_nodes.files.opening import Cursor, look, open_folder, unguarded
from meshd_nodes.hand.git import formats
from meshd_nodes.hand.git.harmless import PLAIN, foreign_hooks, foreign_settings
from meshd_nodes.hand.git.repository import Repository, entry_at, folders_around, links_to, listing
from meshd_nodes.hand.paths import resolve, shorten, within
from meshd_nodes.hand.sandbox.periods import SANDBOXED

_MOST_PATHS: Final = 64
_SIGNS: Final = ("HEAD", "objects", "refs")  # Without one, git looks for another repository.

Family = dict[str, Repository]  # A repository and all that it leads to, by entry.


def worked_in(folder: str, words: Iterable[str]) -> Iterator[str]:
    """The entries around `folder`, directly beneath it, and around a path among the `words`."""
    paths = {word for word in words if os.sep in word and len(word) < 1024}
    named = (resolve(path, folder) for path in islice(paths, _MOST_PATHS))
    tops = {top for path in (folder, *named) for top in folders_around(path)}
    with suppress(OSError), os.scandir(folder) as entries:
        tops |= {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
    return filter(None, map(entry_at, tops))


class Repositories:
    def __init__(
        self,
        entries: Iterable[str],
        writable: Callable[[str], bool],
        granted: Callable[[str], bool],
    ) -> None:
        """Only what is `writable` for the command is touched. A rule has opened the `granted`."""
        self._writable = writable
        self._before: Family = {}
        # Each on its own: that a repository lies beside the user's is no reason to trust it.
        self._families = [*map(self._family, entries)]
        self._signs: dict[str, tuple[bytes, dict[str, int]]] = {}
        runs: set[str] = set()
        for repository in self._before.values():
            if writable(folder := repository.folder) and folder not in self._signs:
                self._make_stand_ins(repository)
                signs = (folder, *(os.path.join(folder, name) for name in _SIGNS))
                self._signs[folder] = formats.head(folder), {path: _mode(path) for path in signs}
            runs |= repository.runs
            if repository.unreadable:  # Perhaps an earlier command's work, to get past this.
                runs |= {repository.entry, repository.folder}
        runs = {path for path in runs if writable(path) and not granted(path)}
        self.closed = set(filter(lexists, runs))
        self._missing = {path for path in runs - self.closed if not links_to(path)}

    def __bool__(self) -> bool:
        return bool(self._before)

    def check(self) -> list[str]:
        """Undo what would lead git to the command's settings, and say what was done."""
        notes: list[str] = []
        for folder, (head, modes) in self._signs.items():
            if head and lexists(folder):
                notes += _attempt(folder, self._restore, head, modes)
        for missing in sorted(self._missing):
            path = min(links_to(missing), key=len, default=missing)
            if self._matters(path) and lexists(path):
                notes += _attempt(path, self._set_aside)
        for family in self._families:
            waiting, seen = [*family], set()
            while waiting:
                if (entry := waiting.pop()) not in seen and self._matters(entry) and lexists(entry):
                    seen.add(entry)
                    notes += _attempt(entry, self._examine, family, waiting)
        return notes

    def _family(self, first: str) -> Family:
        family: Family = {}
        waiting = [first]
        while waiting:
            if (entry := waiting.pop()) not in family and self._writable(entry):
                if entry not in self._before:
                    self._before[entry] = Repository(entry)
                family[entry] = self._before[entry]
                waiting += family[entry].leads_to
        return family

    def _matters(self, path: str) -> bool:
        """Whether this command or an earlier one may have written it."""
        return self._writable(path) or any(within(path, closed) for closed in self.closed)

    def _make_stand_ins(self, repository: Repository) -> None:
        """Nothing can be mounted where nothing is. But any `commondir` changes what git does."""
        folder = repository.folder
        files = {os.path.join(folder, name) for name in ("config", "config.worktree")}
        for path in (repository.runs & files) | repository.hooks:
            if not lexists(path) and self._writable(path) and formats.head(folder):
                with suppress(OSError):  # Then it is looked for afterwards.
                    if path in files:
                        _put(path, b"")
                    else:
                        os.close(open_folder(path, unguarded))

    def _restore(self, folder: str, head: bytes, modes: dict[str, int]) -> Iterator[str]:
        for path, mode in modes.items():
            is_head, now = os.path.basename(path) == "HEAD", _mode(path)
            if stat.S_ISDIR(mode) and stat.S_ISDIR(now):
                if now != mode:
                    _unlock(path)
                continue
            works = formats.head(folder) if is_head else os.access(path, os.X_OK)
            if mode and not (works and stat.S_IFMT(now) == stat.S_IFMT(mode)):
                if now:
                    yield from self._set_aside(path)
                if is_head:
                    _put(path, head)
                else:
                    os.close(open_folder(path, unguarded))
                yield f"Put back {shorten(path)}, without which git would look for other settings."

    def _examine(self, entry: str, family: Family, waiting: list[str]) -> Iterator[str]:
        before = family.get(entry)
        while True:
            repository = Repository(entry)
            further, obstacle = repository.leads_to, repository.unreadable
            if not (before and obstacle and not before.unreadable and self._writable(obstacle)):
                break
            yield from self._set_aside(obstacle)
        with suppress(OSError, formats.UnreadableError):  # Then all of it goes.
            if before or _is_the_users(repository):
                waiting += further
                return
            if self._is_sound(repository):
                main = Repository(repository.common)
                trusted = [*family.values(), *filter(_is_the_users, [main])]
                yield from self._disarm(repository, trusted)
                waiting += further
                return
        yield from self._set_aside(entry)

    def _is_sound(self, repository: Repository) -> bool:
        """Whether git would take it as we do, and all of it lies where the command worked."""
        folder, common, trees = repository.folder, repository.common, repository.trees
        # A link may lead elsewhere for git than for us, as /proc/self does.
        if repository.unreadable or any(map(links_to, (repository.entry, *repository.pointers))):
            return False
        return (
            all(map(self._writable, (folder, common, *trees)))
            and not any(".git" in tree.lower().split(os.sep) for tree in trees)
            and all(os.access(os.path.join(common, n), os.X_OK) for n in ("objects", "refs"))
            and bool(formats.head(folder))
        )

    def _disarm(self, repository: Repository, trusted: Collection[Repository]) -> Iterator[str]:
        """Its history stays where it is, with its remotes and branches."""
        for path in foreign_settings(repository, trusted):
            # What a link leads to may be hidden from the command.
            plain = b"" if os.path.islink(path) else formats.settings_among(path, PLAIN)
            yield from self._set_aside(path, os.path.dirname(path))
            _put(path, plain)
        for path in filter(self._matters, foreign_hooks(Repository(repository.entry), trusted)):
            yield from self._set_aside(path, repository.folder)

    def _set_aside(self, path: str, home: str = "") -> Iterator[str]:
        """To where git neither reads nor adds it. It may be the user's, so it is not deleted."""
        homes = [it for it in self._signs if not within(it, path)] or [os.path.dirname(path)]
        home = home or max(homes, key=lambda it: (len(os.path.commonpath([it, path])), -len(it)))
        aside = os.path.join(home, f"untrusted-{secrets.token_hex(4)}-{os.path.basename(path):.50}")
        for folder in (home, os.path.dirname(path), path):
            _unlock(folder)
        with Cursor() as source, Cursor() as target:
            (old, old_name), (new, new_name) = source.at(path), target.at(aside)
            os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)
        yield (
            f"Moved {shorten(path)} to {shorten(aside)}: git could have run what it names, "
            "outside the sandbox. If you trust it, move it back."
        )


def _is_the_users(repository: Repository) -> bool:
    """Whether no command wrote what it runs. File tools may have, but they cannot write a HEAD."""
    paths = {*repository.runs, os.path.join(repository.folder, "HEAD")}
    paths.update(link for path in repository.pointers for link in links_to(path))
    paths.update(hook.path for folder in repository.hooks for hook in listing(folder))
    is_whole = formats.head(repository.folder) and not repository.unreadable
    return bool(is_whole) and all(map(_is_empty, filter(SANDBOXED.may_have_changed, paths)))


def _is_empty(path: str) -> bool:
    """As a stand-in is."""
    facts = os.lstat(path)
    return not (listing(path) if stat.S_ISDIR(facts.st_mode) else facts.st_size)


def _attempt(path: str, step: Callable[..., Iterator[str]], *more: object) -> Iterator[str]:
    try:
        yield from step(path, *more)
    except OSError as error:
        yield f"Could not check {shorten(path)} ({error.strerror}). Look at it before you run git."


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except OSError:
        return 0


def _unlock(path: str) -> None:
    """A command can take a folder's permissions away."""
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        with Cursor() as cursor:
            folder, name = cursor.at(path)
            if (facts := look(folder, name)) and stat.S_ISDIR(facts.st_mode):
                mode = stat.S_IMODE(facts.st_mode) | stat.S_IRWXU
                with suppress(ValueError, NotImplementedError):  # It has become a link.
                    os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)


def _put(path: str, content: bytes) -> None:
    """Whole or not at all, even after a power cut."""
    with Cursor() as cursor:
        folder, name = cursor.at(path)
        part = f"{name}.{secrets.token_hex(4)}"
        file = os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(file, "wb") as opened:
                opened.write(content)
                opened.flush()
                os.chmod(file, 0o644)  # Whoever uses the repository must be able to read it.
                os.fsync(file)
            os.rename(part, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(part, dir_fd=folder)
            raise
