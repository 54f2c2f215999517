"""The end of long notes, found without reading their log."""

from meshd_nodes.mind.log.store import Store
from meshd_protocol.wire.convert import decode
from meshd_protocol.workflows.notes import Corrected, Summarised


def last_summary(store: Store, conversation: str) -> Summarised:
    """Before the first, and after a correction, it is empty and `through` 0."""
    rows = store.database.read(
        "SELECT record, seq FROM events INDEXED BY summaries WHERE conversation = ?"
        " AND type = 'summarised' ORDER BY seq DESC LIMIT 1",
        conversation,
    )
    holds = rows and not corrections(store, conversation, rows[0][1])
    return decode(rows[0][0], Summarised) if holds else Summarised(through=0)


def corrections(store: Store, conversation: str, after: int) -> dict[str, str]:
    """The latest words of each note that was corrected after that event, by its id."""
    rows = store.database.read(
        "SELECT message, record FROM events WHERE conversation = ? AND seq > ?"
        " AND type = 'corrected' ORDER BY seq",
        *(conversation, after),
    )
    return {id: decode(record, Corrected).text for id, record in rows}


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
