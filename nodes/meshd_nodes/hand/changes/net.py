"""What a series of recorded changes comes to, without what others changed in between."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from meshd_nodes.diffs import merged
from meshd_nodes.files.opening import Cursor
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.versions import Change, Version, facts_at, read_version
from meshd_protocol.errors import MeshError


class Net(NamedTuple):
    """All that was done to one path. It has several `steps` if they cannot be told as one."""

    steps: list[Change]

    @property
    def change(self) -> Change:
        unsure = any(step.unsure for step in self.steps)
        return self.steps[-1]._replace(before=self.steps[0].before, unsure=unsure)

    @property
    def is_tangled(self) -> bool:
        return len(self.steps) > 1


def net_changes(store: Store, turns: Iterable[Iterable[Change]]) -> list[Net]:
    """What the turns come to, in order of path. Call it inside `Store.using`: it may add contents.

    A path whose later turns are undone comes twice: with what stands, and with what is undone.
    """
    histories = defaultdict[str, list[Change]](list)
    for turn in turns:
        for net in _nets(store, turn):
            history = histories[net.change.path]
            del history[_standing(history, net.change.before) :]
            history += net.steps
    with Cursor() as cursor:
        nets = (net for path in sorted(histories) for net in _split(store, cursor, histories[path]))
        return [net for net in nets if not _is_gone(cursor, net.change)]


def _is_gone(cursor: Cursor, change: Change) -> bool:
    """Whether it added what is not kept, and that is no longer there to be left."""
    with suppress(OSError):
        return bool(change.unkept) and not (change.before or facts_at(cursor, change.path))
    return False


def _standing(history: list[Change], now: Version | None) -> int:
    """How many of a path's changes have not been taken back, if it is at the version `now`."""
    undone = (at for at, change in enumerate(history) if change.before == now)
    is_latest = history and history[-1].after == now
    return len(history) if is_latest else max(undone, default=len(history))


def _split(store: Store, cursor: Cursor, history: list[Change]) -> list[Net]:
    """One path's changes as one, or as two that meet at the version which it has now."""
    if len(history) > 1 and not any(change.unkept for change in history):
        path, largest = history[0].path, max(c.before.size if c.before else 0 for c in history)
        with suppress(OSError, MeshError):  # A `ChangeSet` names what cannot be read.
            facts = facts_at(cursor, path)
            now = read_version(cursor, path, facts, largest)[0] if facts else None
            if 0 < (at := _standing(history, now)) < len(history):
                stands = [*_nets(store, [*history[:at], Change(path, now, now)])]
                halves = [*stands, *_nets(store, history[at:])]
                meet = all(net.change.after == now for net in stands)
                if meet and not any(net.is_tangled for net in halves):
                    return halves
    return [*_nets(store, history)]


def _nets(store: Store, changes: Iterable[Change]) -> Iterator[Net]:
    by_path = defaultdict[str, list[Change]](list)
    for change in changes:
        steps = by_path[change.path]
        if steps and (both := _joined(store, steps[-1], change)):
            steps.pop()
            change = both._replace(unsure=both.unsure or change.unsure)
        if change.before != change.after:
            steps.append(change)
    return (Net(steps) for steps in by_path.values() if steps)


def _joined(store: Store, first: Change, second: Change) -> Change | None:
    """One change for both. Its `before` has any edit that someone else made between them."""
    if first.after == second.before:
        return first._replace(after=second.after)
    if first.before == second.before:  # The first was taken back.
        return second
    found, left, edited = first.before, first.after, second.before
    if not (found and left and edited):
        return None
    if not all(each.has_content and not each.is_link for each in (found, left, edited)):
        return None
    content = merged(*map(store.content, (left, found, edited)))
    if content is None:
        return None
    before = Version.of(found.mode if edited.mode == left.mode else edited.mode, content)
    store.keep({before.digest: content})
    return first._replace(before=before, after=second.after)
