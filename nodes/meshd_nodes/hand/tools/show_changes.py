"""The `show_changes` tool: what a model's turns have changed, as far as the caller may read it."""

import os
import stat
import time
from collections import defaultdict
from functools import partial
from typing import Any, Final

from meshd_nodes.diffs import diff, shortened
from meshd_nodes.hand.changes.apply import ChangeSet
from meshd_nodes.hand.changes.net import Net, net_changes
from meshd_nodes.hand.changes.recorder import Recorder
from meshd_nodes.hand.changes.store import Store, Turn
from meshd_nodes.hand.changes.versions import Change, Version
from meshd_nodes.hand.paths import shorten, slashed
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol.messages.changes import ChangedFile, RecordedChanges, RecordedTurn, Standing
from meshd_protocol.tools import ShowChanges
from meshd_protocol.wire.convert import unstructure

TANGLED: Final = "was also edited by someone else, in the same lines"
_UNSURE: Final = "may have been changed by someone else, or by another agent"
_MOST_TURNS: Final = 1000
_MOST_NAMED: Final = 8
_LONGEST_DIFF: Final = 512 * 1024
_ROW_BYTES: Final = 200


def tool(context: ToolContext) -> Tool:
    show = partial(_show, context.recorder, context.device.message_limit // 4)
    return built_in("show_changes", in_thread(show))


def turns_for(run: Run, store: Store, work: str, turn: str | None) -> list[Turn]:
    """The turns that the caller may know of: its own, and for an approver everyone's."""
    sees_all = run.evaluator.is_person
    turns = (each for each in store.turns(work) if sees_all or each.caller == run.caller)
    if run.call.origin == "model":
        turns = (each for each in turns if each.work == run.call.scope)
    return [each for each in turns if turn in (None, each.turn)]


def net_of(store: Store, turns: list[Turn]) -> list[Net]:
    return net_changes(store, (store.changes(turn.id) for turn in turns))


def may_read(run: Run, path: str, tool: str = "read_file") -> bool:
    """Whether the caller could read it without anyone's answer."""
    verdict = run.evaluator.path(tool, path, write=False)
    answers_itself = verdict.effect == "ask" and not verdict.by_rule and run.evaluator.is_person
    return verdict.effect == "allow" or answers_itself


def why_staying(run: Run, changes: ChangeSet) -> dict[str, str]:
    """For each folder that does not go, what completes "it ..."."""
    reasons = {}
    for path, names in changes.staying.items():
        named = [n for n in names[:_MOST_NAMED] if may_read(run, os.path.join(path, n), "list_dir")]
        others = ["other files"] if len(named) < len(names) or not names else []
        reasons[path] = f"still holds {', '.join([*named, *others])}"
    return reasons


def hunks_of(store: Store, change: Change) -> str:
    """A change as the hunks of a diff, or in a line where it has none."""
    before, after = change.before, change.after
    if change.unkept:
        return ""
    lines = ""
    if before and after and before.mode != after.mode:
        lines = f"Mode {stat.filemode(before.mode)} became {stat.filemode(after.mode)}\n"
    old, new = store.content(before), store.content(after)
    if old != new and (b"\0" in old or b"\0" in new):
        return f"{lines}Binary: {len(old):,} bytes became {len(new):,}\n"
    return lines + diff(_as_text(before, old), _as_text(after, new))


def _as_text(version: Version | None, content: bytes) -> bytes:
    return b"A link to %s\n" % content if version and version.is_link else content


def _show(recorder: Recorder, room: int, asked: ShowChanges, run: Run) -> Any:
    if not recorder.has_records:
        return unstructure(RecordedChanges())
    store = recorder.store
    recorder.settled.wait()
    recorder.catch_up(asked.work)
    turns, now = turns_for(run, store, asked.work, None), time.time()
    listed = [RecordedTurn(t.work, t.turn, now - t.began, t.files) for t in turns[-_MOST_TURNS:]]
    if asked.turn is None and not asked.all:
        cut = [f"Only its latest {_MOST_TURNS:,} turns are listed."] * (len(turns) > _MOST_TURNS)
        return unstructure(RecordedChanges(notes=cut, turns=listed))
    turns = [each for each in turns if asked.turn in (None, each.turn)]
    with store.using():
        found = net_of(store, turns)
        nets = [net for net in found if may_read(run, net.change.path, "list_dir")]
        files, notes = _files(run, store, nets, room), _notes(run, store, turns)
    if hidden := len({net.change.path for net in found} - {net.change.path for net in nets}):
        notes.append(f"Left out, since you may not read them: {hidden:,} changed files.")
    if more := len(nets) - len(files):
        notes.append(f"Too many to list: {more:,} more changed files (limits.message_mib).")
    return unstructure(RecordedChanges(files, notes, sum(t.revision for t in turns), listed))


def _files(run: Run, store: Store, nets: list[Net], room: int) -> list[ChangedFile]:
    sound = [net.change for net in nets if not (net.is_tangled or net.change.unkept)]
    undoing = ChangeSet(store, [change.reversed() for change in sound])
    undone = {change.reversed() for change in undoing.done}
    # A folder stays in a redo only for what is in it, so only removals need a look.
    redoing = ChangeSet(store, [change for change in undone if not change.after])
    staying = {False: why_staying(run, undoing), True: why_staying(run, redoing)}
    files, rows_left = [], room
    for net in nets:
        path, before, after, unsure = change = net.change
        if (rows_left := rows_left - _ROW_BYTES - len(path)) < 0:
            break
        standing: Standing = "undone" if change in undone else "changed"
        remark = _UNSURE if unsure else ""
        if change.unkept:
            standing, remark = "unkept", change.unkept
        elif why := TANGLED if net.is_tangled else undoing.conflicts.get(path):
            standing, remark = "conflict", why
        elif (writing := run.evaluator.path("apply_changes", path, write=True)).by_rule or (
            writing.effect == "deny"
        ):
            standing, remark = "conflict", f"may not be written: {writing.reason}"
        text, added, removed = "Not shown: reading it is denied, or needs an approval.\n", 0, 0
        if may_read(run, path):
            whole = "".join(hunks_of(store, step) for step in net.steps)
            added, removed = (whole.count(f"\n{mark}") for mark in "+-")
            text = shortened(whole, max(0, min(room, _LONGEST_DIFF)))
            room -= len(text.encode(errors="surrogateescape"))
        is_folder = all(each.is_folder for each in (before, after) if each)
        shown = slashed(shorten(path)) + ("/" if is_folder else "")
        kind: Any = "added" if not before else "modified" if after else "deleted"
        stays = staying[change in undone].get(path, "") if standing != "conflict" else ""
        files.append(ChangedFile(shown, kind, standing, remark, added, removed, text, stays))
    return files


def _notes(run: Run, store: Store, turns: list[Turn]) -> list[str]:
    about = defaultdict[str, dict[str, None]](dict)
    for text, path in (note for turn in turns for note in store.notes(turn.id)):
        if not path or may_read(run, path, "list_dir"):
            about[text][path and slashed(shorten(path))] = None
    notes = []
    for text, paths in about.items():
        names = ", ".join([*paths][:_MOST_NAMED]) + (
            " and more" if len(paths) > _MOST_NAMED else ""
        )
        notes.append(f"Not recorded, as a folder that {text}: {names}" if names else text)
    return notes
