"""What a sandboxed command may see and change, whichever sandbox enforces it."""

import os
from collections.abc import Iterable
from enum import IntEnum
from os.path import lexists

from meshd_nodes.hand.judge import Judge
from meshd_nodes.hand.paths import within
from meshd_nodes.hand.policy import TRUSTED
from meshd_nodes.hand.protected import SECRET_NAMES, STARTUP
from meshd_nodes.hand.sandbox.repositories import Repositories, worked_in
from meshd_nodes.hand.sandbox.system import system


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
        self.home = judge.protected.user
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
            closed += (top.rstrip(os.sep) + os.sep + name for name in SECRET_NAMES)
        shown = tuple(self.places)  # Most of what is closed is out of sight anyway.
        for path in sorted({path for path in closed if path.startswith(shown)}):
            seen = lexists(path) and self.sight(path)
            if seen and (allowed := self._allowed(path, seen)) < seen:
                self.places[path] = allowed
        for path in self.system.private:
            if self.sight(path) and os.access(path, os.F_OK):
                self.places[path] = Sight.HIDDEN
        self.repositories = Repositories(worked_in(folder, words), self._writable, self._granted)
        for path in sorted(self.repositories.closed):
            if self._writable(path):
                self.places[path] = Sight.READ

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

    def _writable(self, path: str) -> bool:
        return self.sight(path) is Sight.WRITE

    def _granted(self, path: str) -> bool:
        """Whether a rule opens it by name. One for the whole project does not."""
        rules = (rule for rule in self._judge.rules if rule.path and rule.write and not rule.tool)
        named = any(rule.effect == "allow" and within(rule.root, path) for rule in rules)
        return named and self._judge.path("", path, write=True).effect == "allow"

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
        return Sight.WRITE if writing.effect == "allow" or preset_allows else Sight.READ

    def _make_stand_ins(self) -> None:
        writable = tuple(path for path, sight in self.places.items() if sight is Sight.WRITE)
        for name, content in STARTUP.items():
            path = self.home.rstrip(os.sep) + os.sep + name
            if path.startswith(writable) and self._writable(path) and not lexists(path):
                if content is None:
                    os.makedirs(path, mode=0o700)
                else:
                    with open(path, "x") as file:
                        file.write(content)
