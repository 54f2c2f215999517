"""What a series of recorded changes comes to, without what others changed in between."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from meshd_nodes.diffs import merged
from meshd_nodes.hand.changes.store import Store
from meshd_nodes.hand.changes.versions import Change, Version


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


def net_changes(store: Store, changes: Iterable[Change]) -> list[Net]:
    """In order of path. Call it inside `Store.using`, since it may add contents."""
    by_path = defaultdict[str, list[Change]](list)
    for change in changes:
        steps = by_path[change.path]
        if steps and (both := _joined(store, steps[-1], change)):
            steps.pop()
            change = both._replace(unsure=both.unsure or change.unsure)
        if change.before != change.after:
            steps.append(change)
    return [Net(steps) for _, steps in sorted(by_path.items()) if steps]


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
