"""Dictated audio, in `mind.db` until its words are in the log."""

from typing import NamedTuple

from meshd_nodes.mind.log.store import Store
from meshd_protocol.text import well_formed


class Recording(NamedTuple):
    id: str  # Of the input that stands for it.
    audio: bytes


class Recordings:
    """The recordings of one conversation."""

    def __init__(self, store: Store, conversation: str) -> None:
        self._database = store.database
        self._conversation = conversation

    def keep(self, id: str, audio: bytes) -> None:
        """Store one, ahead of its input. A repeat replaces it."""
        sql = "REPLACE INTO recordings (conversation, id, data) VALUES (?, ?, ?)"
        self._database.write(sql, self._conversation, id, audio)

    def has(self, id: str) -> bool:
        sql = "SELECT 1 FROM recordings WHERE conversation = ? AND id = ?"
        return bool(self._database.read(sql, self._conversation, well_formed(id)))

    def oldest(self) -> Recording | None:
        """The first that is not set aside. One whose input a crash prevented does not count."""
        rows = self._database.read(
            "SELECT id, data FROM recordings WHERE conversation = ? AND aside = 0 AND EXISTS"
            " (SELECT 1 FROM events WHERE type = 'input' AND message = id) ORDER BY rowid LIMIT 1",
            self._conversation,
        )
        return Recording(*rows[0]) if rows else None

    def set_aside(self, id: str) -> None:
        """Leave it until `bring_back`, so that it holds up no other."""
        sql = "UPDATE recordings SET aside = 1 WHERE conversation = ? AND id = ?"
        self._database.settle(sql, self._conversation, id)

    def bring_back(self) -> None:
        sql = "UPDATE recordings SET aside = 0 WHERE conversation = ? AND aside = 1"
        self._database.settle(sql, self._conversation)

    def remove(self, id: str) -> None:
        sql = "DELETE FROM recordings WHERE conversation = ? AND id = ?"
        self._database.settle(sql, self._conversation, id)
