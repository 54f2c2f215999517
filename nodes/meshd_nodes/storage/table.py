"""A small table of records by id, kept whole in memory."""

from typing import Generic, TypeVar

from meshd_nodes.storage.database import Database
from meshd_protocol.wire.convert import decode, encode

T = TypeVar("T")


class Table(Generic[T]):
    """A table with the columns `id` and `record`. A change is committed, but not synced."""

    def __init__(self, database: Database, name: str, record: type[T]) -> None:
        self.database = database
        self._name = name
        sql = f"SELECT id, record FROM {name} ORDER BY rowid"
        self.rows = dict(database.load(lambda row: (row[0], decode(row[1], record)), sql))

    def save(self, id: str, record: T) -> None:
        self.database.write(f"REPLACE INTO {self._name} VALUES (?, ?)", id, encode(record))
        self.rows[id] = record

    def remove(self, id: str) -> None:
        """It is gone from `rows` even if this raises."""
        self.rows.pop(id, None)
        self.database.settle(f"DELETE FROM {self._name} WHERE id = ?", id)
