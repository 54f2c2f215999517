"""Closing what takes a search to find: repositories, editors' settings and what wildcards match.

Each closed place costs a mount, and each mount makes the next one slower. So where there are many
to keep read-only, the command may write only around its working folder.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import takewhile
from os.path import lexists
from typing import Final

from meshd_nodes.files.mount_table import mounts
from meshd_nodes.hand.git.repository import Repository, entry_at, folders_around, top_around
from meshd_nodes.hand.paths import shorten, within
from meshd_nodes.hand.policy.protected import EDITOR_SETTINGS, SECRET_NAMES, link_targets
from meshd_nodes.hand.sandbox.index import Found, Index, Indexes, Tree
from meshd_nodes.hand.sandbox.view import FileView, Sight
from meshd_protocol.workflows.candidates import SCRATCH_PREFIX

_MOST_READ_ONLY: Final = 100
_REPLACED: Final = ("/proc", "/sys", "/dev", "/run")  # A sandbox has its own, or none.
_PACKAGES: Final = ("node_modules", "site-packages")  # No editor is opened in these.


class Guards:
    """Narrows one command's view. With `for_git`, what git and editors would run is read-only."""

    def __init__(
        self,
        view: FileView,
        indexes: Indexes,
        resources: ExitStack,
        *,
        for_git: bool,
        confined_to: str,
    ) -> None:
        self._view = view
        self._for_git = for_git
        self._is_candidate = f"/{SCRATCH_PREFIX}" in os.path.dirname(confined_to)
        self._rules = [rule for rule in view.rules if rule.effect != "allow" and rule.wildcards]
        self._unsearched: list[str] = []
        self.indexes: list[Index] = [
            resources.enter_context(indexes.using(tree)) for tree in self._trees()
        ]
        self.closes_git = False  # Whether it has made a repository read-only.
        self.before: set[str] = set()

    def apply(self, exempt: Collection[str] = ()) -> None:
        """Close in the view all that is found now. The git folders in `exempt` stay as they are."""
        view, found = self._view, self._found()
        self.before = found.named
        for path in (*self._unsearched, *found.unreadable):
            self._close_unknown(path)
        exempt = [*filter(view.is_writable, exempt)]
        hiding = [rule for rule in self._rules if not rule.write]
        hidden = {path for path in found.matched if any(rule.covers(path) for rule in hiding)}
        if self._for_git:
            hidden.update(path for path in found.named if os.path.basename(path) in SECRET_NAMES)
        view.close(path for path in hidden if not os.path.islink(path))
        # In a folder's new place, such a rule would find the same files.
        anywhere = [rule for rule in hiding if rule.is_for_any_depth]
        for rule in anywhere:
            if all(within(top, rule.root) for top in view.opened if view.is_writable(top)):
                view.movable.update(filter(rule.covers, hidden))
        freezing = [rule for rule in self._rules if rule.write]
        ruled = {path for path in found.matched if any(rule.covers(path) for rule in freezing)}
        guarded = {*self._runs_later(found.named)}
        self._make_room(ruled | guarded)
        view.close(path for path in filter(view.is_writable, ruled) if not os.path.islink(path))
        if self._for_git:
            self._guard([*filter(view.is_writable, guarded)], exempt)

    def pinned(self) -> Iterator[str]:
        """The folders that cannot be moved or removed only because of what is guarded in them."""
        for path in self._runs_later(self.before):
            yield from takewhile(lambda it: it not in self._view.opened, folders_around(path))

    def new(self) -> list[str]:
        """The repositories and editors' settings that have appeared where the command writes."""
        appeared = self._found().named - self.before if self._for_git else ()
        return sorted(filter(self._view.is_writable, self._runs_later(appeared)))

    def _trees(self) -> Iterator[Tree]:
        view, table = self._view, mounts()
        tops = {*filter(view.sight, view.opened)} if self._for_git else set()
        for rule in self._rules:
            # A pattern that starts above a toolchain is not worth a walk through it.
            tops.update(top for top in view.opened if within(top, rule.root))
            tops.update(filter(view.sight, [rule.root]))
        # A remote folder has to be walked anew each time, so only for a command that works there.
        tops.update([at for at in view.remote if any(within(at, top) for top in tops)])
        own = max((at for at in table if within(view.folder, at)), key=len, default="")
        everyones = (r for r in view.evaluator.policy.rules if r.effect != "allow" and r.wildcards)
        rules = tuple(rule for rule in everyones if not rule.tool)
        skipped = frozenset((*view.remote, *view.evaluator.protected.state, *_REPLACED))
        for top in sorted(tops):
            mount = max((at for at in table if within(top, at)), key=len, default="")
            if top not in skipped and any(within(top, it) for it in tops - {top}):
                continue
            if table.get(mount) and mount != own:
                self._unsearched.append(top)
            elif os.path.isdir(top):
                beneath = tuple(at for at in table if within(at, top))
                yield Tree(top, rules, beneath, skipped, is_remote=bool(table.get(mount)))

    def _found(self) -> Found:
        found = Found.nothing()
        for index in self.indexes:
            for known, paths in zip(found, index.update(), strict=True):
                known |= paths
        return found

    def _close_unknown(self, path: str) -> None:
        """A folder whose content is not known gets the most that anything in it could need."""
        view = self._view
        rules = [r for r in self._rules if within(path, r.root) or within(r.root, path)]
        most = Sight.HIDDEN if any(not rule.write for rule in rules) else Sight.READ
        if (rules or self._for_git) and most < view.sight(path):
            view.narrow(path, most)
            how = "read-only" if most else "hidden"
            why = "it is another file system. To use it, start there"
            why = why if path in self._unsearched else "it cannot be listed"
            view.limits.append(f"{shorten(path)} is {how}, since {why}.")

    def _runs_later(self, named: Iterable[str]) -> Iterator[str]:
        for path in named if self._for_git else ():
            name = path.rpartition(os.sep)[2]
            is_packaged = name in EDITOR_SETTINGS and any(f"/{it}/" in path for it in _PACKAGES)
            # A candidate's clone is the Mind's to fill and remove, but not the candidate's.
            is_scratch = f"/{SCRATCH_PREFIX}" in path and not self._is_candidate
            if not (name in SECRET_NAMES or is_packaged or is_scratch):
                yield path

    def _make_room(self, closing: set[str]) -> None:
        """If there is too much to close, let the command write only around its working folder."""
        view = self._view
        tops = tuple(os.path.join(top, "") for top in view.places if view.is_writable(top))
        if len(closing := {path for path in closing if path.startswith(tops)}) <= _MOST_READ_ONLY:
            return
        repository = top_around(view.folder)
        folder = repository if repository and view.is_writable(repository) else view.folder
        start = os.path.join(folder, "")
        if folder == repository or sum(p.startswith(start) for p in closing) <= _MOST_READ_ONLY:
            view.confine(folder)
            what = f"write only in {shorten(folder)}"
        else:
            view.confine("")
            what = "write in no shared folder"
        view.limits.append(
            f"This command may {what}: there are too many repositories to guard them all. "
            "To write in one, give it as the working folder (cwd)."
        )

    def _guard(self, named: list[str], exempt: Collection[str]) -> None:
        view = self._view
        entries = {path for path in named if os.path.basename(path) not in EDITOR_SETTINGS}
        # A repository above may keep its hooks in here.
        tops = [view.folder, *filter(view.is_writable, view.places)]
        entries.update(filter(None, map(entry_at, {it for t in tops for it in folders_around(t)})))
        self.closes_git = bool(entries)
        closing = {*named, *link_targets(named)} - {*entries, *exempt}
        for link in filter(os.path.islink, sorted(named)):
            view.limits.append(
                f"No file can be added beside {shorten(link)} or replaced there, since that is a "
                "link, which git or an editor follows."
            )
        stores = set()
        for entry in entries:
            repository = Repository(entry)
            own = {entry, repository.folder, repository.common, *repository.runs}
            if repository.common in exempt:  # What another keeps in there stays closed.
                own = {path for path in own if not within(path, repository.common)}
            closing |= own
            if os.path.isdir(lfs := os.path.join(repository.common, "lfs")) and not exempt:
                stores.add(lfs)
            closing |= repository.empty_submodules()
            if repository.unreadable and view.is_writable(top := os.path.dirname(entry)):
                closing.add(top)
                view.limits.append(f"{shorten(top)} is read-only: its git settings are unreadable.")
        view.places.update(dict.fromkeys(exempt, Sight.WRITE))
        opened = [*filter(view.evaluator.opens, closing)]
        for path in sorted(closing):
            is_open = any(within(path, top) for top in opened) and view.allowed(path) is Sight.WRITE
            if view.is_writable(path) and not is_open:
                if lexists(path):
                    view.narrow(path, Sight.READ)
                else:
                    self._keep_missing(path)
        # git-lfs stores each changed file that `git status` or `git diff` looks at.
        closed = (path for path in stores if view.sight(path) is Sight.READ)
        view.replaced.update(path for path in closed if os.path.realpath(path) == path)

    def _keep_missing(self, path: str) -> None:
        """Keep a path from being created. That closes its folder, since a mount needs a file."""
        view, parent = self._view, next(filter(lexists, folders_around(path)))
        view.missing.add(path)
        if not os.path.isdir(parent):
            view.narrow(parent, Sight.READ)
        elif os.path.realpath(parent) == parent:  # Else the link is closed, and what it leads to.
            view.frozen.add(parent)
            view.limits.append(
                f"No file can be added to {shorten(parent)} or replaced there, since git would "
                f"run {shorten(path)} if it were made. Its owner can create that, empty."
            )
