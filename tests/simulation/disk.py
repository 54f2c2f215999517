"""Real SQLite databases in memory, on a disk that can fill up or lose what was not synced.

Each database lives in one long transaction, with a savepoint after each of the daemon's commits.
A power cut is a rollback to one of them, and the next history starts by rolling back to the first.
"""

import errno
import sqlite3
from functools import cache
from pathlib import Path

import trio


@cache
def _connection(path):
    Path(path).touch()  # The Mind recovers only if its file exists.
    return sqlite3.connect(":memory:", isolation_level=None)


class Volume:
    """What one database holds. It outlives the daemons that open it."""

    def __init__(self, path):
        self.sqlite = _connection(path)
        self.sqlite.rollback()
        self.commits = self.synced = 0

    def begin(self):
        if not self.sqlite.in_transaction:
            self.sqlite.execute("SAVEPOINT after_0")

    def commit(self):
        self.commits += 1
        self.sqlite.execute(f"SAVEPOINT after_{self.commits}")

    def undo_uncommitted(self):
        if self.sqlite.in_transaction:
            self.sqlite.execute(f"ROLLBACK TO after_{self.commits}")

    def lose_power(self, survives):
        """A log is read up to its first hole, so what survives is the oldest."""
        self.commits = self.synced = min(self.commits, self.synced + survives)
        self.undo_uncommitted()


class Files:
    """A `storage.files.Files`, which is also its own connection, for the life of one daemon."""

    def __init__(self, life, path):
        self.connection = self
        self._life = life
        self._machine = life.machine
        volumes = life.machine.volumes
        self._volume = volumes.get(path) or volumes.setdefault(path, Volume(path))
        self._sqlite = self._volume.sqlite
        self._sqlite.row_factory = sqlite3.Row
        self.create_function = self._sqlite.create_function
        self._in_transaction = False

    def executescript(self, migration):
        self._sqlite.executescript(migration)

    def execute(self, sql, values=()):
        if sql.startswith(("SELECT", "PRAGMA")):
            return self._sqlite.execute(sql, values)
        self._volume.begin()
        self._life.step("commit")
        if self._life.over or self._machine.disk_is_full:
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorname = "SQLITE_FULL"
            raise error
        if sql in ("BEGIN", "COMMIT"):
            self._in_transaction, cursor = sql == "BEGIN", None
        else:
            cursor = self._sqlite.execute(sql, values)
        if not self._in_transaction:
            self._volume.commit()
        return cursor

    def executemany(self, sql, rows):
        for values in rows:
            self.execute(sql, values)

    def rollback(self):
        if self._in_transaction and not self._life.over:
            self._volume.undo_uncommitted()
        self._in_transaction = False

    async def sync(self):
        covered = self._volume.commits
        if seconds := self._machine.world.history.sync_takes:
            with trio.CancelScope(shield=True):  # As a thread is.
                await trio.sleep(seconds)
        self._life.step("sync")
        if not self._life.over:
            self._volume.synced = covered

    def make_reserve(self):
        if self._machine.disk_is_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    def drop_reserve(self):
        """The worst case: something else takes the room at once."""

    def presize_log(self):
        pass

    def close(self):
        pass
