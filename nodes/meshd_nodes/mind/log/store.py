"""The conversations and notes on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, Final

from meshd_nodes.mind.log.schema import BUSY, KEPT, open_database
from meshd_nodes.mind.log.words import phrases, spaced
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.files import Disk
from meshd_protocol.conversation.events import (
    Compacted,
    Created,
    Event,
    Input,
    Reply,
    Result,
    TitleSet,
    read,
    write,
)
from meshd_protocol.conversation.state import Head, advance
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.convert import decode, encode
from meshd_protocol.workflows.notes import PLACEHOLDERS, Corrected, Transcribed
from meshd_protocol.workflows.specs import SpecSet, WorkflowSpec

_PAGE: Final = 256
_SEARCHED: Final = (Input.type, Reply.type, Transcribed.type, Corrected.type)
_SEARCHED_OF_ATTACHED: Final = 256 * 1024  # Bytes. Every other request waits for the index.


class Store:
    """Reads and writes `mind.db`, which is opened, or created, at its first use.

    The functions in `on_open` are called right after that.
    """

    def __init__(self, path: str, disk: Disk, resources: ExitStack) -> None:
        self.on_open: list[Callable[[], None]] = []
        self._path = path
        self._disk = disk
        self._resources = resources
        self._database: Database | None = None

    @property
    def database(self) -> Database:
        return self._database or self.open()

    def open(self) -> Database:
        if self._database is None:
            database = open_database(self._path, self._disk)
            self._database = self._resources.enter_context(closing(database))
            for callback in self.on_open:
                callback()
        return self._database

    def has_unfinished_work(self) -> bool:
        """Whether the last daemon left any. It neither creates the file nor leaves it open."""
        if not os.path.exists(self._path):
            return False
        with closing(open_database(self._path, self._disk)) as database:
            return bool(database.read(f"{BUSY} UNION ALL SELECT id FROM deleting"))

    def add(
        self, event: Event, head: Head, *, with_head: bool, private: object, whole: bytes | None
    ) -> None:
        """Store an event, and with `with_head` a checkpoint. Only `Conversation` calls this."""
        # New work is refused on a full disk, while there is still room to record how the old ends.
        is_new_work = isinstance(event, Created | Input) or getattr(event, "calls", None)
        words = getattr(event, "text", "") if event.type in _SEARCHED and not head.root else ""
        if head.notes and words in PLACEHOLDERS:
            words = ""
        if words and whole and isinstance(event, Input):
            words += "\n" + whole[:_SEARCHED_OF_ATTACHED].decode(errors="ignore")
        words = spaced(event.title if isinstance(event, TitleSet) else words)
        (self.database.write if is_new_work else self.database.settle)(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(event.conversation, event.seq, event.type, event.message, event.at),
            *(not head.root, bool(head.in_turn or head.ready or head.calls), pack(write(event))),
            encode(head) if with_head else None,
            None if private is None else encode(private),
            *(words or None, whole),
        )

    def checkpoint(self, conversation: str, at_most: int = 2**62) -> Head:
        """The last stored head up to the event `at_most`."""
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
        """Events as they are sent to Faces, still packed."""
        sql = "SELECT record FROM events WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [row[0] for row in self.database.read(sql, conversation, after, most)]

    def events(self, conversation: str, after: int) -> Iterator[tuple[Event, Any]]:
        """The events after the number `after`, each with its private part."""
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
        """Events, each with its place in the whole database and whether it has a private part."""
        while rows := self.database.read(
            "SELECT seq, number, record, private IS NOT NULL FROM events"
            " WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?",
            *(conversation, after, _PAGE),
        ):
            for _, number, record, has_private in rows:
                yield number, read(unpack(record)), bool(has_private)
            after = rows[-1][0]

    def spec(self, conversation: str) -> WorkflowSpec | None:
        sql = "SELECT record FROM events WHERE conversation = ? AND seq = 2 AND type = 'brief'"
        rows = self.database.read(sql, conversation)
        return decode(rows[0][0], SpecSet).brief if rows else None

    def of_kind(self, kind: str) -> Iterator[str]:
        """The conversations of one workflow, the latest first, without subtasks."""
        for id, record in self.database.read(
            "SELECT conversation, record FROM events WHERE type = 'brief' AND is_root AND seq = 2"
            f" AND conversation {KEPT} ORDER BY number DESC"
        ):
            if unpack(record)["brief"].get("kind", "plain") == kind:
                yield id

    def input(self, id: str) -> tuple[Input, Any] | None:
        """The input with that id in any conversation, and its private part."""
        sql = "SELECT record, private FROM events WHERE type = 'input' AND message = ?"
        rows = self.database.read(sql, id)
        return (decode(rows[0][0], Input), unpack(rows[0][1])) if rows else None

    def pageable(self, conversation: str, id: str) -> tuple[Input | Result, bytes | None]:
        """The result or input with that id, and its whole text if the event has only a part."""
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
        """The last event that a summary stands for, or 0."""
        rows = self.database.read(
            "SELECT record FROM events INDEXED BY compactions WHERE conversation = ?"
            " AND type = 'compacted' ORDER BY seq DESC LIMIT 1",
            conversation,
        )
        return decode(rows[0][0], Compacted).through if rows else 0

    def recent(self, limit: int, before: float = float("inf")) -> list[str]:
        sql = f"SELECT id FROM conversations WHERE is_root = 1 AND updated < ? AND id {KEPT}"
        rows = self.database.read(f"{sql} ORDER BY updated DESC LIMIT ?", before, limit)
        return [row[0] for row in rows]

    def last(self) -> list[str]:
        """The conversation that a person last wrote in, as a list of at most one id."""
        rows = self.database.read(f"SELECT conversation FROM last WHERE conversation {KEPT}")
        ids = [rows[0][0]] if rows else self.recent(_PAGE)
        return next(([id] for id in ids if not self.checkpoint(id).notes), [])

    def set_last(self, conversation: str) -> None:
        self.database.write("REPLACE INTO last VALUES (1, ?)", conversation)

    def starting_with(self, start: str) -> list[str]:
        """Up to two ids with that start, which is enough to tell that it is ambiguous."""
        sql = "SELECT id FROM conversations WHERE id >= ? AND id < ? LIMIT 2"
        return [row[0] for row in self.database.read(sql, start, start + "~")]

    def is_deleted(self, id: str) -> bool:
        return bool(self.database.read("SELECT 1 FROM deleted WHERE id = ?", well_formed(id)))

    def busy(self) -> list[str]:
        """The conversations that have a turn, input or a run outstanding."""
        return [row[0] for row in self.database.read(BUSY)]

    def save_draft(self, conversation: str, message: str, text: str) -> None:
        sql = "UPDATE conversations SET draft = ? WHERE id = ?"
        self.database.write(sql, pack([message, text]), conversation)

    def draft(self, conversation: str) -> list[str] | None:
        """The id and the saved text of the reply that was being streamed."""
        rows = self.database.read("SELECT draft FROM conversations WHERE id = ?", conversation)
        return unpack(rows[0][0]) if rows and rows[0][0] else None

    def save_note(self, title: str, text: str) -> None:
        with self.database.transaction():
            self.database.write("DELETE FROM notes WHERE title = ?", title)
            if text:
                self.database.write("INSERT INTO notes VALUES (?, ?)", title, text)

    def search_notes(self, words: str, limit: int) -> list[tuple[str, str]]:
        if not words.strip():
            return self.database.read("SELECT * FROM notes ORDER BY rowid DESC LIMIT ?", limit)
        sql = "SELECT * FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT ?"
        return self.database.read(sql, " OR ".join(phrases(words.split())), limit)
