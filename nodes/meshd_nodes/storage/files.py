"""The files of one database: its own, its log, and room that is kept for a full disk."""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, Final

import trio

from meshd_nodes.home import private
from meshd_nodes.platforms.syncs import sync_data

# Rows are small and each commit logs whole pages, so small pages mean less to write and to sync.
_PAGE: Final = 1024
_LOG_SIZE: Final = 4100 * (_PAGE + 24)
_BLANK: Final = f"PRAGMA journal_mode=OFF; PRAGMA page_size={_PAGE}; PRAGMA auto_vacuum=FULL"
_SETTINGS: Final = f"""
    PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=4000;
    PRAGMA journal_size_limit={_LOG_SIZE}; PRAGMA cache_size=-1000; PRAGMA fullfsync=ON
"""
_CHECKED_WHOLE: Final = 1024  # Pages. In a larger database, damage is found when it is met.
_RESERVE: Final = 1024 * 1024
_LOG_HEADER: Final = 32
_COPY_ATTEMPTS: Final = 10
_QUICK_SYNC: Final = 0.002


class Files:
    """All that a `Database` needs of the disk: an open connection, syncs, and a reserve file.

    Opening creates a missing database, and raises `sqlite3.DatabaseError` for a damaged one.
    """

    def __init__(self, path: str) -> None:
        self._reserve = f"{path}-reserve"
        self._sync_time = 0.0  # A running mean: one slow sync may only be a busy processor.
        log = f"{path}-wal"
        if not os.path.exists(path):
            if os.path.exists(log) and os.path.getsize(log):
                raise sqlite3.DatabaseError("only its log is left")
            _create(path)
        check_size(path)
        with ExitStack() as unless_sound:
            self.connection = sqlite3.connect(
                path, isolation_level=None, timeout=0, check_same_thread=False
            )
            unless_sound.callback(self.connection.close)
            self.connection.execute("PRAGMA locking_mode=EXCLUSIVE")
            if self._ask("page_count") <= _CHECKED_WHOLE and self._ask("quick_check(1)") != "ok":
                raise sqlite3.DatabaseError("its pages do not fit together")
            self.connection.executescript(_SETTINGS)
            self._ask("user_version")  # Opens the log.
            self._log = private(log, os.O_CREAT | os.O_RDWR)
            unless_sound.pop_all()

    async def sync(self) -> None:
        """Put all that is in the log on the disk."""
        # A hop to a thread costs as much as a fast disk's sync, and a slow disk needs it.
        if self._sync_time < _QUICK_SYNC:
            self._timed_sync()
        else:
            await trio.to_thread.run_sync(self._timed_sync)

    def _timed_sync(self) -> None:
        began = time.monotonic()
        try:
            sync_data(self._log)
        finally:
            self._sync_time += (time.monotonic() - began - self._sync_time) / 8

    def presize_log(self) -> None:
        """Grow the log to its full size: syncing a file that grows also commits its metadata."""
        with suppress(OSError):
            size = os.lseek(self._log, 0, os.SEEK_END)
            os.write(self._log, bytes(max(0, _LOG_SIZE - size)))  # SQLite ignores a blank end.

    def make_reserve(self) -> None:
        """Fill the reserve file. If there is no space for it, remove it and raise `OSError`."""
        try:
            with open(self._reserve, "ab", opener=private) as file:
                while (lacking := _RESERVE - file.tell()) > 0:  # The heap would keep a large piece.
                    file.write(os.urandom(min(lacking, 32 * 1024)))  # Zeros might compress.
        except OSError:
            self.drop_reserve()
            raise

    def drop_reserve(self) -> None:
        with suppress(OSError):
            os.unlink(self._reserve)

    def close(self) -> None:
        os.close(self._log)
        self.connection.close()

    def _ask(self, pragma: str) -> Any:
        return self.connection.execute(f"PRAGMA {pragma}").fetchone()[0]


Disk = Callable[[str], Files]  # Opens the files of the database at a path.


def check_size(path: str) -> None:
    """Raise for a file that is empty or cut short, which SQLite would take as new, or pad."""
    if not (size := os.path.getsize(path)) or size % _PAGE:
        raise sqlite3.DatabaseError("it has been cut short" if size else "it is empty")


def is_damage(error: Exception) -> bool:
    """Whether the file is at fault, and not this SQLite, a statement or the system."""
    if not hasattr(error, "sqlite_errorname"):  # Ours, or Python's for text that is not UTF-8.
        return type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError)
    return type(error) is sqlite3.DatabaseError and not is_too_new(error)


def is_too_new(error: Exception) -> bool:
    """Whether the schema has syntax that this SQLite does not know."""
    return str(error).startswith("malformed database schema") and "syntax error" in str(error)


def edit_schema(path: str, sql: str) -> None:
    """Run a statement on `sqlite_master`, which works even where the schema cannot be read."""
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as connection:
        connection.executescript(f"PRAGMA writable_schema=ON; {sql}")


def _create(path: str) -> None:
    """Make a blank database, whole or not at all, so that an empty file is a damaged one."""
    draft = f"{path}.new"
    os.close(private(draft, os.O_CREAT | os.O_TRUNC | os.O_RDWR))
    with closing(sqlite3.connect(draft)) as blank:
        blank.executescript(_BLANK)
    os.replace(draft, path)


def copy_live(path: str, to: str) -> None:
    """Copy a database that another process has open, as a crash would have left it.

    The log comes last, and has all that changed in the file meanwhile, unless it was begun anew.
    """

    def log_header() -> bytes:
        with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
            return log.read(_LOG_HEADER)
        return b""

    for _ in range(_COPY_ATTEMPTS):
        before = log_header()
        shutil.copyfile(path, to)
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}-wal", f"{to}-wal")
        if log_header() == before:
            return
    raise OSError(errno.EBUSY, "it changes too quickly to be copied", path)
