"""The end of long notes, found without reading their log."""

from meshd_nodes.mind.log.store import Store
from meshd_protocol.wire.convert import decode
from meshd_protocol.workflows.notes import Summarised


def last_summary(store: Store, conversation: str) -> Summarised:
    """Before the first, it is empty and `through` 0."""
    rows = store.database.read(
        "SELECT record FROM events INDEXED BY summaries WHERE conversation = ?"
        " AND type = 'summarised' ORDER BY seq DESC LIMIT 1",
        conversation,
    )
    return decode(rows[0][0], Summarised) if rows else Summarised(through=0)


def recent_start(store: Store, conversation: str, count: int) -> int:
    """The event after which come the last `count` inputs, the summary and all that waits."""
    earlier = store.database.read(
        "SELECT seq FROM events WHERE conversation = ? AND +type = 'input'"
        " ORDER BY seq DESC LIMIT 1 OFFSET ?",
        *(conversation, count),
    )
    waiting = store.database.read(  # A recording's `dictated` is just before its input.
        "SELECT seq - 2 FROM events WHERE type = 'input'"
        " AND message IN (SELECT id FROM recordings WHERE conversation = ?)",
        conversation,
    )
    starts = [seq for (seq,) in (*(earlier or [(0,)]), *waiting)]
    return int(min(*starts, last_summary(store, conversation).through or starts[0]))
