"""The `apply_changes` tool: a patch, or a recorded turn backwards or forwards. All, or nothing."""

import os
import stat
from collections.abc import Iterator
from typing import Any, Final
from weakref import WeakValueDictionary

import trio

from meshd_nodes import patches
from meshd_nodes.files.opening import Cursor
from meshd_nodes.hand.changes.apply import CHANGED, ChangeSet
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.versions import Change, Version, facts_at, read_version
from meshd_nodes.hand.paths import shorten
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview, Tool, built_in
from meshd_nodes.hand.threads import in_thread, write_in_thread
from meshd_nodes.hand.tools import show_changes
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.file_changes import as_bytes
from meshd_nodes.limits import MIB
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.changes import ALL_ELSE
from meshd_protocol.text import one_line
from meshd_protocol.tools import ApplyChanges

_MOST_NAMED: Final = 20
_MAY_NOT: Final = "may not be written"

Refusals = dict[str, str]  # By path. Each completes "it ...".


def tool(context: ToolContext) -> Tool:
    applier = _Applier(context)
    return built_in("apply_changes", applier.perform, preview=in_thread(applier.preview))


class _Applier:
    def __init__(self, context: ToolContext) -> None:
        self._recorder = context.recorder
        self._files = context.file_changes
        self._name = context.device.name
        self._largest = context.device.limits.undo_file_mib * MIB
        self._locks = WeakValueDictionary[str, trio.Lock]()
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    async def perform(self, asked: ApplyChanges, run: Run) -> dict[str, Any]:
        async with self._locks.setdefault(asked.work or run.verdict.path, trio.Lock()):
            return await write_in_thread(self._apply, asked, run)

    def preview(self, run: Run, may_read: bool) -> Preview:
        """A patch itself, or the names of the files that a turn has changed."""
        asked, store = run.arguments, self._recorder.store
        if asked.patch:
            return self._files.preview(
                f"Applies in {one_line(run.verdict.path)}:\n", asked.patch, ""
            )
        with store.using():
            changes = self._recorded(asked, run, store, {}, {}) if may_read else []
        lines = (f"{_verb(change)} {one_line(change.path)}\n" for change in changes)
        what = "Makes again" if asked.redo else "Takes back"
        return self._files.preview(
            f"{what} what {one_line(asked.work)} changed:\n", "".join(lines), ""
        )

    def _apply(self, asked: ApplyChanges, run: Run) -> dict[str, Any]:
        store, refused, left = self._recorder.store, Refusals(), Refusals()
        self._recorder.settled.wait()
        with store.using():
            if asked.patch:
                changes = [*self._patched(asked, run, store, refused)]
            else:
                self._recorder.catch_up(asked.work, end=True)
                changes = self._recorded(asked, run, store, refused, left)
            changing = ChangeSet(store, [c for c in changes if _is_allowed(run, c.path, refused)])
            if (refused := refused | changing.conflicts) and not asked.partial:
                is_denied = all(why.startswith(_MAY_NOT) for why in refused.values())
                code = Code.DENIED if is_denied else Code.CONFLICT
                raise MeshError(code, f"Nothing was changed on {self._name}: {_named(refused)}")
            call, turn = run.call, None
            if call.origin == "model" and call.scope and changing.ready:
                turn = store.turn(run.caller, call.scope, call.turn)
            with self._recorder.apart(change.path for change in changing.ready):
                changing.apply(run.name, trio.from_thread.check_cancelled, turn)
        made = {c.path for c in changing.ready} - {*changing.conflicts, *changing.staying}
        if changing.conflicts and not asked.partial:
            named = _named(changing.conflicts)
            raise MeshError(Code.CONFLICT, f"{ALL_ELSE} on {self._name}, but {named}")
        if asked.work:  # A patch asks for no folder to go.
            left |= show_changes.why_staying(run, changing)
        left |= refused | changing.conflicts
        return {"changed": len(made), "left": len(left)} | ({"why": _named(left)} if left else {})

    def _recorded(
        self, asked: ApplyChanges, run: Run, store: Store, refused: Refusals, unkept: Refusals
    ) -> list[Change]:
        """A turn's changes, in the direction that is asked for, less what cannot be restored."""
        if run.call.origin == "model":
            raise MeshError(Code.DENIED, "Only a person can undo a turn.")
        if not (turns := show_changes.turns_for(run, store, asked.work, asked.turn)):
            raise MeshError(Code.NOT_FOUND, f"{self._name} has no record of that turn.")
        if asked.revision not in (None, sum(turn.revision for turn in turns)):
            text = "That turn has changed more since it was shown, so nothing was done. Try again."
            raise MeshError(Code.CONFLICT, text)
        changes = []
        for turn in turns:
            store.turn(turn.caller, turn.work, turn.turn)  # What it replaces is kept from now.
        for net in show_changes.net_of(store, turns):
            change = net.change
            if not show_changes.may_read(run, change.path, "list_dir"):
                continue
            if change.unkept:
                unkept[change.path] = change.unkept
            elif net.is_tangled:
                refused[change.path] = show_changes.TANGLED
            else:
                changes.append(change if asked.redo else change.reversed())
        return changes

    def _patched(
        self, asked: ApplyChanges, run: Run, store: Store, refused: Refusals
    ) -> Iterator[Change]:
        """The changes that a patch makes in the run's folder, with the folders that come and go."""
        top, coming, going = run.verdict.path, set[str](), set[str]()
        files = patches.parse(as_bytes(asked.patch))
        paths = {os.path.join(top, *os.fsdecode(each.name).split("/")): each for each in files}
        with Cursor() as cursor:
            for path, file in paths.items():
                host.require_plain_path(path)
                (coming if file.new_mode else going).update(_between(top, path))
                if file.new_mode == patches.SUBMODULE:
                    coming.add(path)
                elif file.old_mode == patches.SUBMODULE and not file.new_mode:
                    going.add(path)
            folder = Version(stat.S_IFDIR | 0o777 & ~self._umask)
            for path in sorted({*paths, *coming, *going}):
                each = paths.get(path)
                if each and not _is_allowed(run, path, refused):
                    continue
                facts = facts_at(cursor, path)
                now, old = (
                    read_version(cursor, path, facts, self._largest) if facts else (None, b"")
                )
                after = folder if path in coming else None
                if each and patches.SUBMODULE not in (each.old_mode, each.new_mode):
                    try:
                        after = self._after(each, now, old, store, path in going) or after
                    except _UnfitError as unfit:
                        if not (path in coming and now and now.is_folder):
                            refused[path] = str(unfit)
                        continue
                elif now and not now.is_folder:
                    if after:
                        refused[path] = "is now a file, where a folder is needed"
                    continue
                elif now and after:
                    continue
                if now != after:
                    yield Change(path, now, after)

    def _after(
        self, each: patches.FilePatch, now: Version | None, old: bytes, store: Store, emptied: bool
    ) -> Version | None:
        """What the patch makes of a file, with both contents kept. It may be that already."""
        if now and now.unkept:
            raise _UnfitError(now.unkept)
        if _fits(now, old, each.new_mode, each.new_blob) and (
            not now or now.is_link or bool(now.mode & 0o100) == bool(each.new_mode & 0o100)
        ):
            return now
        gives_way = emptied and now and now.is_folder and not each.old_mode
        if not (gives_way or _fits(now, old, each.old_mode, each.old_blob)):
            raise _UnfitError(CHANGED if each.old_mode else "is now in the way of one that it adds")
        is_file = now and stat.S_ISREG(now.mode)
        if now and is_file and not now.mode & 0o222:
            raise _UnfitError(f"{_MAY_NOT}: it is read-only")
        if now and now.has_content:
            store.keep({now.digest: old})
        if not each.new_mode:
            return None
        is_same_kind = stat.S_IFMT(each.old_mode) == stat.S_IFMT(each.new_mode)
        new = each.content(old if is_same_kind else b"", self._largest)
        rights = stat.S_IMODE(now.mode) if now and is_file else 0o666 & ~self._umask
        if each.old_mode != each.new_mode:  # Whoever may read it may run it, or nobody.
            rights = rights | (rights & 0o444) >> 2 if each.new_mode & 0o100 else rights & 0o666
        after = Version.of(stat.S_IFMT(each.new_mode) | rights, new)
        store.keep({after.digest: new})
        return after


class _UnfitError(Exception):
    """A file is not as a patch expects. The text completes "it ..."."""


def _fits(now: Version | None, content: bytes, mode: int, blob: bytes) -> bool:
    if not (now and mode):
        return not (now or mode)
    return stat.S_IFMT(now.mode) == stat.S_IFMT(mode) and patches.is_blob(content, blob)


def _between(top: str, path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != top:
        yield path


def _is_allowed(run: Run, path: str, refused: Refusals) -> bool:
    try:
        run.guard(path, write=True)
    except MeshError as error:
        refused[path] = f"{_MAY_NOT}: {error.message.removeprefix(f'{path}: ').rstrip('.')}"
        return False
    return True


def _verb(change: Change) -> str:
    return "deletes" if not change.after else "replaces" if change.before else "creates"


def _named(refused: Refusals) -> str:
    named = [f"{one_line(shorten(p))} {why}" for p, why in sorted(refused.items())[:_MOST_NAMED]]
    more = len(refused) - len(named)
    return "; ".join(named) + (f"; and {more:,} more." if more else ".")
