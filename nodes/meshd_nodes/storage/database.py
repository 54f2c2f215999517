"""A SQLite database with numbered migrations, shared syncs and room kept for a full disk."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final, TypeVar

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.storage.files import Disk, Files, edit_schema, is_damage, is_too_new
from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")
_SYNC_DELAY: Final = 0.02
_NO_SPACE: Final = "Free some disk space, or mend the file's permissions."
_REMEDIES: Final = {
    **dict.fromkeys(("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM"), _NO_SPACE),
    "BUSY": "Close the other program that has it open.",
    "NOMEM": "Free some memory.",
    "TOOBIG": "Send less at a time.",
}
_OTHER: Final = (
    f"Keep the file. Python's SQLite here is {sqlite3.sqlite_version}, and meshd needs 3.26 or "
    "later with FTS5. Try a Python with a newer one, or else report this as a bug."
)


class Database:
    """One SQLite file, which this process alone has open, for use in one thread at a time.

    A write survives a crash of the daemon at once, and a power cut after `synced()`. A reserve file
    is kept beside it, so that on a full disk `write` refuses new work while `settle` can still
    record the end of old work. Failures raise `MeshError`, with a remedy.
    """

    def __init__(
        self,
        path: str,
        migrations: Sequence[str],
        *,
        disk: Disk = Files,
        if_too_new: str = "",
        functions: Sequence[Callable[[str], str]] = (),
    ) -> None:
        """Open the database at `path` on `disk`, and run the migrations that it has not had.

        `if_too_new` edits a schema that a newer SQLite wrote, so that this one can read it.
        The migrations may call `functions` by their names.
        """
        self._path = path
        self._has_reserve = False
        self._writes, self._synced = 1, 0  # The last daemon may have left commits unsynced.
        self._syncing = self._sync_is_planned = False
        self._sync_ended = Changes()
        try:
            self._files = _open(disk, path, if_too_new)
            self._db = self._files.connection
            self._db.row_factory = sqlite3.Row
            try:
                for function in functions:
                    self._db.create_function(function.__name__, 1, function)
                self._migrate(migrations)
            except BaseException:
                self.close()
                raise
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def read(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def load(self, build: Callable[[Any], T], sql: str, *values: object) -> list[T]:
        """Read rows and build something from each. SQLite cannot see damage inside a value."""
        rows = self.read(sql, *values)
        try:
            return [*map(build, rows)]
        except (MeshError, ValueError, TypeError, LookupError):
            raise self._failure(sqlite3.DatabaseError("a record makes no sense")) from None

    def write(self, sql: str, *values: object) -> sqlite3.Cursor:
        """Commit new work. It is refused while the disk has no room for the reserve."""
        try:
            if not self._has_reserve:
                self._files.make_reserve()
                self._has_reserve = True
            self._writes += 1
            return self._db.execute(sql, values)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def settle(self, sql: str, *values: object) -> None:
        """Commit the end of work that was accepted, using up the reserve if the disk is full."""
        self._commit_with_reserve(self._db.execute, sql, values)

    def settle_together(self, steps: Mapping[str, Sequence[Sequence[object]]]) -> None:
        """`settle` for several statements, all or none. Each runs once for each list of values."""

        def commit() -> None:
            self._db.execute("BEGIN")
            try:
                for sql, rows in steps.items():
                    self._db.executemany(sql, rows)
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()

        self._commit_with_reserve(commit)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the writes inside together, or none if it raises. Do not await inside."""
        self.write("BEGIN")
        try:
            yield
            self.write("COMMIT")
        finally:
            self._db.rollback()

    async def synced(self, *, alone: bool = False) -> None:
        """Wait until all writes so far are on the disk. Concurrent callers share one sync."""
        wanted = self._writes
        if not alone:
            await trio.lowlevel.cancel_shielded_checkpoint()  # Lets the others write first.
        while self._synced < wanted:
            if self._syncing:
                await self._sync_ended.next()
            else:
                await self._sync_now()

    def sync_soon(self, nursery: trio.Nursery) -> None:
        """Sync within moments, unless someone else does it first."""

        async def sync() -> None:
            await trio.sleep(_SYNC_DELAY)
            self._sync_is_planned = False
            with suppress(MeshError):  # The next caller of `synced` hears of it.
                await self.synced()

        if not self._sync_is_planned:
            self._sync_is_planned = True
            nursery.start_soon(sync)

    def presize_log(self) -> None:
        """Grow the log to its full size now, which makes later syncs quicker."""
        self._files.presize_log()

    def shrink(self) -> None:
        """Give freed pages back to the disk now, and not only when the log is next full."""
        self.read("PRAGMA wal_checkpoint")

    def rewrite(self) -> None:
        """Write the file anew and empty its log, so that nothing deleted is left in either.

        `secure_delete` would not do: SQLite leaves copies behind when it moves rows between pages.
        It takes time and room in step with the file. A table with an index keeps its rowids.
        """
        self.read("PRAGMA wal_checkpoint(TRUNCATE)")
        try:
            self.read("VACUUM")
        finally:
            self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._files.close()

    def _commit_with_reserve(self, commit: Callable[..., object], *arguments: object) -> None:
        self._writes += 1
        try:
            try:
                commit(*arguments)
            except sqlite3.OperationalError:
                self._has_reserve = False
                self._files.drop_reserve()
                commit(*arguments)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    async def _sync_now(self) -> None:
        covered, self._syncing = self._writes, True
        try:
            await self._files.sync()
            self._synced = covered
        except OSError as error:
            raise self._failure(error) from None
        finally:
            self._syncing = False
            self._sync_ended.announce()

    def _migrate(self, migrations: Sequence[str]) -> None:
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > len(migrations):
            raise MeshError(
                Code.STORAGE, f"{self._path} was written by a newer meshd. Upgrade this one."
            )
        for number, script in enumerate(migrations[version:], start=version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version={number}; COMMIT")

    def _failure(self, error: Exception) -> MeshError:
        kind = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        if is_damage(error):
            remedy = (
                "It is damaged. Restore it from a backup, or to start afresh move it away, "
                f"together with {os.path.basename(self._path)}-wal if that exists."
            )
        else:
            remedy = _NO_SPACE if isinstance(error, OSError) else _REMEDIES.get(kind, _OTHER)
        return MeshError(Code.STORAGE, f"Cannot use {self._path}: {error}. {remedy}")


def _open(disk: Disk, path: str, if_too_new: str) -> Files:
    try:
        return disk(path)
    except sqlite3.DatabaseError as error:
        if not (if_too_new and is_too_new(error)):
            raise
    edit_schema(path, if_too_new)
    return disk(path)
