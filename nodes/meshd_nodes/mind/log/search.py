"""Finding what was said in conversations."""

from typing import Final

import trio

from meshd_nodes.mind.log.schema import KEPT
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.log.words import GAP, phrases, spaced
from meshd_protocol.conversation.requests import Match

_HITS: Final = (
    "FROM said CROSS JOIN events INDEXED BY spoken ON number = said.rowid"
    " WHERE said MATCH ? AND events.words IS NOT NULL"
)


async def search(store: Store, words: str, conversation: str, limit: int) -> list[Match]:
    """The messages of `conversation` that have all the words, or else one for each conversation.

    A conversation may have the words in different messages. The latest come first.
    """
    wanted = phrases([*map(spaced, words.split())])
    if conversation:
        sql = f"SELECT number {_HITS} AND conversation = ? ORDER BY said.rowid DESC LIMIT ?"
        rows = store.database.read(sql, " AND ".join(wanted), conversation, limit)
        numbers = [row[0] for row in rows]
    else:
        numbers = sorted(await _best_of_each(store, wanted), reverse=True)[:limit]
    # `+` keeps FTS5 from running the query again for each number.
    rows = store.database.read(
        "SELECT conversation, seq, at, snippet(said, 0, '', '', '…', 24) FROM said"
        " CROSS JOIN events ON number = said.rowid WHERE said MATCH ?"
        f" AND +said.rowid IN ({','.join(map(str, numbers))}) AND conversation {KEPT}"
        " ORDER BY said.rowid DESC",
        " OR ".join(wanted),
    )
    heads = {id: store.checkpoint(id) for id, *_ in rows}
    return [
        Match(id, heads[id].title, seq, at, excerpt.replace(GAP, ""), heads[id].notes)
        for id, seq, at, excerpt in rows
    ]


async def _best_of_each(store: Store, wanted: list[str]) -> list[int]:
    """For each conversation with all phrases: its last message with them all, or else with any."""
    found = _latest(store, wanted[0])
    for phrase in wanted[1:]:
        await trio.lowlevel.checkpoint()
        latest = _latest(store, phrase) if found else {}
        found = {id: max(number, latest[id]) for id, number in found.items() if id in latest}
    if found and wanted[1:]:
        found |= _latest(store, " AND ".join(wanted))
    return [*found.values()]


def _latest(store: Store, query: str) -> dict[str, int]:
    sql = f"SELECT conversation, max(number) {_HITS} GROUP BY 1 HAVING conversation {KEPT}"
    return dict(store.database.read(sql, query))
