"""What a sandboxed command may see and change, whichever sandbox enforces it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from os.path import lexists

from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.paths import within
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.protected import SECRET_NAMES, STARTUP
from meshd_nodes.hand.policy.rules import TRUSTED
from meshd_nodes.hand.sandbox.system import system


class Sight(IntEnum):
    """What a command may do with a path. Each level includes those below it."""

    HIDDEN = 0
    READ = 1
    WRITE = 2


class FileView:
    """The system and the caller's folders, less what is closed at paths known in advance.

    What takes a search to find is closed by `guards`.
    """

    def __init__(self, evaluator: Evaluator, folder: str, search_path: str) -> None:
        self.evaluator = evaluator
        self.folder = folder
        self.home = evaluator.protected.user
        self.system = system(search_path, evaluator.policy.writable, evaluator.protected)
        self.rules = [rule for rule in evaluator.rules if rule.path and not rule.tool]
        # What is allowed at and beneath each real path. The deepest one counts.
        self.places = dict.fromkeys(self.system.public, Sight.READ)
        self.frozen: set[str] = set()  # Folders to which no name can be added.
        self.missing: set[str] = set()  # What must not be added there.
        self.replaced: set[str] = set()  # Read-only folders, with a private one in their place.
        self.movable: set[str] = set()  # Closed places that would be closed at any other path too.
        self.limits: list[str] = []  # What the caller would not expect, in words.
        self.remote = remote_mounts()
        self.opened = self._open()
        self._make_stand_ins()
        protected = evaluator.protected
        # To be kept from the command even if they appear while it runs.
        self.denied = {*protected.state, *protected.secrets}
        self.denied.update(r.root for r in self.rules if r.effect != "allow" and not r.wildcards)
        tops = {*self.opened, folder}
        secrets = (top.rstrip(os.sep) + os.sep + name for top in tops for name in SECRET_NAMES)
        self.close([*self.denied, *protected.startup, *secrets])
        for path in self.system.private:
            if self.sight(path) and os.access(path, os.F_OK):
                self.places[path] = Sight.HIDDEN

    def sight(self, path: str) -> Sight:
        return self.places.get(self.place_of(path), Sight.HIDDEN)

    def place_of(self, path: str) -> str:
        """The place that decides about `path`. Empty where the sandbox shows nothing."""
        while path not in self.places:
            path, child = path.rpartition(os.sep)[0] or os.sep, path
            if path == child:
                return ""
        return path

    def is_writable(self, path: str) -> bool:
        return self.sight(path) is Sight.WRITE

    def is_stalled(self, path: str) -> bool:
        return is_stalled(path, self.remote)

    def allowed(self, path: str) -> Sight:
        """What the rules and the protected files leave of the sight that `path` has."""
        seen = self.sight(path)
        return seen and min(seen, self._by_policy(path, seen))

    def close(self, paths: Iterable[str]) -> None:
        """Narrow each of these that exists to what is `allowed`."""
        shown = tuple(self.places)  # Most of what is closed is out of sight anyway.
        for path in sorted({path for path in paths if path.startswith(shown)}):
            if self.is_stalled(path):
                mount = next(each for each in self.remote if within(path, each))
                self.narrow(mount, Sight.HIDDEN)
            elif lexists(path):
                self.narrow(path, self.allowed(path))

    def narrow(self, top: str, most: Sight) -> None:
        """Allow no more than `most` at `top`, as far as no deeper place decides."""
        if most < self.sight(top):
            self.places[top] = most

    def confine(self, folder: str) -> None:
        """Leave nothing writable outside `folder`, or at all if that is empty."""
        there = self.sight(folder) if os.path.isdir(folder) else Sight.HIDDEN
        for path, sight in self.places.items():
            if not (folder and within(path, folder)):
                self.places[path] = min(sight, Sight.READ)
        if there is Sight.WRITE:
            self.places[folder] = there

    def _open(self) -> list[str]:
        opened = {*self.evaluator.peer.folders}
        for rule in self.rules:
            if rule.effect == "allow" and not self.is_stalled(rule.root):
                opened.update(rule.existing())
        for path in sorted(filter(self.is_stalled, opened)):
            self.limits.append(f"{path} is left out, since its file system does not answer.")
            opened.remove(path)
        existing = sorted(filter(os.path.exists, opened))
        for path in existing:
            self.places = {p: s for p, s in self.places.items() if not within(p, path)}
            self.places[path] = self._by_policy(path, Sight.WRITE)
        return existing

    def _by_policy(self, path: str, seen: Sight) -> Sight:
        evaluator = self.evaluator
        if seen is Sight.READ:  # Perhaps part of the system, which needs no grant.
            ruled = any(r.effect != "allow" and not r.write and r.covers(path) for r in self.rules)
            if not (
                ruled or evaluator.protected.is_state(path) or evaluator.protected.secret(path)
            ):
                return seen
        if evaluator.path("", path, write=False).effect != "allow":
            return Sight.HIDDEN
        writing = evaluator.path("", path, write=True)
        preset_allows = writing.routine and evaluator.peer.access in TRUSTED
        return Sight.WRITE if writing.effect == "allow" or preset_allows else Sight.READ

    def _make_stand_ins(self) -> None:
        writable = tuple(path for path, sight in self.places.items() if sight is Sight.WRITE)
        for name, content in STARTUP.items():
            path = self.home.rstrip(os.sep) + os.sep + name
            if path.startswith(writable) and self.is_writable(path) and not lexists(path):
                with suppress(FileExistsError):  # Another command is starting.
                    if content is None:
                        os.makedirs(path, mode=0o700)
                    else:
                        with open(path, "x") as file:
                            file.write(content)
