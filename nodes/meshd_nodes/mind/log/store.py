"""The conversations and notes on disk."""

import re
from collections.abc import Iterator
from typing import Any, Final

from meshd_nodes.mind.log.schema import BUSY
from meshd_nodes.storage.database import Database
from meshd_protocol.conversation.events import (
    Compacted,
    Created,
    Event,
    Input,
    Reply,
    Result,
    read,
    write,
)
from meshd_protocol.conversation.requests import Match
from meshd_protocol.conversation.state import Head, advance
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.convert import decode, encode
from meshd_protocol.workflows.specs import SpecSet, WorkflowSpec

_PAGE: Final = 256
_SEARCH_WORDS: Final = 32


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def add(
        self, event: Event, head: Head, *, with_head: bool, private: object, whole: bytes | None
    ) -> None:
        # New work is refused on a full disk, while there is still room to record how the old ends.
        is_new_work = isinstance(event, Created | Input) or getattr(event, "calls", None)
        words = event.text if isinstance(event, Input | Reply) and not head.root else ""
        (self.database.write if is_new_work else self.database.settle)(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(event.conversation, event.seq, event.type, event.message, event.at),
            *(not head.root, bool(head.in_turn or head.ready or head.calls), pack(write(event))),
            encode(head) if with_head else None,
            None if private is None else encode(private),
            *(words or None, whole),
        )

    def checkpoint(self, conversation: str, at_most: int = 2**62) -> Head:
        rows = self.database.read(
            "SELECT head FROM events INDEXED BY heads WHERE conversation = ? AND seq <= ?"
            " AND head IS NOT NULL ORDER BY seq DESC LIMIT 1",
            *(conversation, at_most),
        )
        return decode(rows[0][0], Head) if rows else Head(conversation)

    def head(self, conversation: str) -> Head:
        head = self.checkpoint(conversation)
        for event, _ in self.events(conversation, head.seq):
            head = advance(head, event)
        return head

    def records(self, conversation: str, after: int, most: int) -> list[bytes]:
        sql = "SELECT record FROM events WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [row[0] for row in self.database.read(sql, conversation, after, most)]

    def events(self, conversation: str, after: int) -> Iterator[tuple[Event, Any]]:
        """Each with its private part."""
        while True:
            rows = self.database.read(
                "SELECT record, private FROM events WHERE conversation = ? AND seq > ?"
                " ORDER BY seq LIMIT ?",
                *(conversation, after, _PAGE),
            )
            for record, private in rows:
                yield read(unpack(record)), private and unpack(private)
            if len(rows) < _PAGE:
                return
            after += _PAGE

    def numbered(self, conversation: str, after: int) -> Iterator[tuple[int, Event, bool]]:
        """Each with its place among all events, and whether it has a private part."""
        while rows := self.database.read(
            "SELECT seq, number, record, private IS NOT NULL FROM events"
            " WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?",
            *(conversation, after, _PAGE),
        ):
            for _, number, record, has_private in rows:
                yield number, read(unpack(record)), bool(has_private)
            after = rows[-1][0]

    def brief(self, conversation: str) -> WorkflowSpec | None:
        sql = "SELECT record FROM events WHERE conversation = ? AND seq = 2 AND type = 'brief'"
        rows = self.database.read(sql, conversation)
        return decode(rows[0][0], SpecSet).brief if rows else None

    def briefs(self) -> Iterator[tuple[str, WorkflowSpec]]:
        """With their conversations, the latest first. Those of subtasks are left out."""
        sql = "SELECT conversation FROM events WHERE type = 'brief' AND is_root AND seq = 2"
        for (id,) in self.database.read(f"{sql} ORDER BY number DESC"):
            if brief := self.brief(id):
                yield id, brief

    def input(self, id: str) -> tuple[Input, Any] | None:
        sql = "SELECT record, private FROM events WHERE type = 'input' AND message = ?"
        rows = self.database.read(sql, id)
        return (decode(rows[0][0], Input), unpack(rows[0][1])) if rows else None

    def pageable(self, conversation: str, id: str) -> tuple[Input | Result, bytes | None]:
        for kind in (Result, Input):
            rows = self.database.read(
                f"SELECT record, whole FROM events WHERE type = '{kind.type}' AND message = ?"
                " AND +conversation = ?",
                *(id, conversation),
            )
            if rows:
                event = read(unpack(rows[0][0]))
                assert isinstance(event, Input | Result)
                return event, rows[0][1]
        raise MeshError(Code.NOT_FOUND, f"Nothing in this conversation has the id '{id:.130}'.")

    def compacted_through(self, conversation: str) -> int:
        rows = self.database.read(
            "SELECT record FROM events INDEXED BY compactions WHERE conversation = ?"
            " AND type = 'compacted' ORDER BY seq DESC LIMIT 1",
            conversation,
        )
        return decode(rows[0][0], Compacted).through if rows else 0

    def recent(self, limit: int, before: float = float("inf")) -> list[str]:
        sql = "SELECT id FROM conversations WHERE is_root = 1 AND updated < ? ORDER BY updated DESC"
        return [row[0] for row in self.database.read(f"{sql} LIMIT ?", before, limit)]

    def last(self) -> list[str]:
        """Where a person last wrote. Schedules and runs that end update the others at any time."""
        rows = self.database.read("SELECT conversation FROM last")
        return [rows[0][0]] if rows else self.recent(1)

    def set_last(self, conversation: str) -> None:
        self.database.write("REPLACE INTO last VALUES (1, ?)", conversation)

    def starting_with(self, start: str) -> list[str]:
        sql = "SELECT id FROM conversations WHERE id >= ? AND id < ? LIMIT 2"
        return [row[0] for row in self.database.read(sql, start, start + "~")]

    def busy(self) -> list[str]:
        return [row[0] for row in self.database.read(BUSY)]

    def save_draft(self, conversation: str, message: str, text: str) -> None:
        sql = "UPDATE conversations SET draft = ? WHERE id = ?"
        self.database.write(sql, pack([message, text]), conversation)

    def draft(self, conversation: str) -> list[str] | None:
        rows = self.database.read("SELECT draft FROM conversations WHERE id = ?", conversation)
        return unpack(rows[0][0]) if rows and rows[0][0] else None

    def search(self, words: str, conversation: str, limit: int) -> list[Match]:
        rows = self.database.read(
            "SELECT conversation, seq, at, snippet(said, 0, '', '', '…', 24) FROM said"
            " JOIN events ON number = said.rowid WHERE said MATCH ? AND ? IN ('', conversation)"
            " ORDER BY said.rowid DESC LIMIT ?",
            *(_query(words, "AND"), conversation, limit),
        )
        return [Match(id, self.checkpoint(id).title, *rest) for id, *rest in rows]

    def save_note(self, title: str, text: str) -> None:
        with self.database.transaction():
            self.database.write("DELETE FROM notes WHERE title = ?", title)
            if text:
                self.database.write("INSERT INTO notes VALUES (?, ?)", title, text)

    def search_notes(self, words: str, limit: int) -> list[tuple[str, str]]:
        if not words.strip():
            return self.database.read("SELECT * FROM notes ORDER BY rowid DESC LIMIT ?", limit)
        sql = "SELECT * FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT ?"
        return self.database.read(sql, _query(words, "OR"), limit)


def _query(words: str, joiner: str) -> str:
    """Each word is quoted, so that none of it is FTS5 syntax. It also matches as a prefix."""
    found = [" ".join(re.findall(r"\w+", word)) for word in words.split()[:_SEARCH_WORDS]]
    if not any(found):
        raise MeshError(Code.INVALID, "Give at least one word or number to search for.")
    return f" {joiner} ".join(f'"{phrase}"*' for phrase in found if phrase)
