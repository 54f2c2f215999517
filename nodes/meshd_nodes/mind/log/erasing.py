"""Taking conversations out of `mind.db`, and measuring what each takes there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Final

import trio

from meshd_nodes.mind.log.registry import conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Created, Planned, Reply
from meshd_protocol.wire.convert import decode

_ROWS_AT_ONCE: Final = 5000


def mark(store: Store, ids: Iterable[str], who: str) -> None:
    """From this commit on they count as deleted, and any later daemon finishes the job."""
    rows = [(id, who) for id in ids]
    store.database.settle_together(
        {
            "INSERT OR IGNORE INTO deleting VALUES (?, ?)": rows,
            "INSERT OR IGNORE INTO deleted VALUES (?)": [row[:1] for row in rows],
        }
    )


def marked(store: Store) -> dict[str, str]:
    """The conversations that are yet to be erased, each with who deleted it."""
    return dict(store.database.read("SELECT id, who FROM deleting"))


def subtasks(store: Store) -> Mapping[str, list[str]]:
    """The subtasks of each conversation, at any depth."""
    found = defaultdict(list)
    for id, record in store.database.read(
        "SELECT id, record FROM conversations CROSS JOIN events ON conversation = id AND seq = 1"
        " WHERE conversations.is_root = 0"
    ):
        found[decode(record, Created).root].append(id)
    return found


async def calls_in(store: Store, ids: Iterable[str]) -> list[Planned]:
    """The calls that these have logged. One of the Mind's own may go on to a Hand, as `deliver`."""
    sql, calls = "SELECT record FROM events WHERE conversation = ? AND type = 'reply'", []
    for id in ids:
        for (record,) in store.database.read(sql, id):
            calls += decode(record, Reply).calls
        await trio.lowlevel.checkpoint()
    return calls


def drop(store: Store, ids: list[str]) -> None:
    """Delete their rows in one commit. A hash of each input's id stays, to refuse a repeat."""
    sql = "SELECT message FROM events WHERE conversation = ? AND type = 'input'"
    inputs = [[conversation_id(row[0])] for id in ids for row in store.database.read(sql, id)]
    each = [[id] for id in ids]
    store.database.settle_together(
        {
            "INSERT OR IGNORE INTO deleted VALUES (?)": [*each, *inputs],
            "INSERT INTO said (said, rowid, words) SELECT 'delete', number, words FROM events"
            " WHERE conversation = ? AND words IS NOT NULL": each,
            "DELETE FROM events WHERE conversation = ?": each,
            "DELETE FROM images WHERE conversation = ?": each,
            "DELETE FROM recordings WHERE conversation = ?": each,
            "DELETE FROM last WHERE conversation = ?": each,
            "DELETE FROM conversations WHERE id = ?": each,
        }
    )


def finish(store: Store, ids: Iterable[str]) -> None:
    """Leave no trace of dropped rows in the index or the file, and then take the marks away."""
    store.database.settle("INSERT INTO said (said) VALUES ('optimize')")
    store.database.rewrite()
    store.database.settle_together({"DELETE FROM deleting WHERE id = ?": [[id] for id in ids]})


async def sizes(store: Store) -> Counter[str]:
    """The bytes of each conversation's events, images and recordings, with its subtasks'."""
    read = store.database.read
    found = Counter(dict(read("SELECT id, size FROM conversations")))
    for table in ("images", "recordings"):
        sql = f"SELECT conversation, sum(length(data)) FROM {table} WHERE rowid > ? AND rowid <= ?"
        for start in range(0, read(f"SELECT max(rowid) FROM {table}")[0][0] or 0, _ROWS_AT_ONCE):
            found.update(dict(read(f"{sql} GROUP BY +conversation", start, start + _ROWS_AT_ONCE)))
            await trio.lowlevel.checkpoint()
    for root, below in subtasks(store).items():
        found[root] += sum(found.pop(id, 0) for id in below)
    return found
