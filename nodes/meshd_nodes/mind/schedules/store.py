"""Schedules and their firings on disk. None is kept in memory, so idle ones cost nothing."""

from typing import Final

from meshd_nodes.mind.schedules.entry import StoredSchedule
from meshd_nodes.mind.schedules.monitor import Observation
from meshd_nodes.storage.database import Database
from meshd_protocol.wire.convert import decode, encode
from meshd_protocol.workflows.schedules import FIRINGS_KEPT, Firing

MIGRATIONS: Final = [
    """
    CREATE TABLE schedules (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,   -- case-folded
        wakes INTEGER,
        troubled INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX by_time ON schedules (wakes) WHERE wakes IS NOT NULL;
    CREATE INDEX troubled ON schedules (name) WHERE troubled;
    CREATE TABLE firings (
        schedule TEXT NOT NULL,
        number INTEGER NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (schedule, number)
    );
    CREATE TABLE sights (            -- what a monitor last saw on each device
        schedule TEXT NOT NULL,
        device TEXT NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (schedule, device)
    );
    CREATE TRIGGER forget AFTER DELETE ON schedules BEGIN
        DELETE FROM firings WHERE schedule = old.id;
        DELETE FROM sights WHERE schedule = old.id;
    END
    """
]


class ScheduleStore:
    """Reads and writes `schedules.db`."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def all(self) -> list[StoredSchedule]:
        return self._entries("ORDER BY name")

    def count(self) -> int:
        return int(self.database.read("SELECT count(*) FROM schedules")[0][0])

    def with_id(self, id: str) -> StoredSchedule | None:
        return next(iter(self._entries("WHERE id = ?", id)), None)

    def named(self, name: str) -> StoredSchedule | None:
        return next(iter(self._entries("WHERE name = ?", name.casefold())), None)

    def troubled(self) -> list[StoredSchedule]:
        return self._entries("WHERE troubled ORDER BY name")

    def earliest(self) -> StoredSchedule | None:
        return next(iter(self._entries("WHERE wakes IS NOT NULL ORDER BY wakes LIMIT 1")), None)

    def save(self, entry: StoredSchedule) -> None:
        self.database.write(
            "INSERT INTO schedules VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT (id) DO UPDATE SET name = ?2, wakes = ?3, troubled = ?4, record = ?5",
            *(entry.id, entry.plan.name.casefold(), entry.wakes, bool(entry.problem)),
            encode(entry),
        )

    def record(
        self, entry: StoredSchedule, firing: Firing, observations: dict[str, Observation]
    ) -> None:
        """Save a firing with its schedule and what it observed.

        It is one commit, so that a crash neither repeats a time nor loses a change.
        """
        write, id = self.database.write, entry.id
        with self.database.transaction():
            self.save(entry.after(firing))
            write("REPLACE INTO firings VALUES (?, ?, ?)", id, entry.fired, encode(firing))
            oldest = entry.fired - FIRINGS_KEPT
            write("DELETE FROM firings WHERE schedule = ? AND number <= ?", id, oldest)
            for device, observation in observations.items():
                write("REPLACE INTO sights VALUES (?, ?, ?)", id, device, encode(observation))

    def revise(self, entry: StoredSchedule, *, same_command: bool) -> None:
        """Save an edit. What another command has shown is nothing for a monitor to compare with."""
        with self.database.transaction():
            self.save(entry)
            if not same_command:
                self.database.write("DELETE FROM sights WHERE schedule = ?", entry.id)

    def remove(self, entry: StoredSchedule) -> None:
        self.database.settle("DELETE FROM schedules WHERE id = ?", entry.id)

    def firings(self, entry: StoredSchedule, limit: int) -> list[Firing]:
        sql = "SELECT record FROM firings WHERE schedule = ? ORDER BY number DESC LIMIT ?"
        return [decode(row[0], Firing) for row in self.database.read(sql, entry.id, limit)]

    def observations(self, entry: StoredSchedule) -> dict[str, Observation]:
        rows = self.database.read("SELECT device, record FROM sights WHERE schedule = ?", entry.id)
        return {device: decode(record, Observation) for device, record in rows}

    def _entries(self, clause: str, *values: object) -> list[StoredSchedule]:
        rows = self.database.read(f"SELECT record FROM schedules {clause}", *values)
        return [decode(row[0], StoredSchedule) for row in rows]
