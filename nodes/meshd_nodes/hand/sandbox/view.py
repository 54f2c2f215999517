"""What a sandboxed command may see and change, whichever sandbox enforces it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import islice
from typing import Final

from meshd_nodes.hand.judge import Judge
from meshd_nodes.hand.paths import resolve, user_home, within
from meshd_nodes.hand.policy import TRUSTED
from meshd_nodes.hand.protected import GIT_RUNS, SECRET_NAMES, STARTUP
from meshd_nodes.hand.sandbox.system import system

_MOST_PATHS: Final = 64


class Sight(IntEnum):
    HIDDEN = 0
    READ = 1
    WRITE = 2


class View:
    """`places` maps real paths to what is allowed at and beneath them. The deepest one counts."""

    def __init__(
        self, judge: Judge, folder: str, search_path: str, words: Iterable[str] = ()
    ) -> None:
        self._judge = judge
        self.system = system(search_path, judge.policy.writable, judge.protected)
        self.places = dict.fromkeys(self.system.public, Sight.READ)
        opened = [*judge.peer.folders]
        closed = [*judge.protected.state, *judge.protected.secrets, *judge.protected.startup]
        rules = [rule for rule in judge.rules if rule.path and not rule.tool]
        for rule in rules:
            if rule.effect == "allow":
                opened += rule.existing(rule.root)
        for rule in rules:
            if rule.effect != "allow":
                # A pattern that starts above a toolchain is not worth a walk through it.
                tops = {*opened, *filter(self.sight, [rule.root])} if rule.wildcards else [""]
                closed += (path for top in tops for path in rule.existing(top))
        for path in sorted(filter(os.path.exists, opened)):
            self.places = {p: s for p, s in self.places.items() if not within(p, path)}
            self.places[path] = self._allowed(path)
        self._make_stand_ins()
        for top in {*judge.peer.folders, folder}:
            closed += (os.path.join(top, name) for name in SECRET_NAMES)
        closed += self._in_repositories(folder, words)
        shown = tuple(self.places)  # Most of what is closed is out of sight anyway.
        for path in sorted({path for path in closed if path.startswith(shown)}):
            seen = self.sight(path)
            if seen and os.path.lexists(path) and (allowed := self._allowed(path, seen)) < seen:
                self.places[path] = allowed
        for path in self.system.private:
            if self.sight(path) and os.path.exists(path):
                self.places[path] = Sight.HIDDEN

    def confine(self, folder: str) -> None:
        """Leave nothing writable outside `folder`."""
        there = self.sight(folder) if os.path.isdir(folder) else Sight.HIDDEN
        for path, sight in self.places.items():
            if not within(path, folder):
                self.places[path] = min(sight, Sight.READ)
        if there is Sight.WRITE:
            self.places[folder] = there

    def sight(self, path: str) -> Sight:
        while path not in self.places:
            path, child = path.rpartition(os.sep)[0] or os.sep, path
            if path == child:
                return Sight.HIDDEN
        return self.places[path]

    def _allowed(self, path: str, seen: Sight = Sight.WRITE) -> Sight:
        judge = self._judge
        if seen is Sight.READ:  # Perhaps part of the system, which needs no grant.
            ruled = any(
                r.path and r.effect != "allow" and not r.write and r.covers(path)
                for r in judge.rules
            )
            secret = judge.protected.is_state(path) or judge.protected.secret(path)
            if not (ruled or secret):
                return seen
        if judge.path("", path, write=False).effect != "allow":
            return Sight.HIDDEN
        writing = judge.path("", path, write=True)
        preset_allows = writing.routine and judge.peer.access in TRUSTED
        if writing.effect == "allow" or (preset_allows and not judge.protected.runs_with_git(path)):
            return Sight.WRITE
        return Sight.READ

    def _make_stand_ins(self) -> None:
        home = user_home()
        for name, content in STARTUP.items():
            path = os.path.join(home, name)
            if self.sight(path) is Sight.WRITE and not os.path.lexists(path):
                if content is None:
                    os.makedirs(path, mode=0o700)
                else:
                    with open(path, "x") as file:
                        file.write(content)

    def _in_repositories(self, folder: str, words: Iterable[str]) -> Iterator[str]:
        """What git would run, in the repositories worked in.

        They are those around `folder`, directly beneath it, and around a path among the `words`.
        """
        paths = {word for word in words if os.sep in word and len(word) < 1024}
        tops = set()
        for top in (folder, *(resolve(path, folder) for path in islice(paths, _MOST_PATHS))):
            while top not in tops:
                tops.add(top)
                top = os.path.dirname(top)
        with suppress(OSError), os.scandir(folder) as entries:
            tops |= {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
        for top in tops:
            is_bare = top.endswith(".git") and os.path.isfile(os.path.join(top, "config"))
            git = top if is_bare else os.path.join(top, ".git")
            if self.sight(git) is Sight.WRITE and os.path.lexists(git):
                yield from _run_by_git(git) if _is_folder(git) else [git]


def _run_by_git(git: str) -> Iterator[str]:
    """In a repository's own folder, and in those that it keeps for submodules and worktrees."""
    try:
        names = set(os.listdir(git))
        if "config" in names and "hooks" not in names:
            os.mkdir(os.path.join(git, "hooks"))
            names.add("hooks")
    except OSError:  # Perhaps an earlier command took its permissions away, to get past this.
        yield git
        return
    runs = names.intersection(GIT_RUNS)
    yield from (os.path.join(git, name) for name in runs)
    for name in names & {"modules", "worktrees"} if runs else names:
        if _is_folder(inner := os.path.join(git, name)):
            yield from _run_by_git(inner)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
