"""`changes/records.db`: the trees as they were last seen, each turn's changes, and contents."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

import trio

from meshd_nodes.files.paths import prefix_of
from meshd_nodes.hand.changes.versions import REPOSITORY, Change, Version
from meshd_nodes.storage.database import Database
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import pack, unpack

_MIGRATIONS: Final = [
    """
    CREATE TABLE contents (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
    CREATE TABLE trees (id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB UNIQUE, used REAL NOT NULL);
    CREATE TABLE files (
        tree INTEGER, path BLOB, mode INTEGER, digest BLOB, size INTEGER, unkept TEXT,
        PRIMARY KEY (tree, path)
    ) WITHOUT ROWID;
    CREATE INDEX unkept ON files (tree, mode) WHERE unkept != '';
    CREATE TABLE turns (
        id INTEGER PRIMARY KEY AUTOINCREMENT, work TEXT, turn TEXT, caller TEXT,
        began REAL NOT NULL, used REAL NOT NULL, revision INTEGER NOT NULL DEFAULT 0,
        UNIQUE (work, turn, caller)
    );
    CREATE TABLE changes (
        turn INTEGER, path BLOB, before BLOB, after BLOB, unsure INTEGER,
        old BLOB, new BLOB,  -- the digests in `before` and `after`
        latest BLOB  -- the `before` of the last of the changes that are joined in this one
    );
    CREATE INDEX changes_of ON changes (turn, path);
    CREATE TABLE notes (turn INTEGER, path BLOB, text TEXT, UNIQUE (turn, path, text));
    CREATE TABLE recordings (key TEXT PRIMARY KEY, turn INTEGER, record BLOB);
    CREATE TABLE applying (id TEXT PRIMARY KEY, record BLOB, begun INTEGER NOT NULL DEFAULT 0)
    """
]
_IN_TREE: Final = "tree = ? AND path >= ? AND path < ? AND (path = ? OR path >= ?)"
_UNUSED: Final = """
    DELETE FROM contents WHERE rowid IN (SELECT rowid FROM contents WHERE digest NOT IN (
        SELECT digest FROM files UNION ALL SELECT old FROM changes UNION ALL SELECT new FROM changes
    ))"""
_OLDEST: Final = """
    SELECT used FROM turns WHERE id NOT IN (SELECT turn FROM recordings) UNION ALL
    SELECT used FROM trees WHERE id NOT IN ({busy}) ORDER BY 1"""


class Turn(NamedTuple):
    id: int
    work: str
    turn: str
    caller: str
    began: float
    revision: int
    files: int


class Store:
    """For threads: each method takes a lock, which is never held while a shared folder is read.

    What is added inside `using` stays until that is left, even if nothing refers to it yet.
    """

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._db = Database(os.path.join(folder, "records.db"), _MIGRATIONS)
        self._lock = threading.RLock()
        self._users = 0

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def sync(self) -> None:
        trio.from_thread.run(self._db.synced)

    @contextmanager
    def using(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db.transaction():
            yield

    def _read(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.read(sql, *values)

    def _write(self, sql: str, *values: object) -> None:
        with self._lock:
            self._db.write(sql, *values)

    # Contents.

    def keep(self, contents: Mapping[bytes, bytes]) -> None:
        """Store contents, by their digests."""
        if contents:
            with self.transaction():
                for row in contents.items():
                    self._db.write("INSERT OR IGNORE INTO contents VALUES (?, ?)", *row)

    def size_of(self, digest: bytes) -> int | None:
        found = self._read("SELECT length(data) FROM contents WHERE digest = ?", digest)
        return found[0][0] if found else None

    def content(self, version: Version | None) -> bytes:
        """Empty for nothing, and for a folder."""
        if not (version and version.has_content):
            return b""
        if found := self._read("SELECT data FROM contents WHERE digest = ?", version.digest):
            return bytes(found[0][0])
        raise MeshError(Code.GAP, "The record of these changes has expired.")

    # Trees.

    def tree(self, key: bytes) -> int:
        """The id of the tree with that key, which is added if it is new, and counts as used."""
        upsert = "INSERT INTO trees (key, used) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE"
        with self._lock:
            self._write(f"{upsert} SET used = ?2", key, time.time())
            return int(self._read("SELECT id FROM trees WHERE key = ?", key)[0][0])

    def drop_tree(self, tree: int) -> None:
        with self.transaction():
            self._write("DELETE FROM files WHERE tree = ?", tree)
            self._write("DELETE FROM trees WHERE id = ?", tree)

    def files(self, tree: int, top: str) -> dict[str, Version]:
        """The versions at and beneath `top`."""
        own, start = os.fsencode(top), os.fsencode(prefix_of(top))
        end = start[:-1] + bytes([start[-1] + 1])
        sql = f"SELECT path, mode, digest, size, unkept FROM files WHERE {_IN_TREE}"
        rows = self._read(sql, tree, own, end, own, start)
        return {os.fsdecode(row[0]): Version(*row[1:]) for row in rows}

    def set_files(self, tree: int, versions: Mapping[str, Version | None]) -> None:
        for path, version in versions.items():
            where = (tree, os.fsencode(path))
            if version:
                self._write("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", *where, *version)
            else:
                self._write("DELETE FROM files WHERE tree = ? AND path = ?", *where)

    def unkept_folders(self, tree: int) -> list[tuple[str, str]]:
        """With why. No `.git` is among them: one is worth a word only when it comes or goes."""
        sql = "SELECT path, unkept FROM files INDEXED BY unkept WHERE tree = ? AND unkept != ''"
        rows = self._read(f"{sql} AND mode BETWEEN 16384 AND 20479", tree)  # S_IFDIR
        return [(os.fsdecode(path), why) for path, why in rows if why != REPOSITORY]

    # Turns.

    def turn(self, caller: str, work: str, turn: str) -> int:
        """The id of a turn, which is added if it is new, and counts as used."""
        add = "INSERT INTO turns (work, turn, caller, began, used) VALUES (?1, ?2, ?3, ?4, ?4)"
        find = "SELECT id FROM turns WHERE work = ? AND turn = ? AND caller = ?"
        key = (work, turn, caller)
        with self._lock:
            conflict = "ON CONFLICT (work, turn, caller) DO UPDATE SET used = ?4"
            self._write(f"{add} {conflict}", *key, time.time())
            return int(self._read(find, *key)[0][0])

    def turns(self, work: str = "") -> list[Turn]:
        """Those of one work or of all, oldest first."""
        files = "SELECT count(DISTINCT path) FROM changes WHERE changes.turn = turns.id"
        sql = f"SELECT id, work, turn, caller, began, revision, ({files}) FROM turns"
        rows = self._read(f"{sql} WHERE ?1 IN ('', work) ORDER BY id", work)
        return [Turn(*row) for row in rows]

    def add_changes(self, turn: int, changes: Sequence[Change]) -> None:
        """A change that goes on from the turn's last one of that path is joined with it."""
        last = "SELECT rowid, * FROM changes WHERE turn = ? AND path = ? ORDER BY rowid DESC"
        for change in changes:
            where, latest = (turn, os.fsencode(change.path)), _packed(change.before)
            for row in self._read(f"{last} LIMIT 1", *where):
                earlier = _change(row)
                if (row["latest"], earlier.after) == (latest, change.after):  # Seen in two trees.
                    change = change._replace(before=change.after)
                elif earlier.after == change.before:
                    self._write("DELETE FROM changes WHERE rowid = ?", row["rowid"])
                    change = change._replace(
                        before=earlier.before, unsure=earlier.unsure or change.unsure
                    )
            if change.before != change.after:
                versions = (change.before, change.after)
                digests = (each.digest if each else b"" for each in versions)
                row = (*where, *map(_packed, versions), change.unsure, *digests, latest)
                self._write("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
        if changes:
            sql = "UPDATE turns SET revision = revision + 1, used = ? WHERE id = ?"
            self._write(sql, time.time(), turn)

    def changes(self, turn: int) -> list[Change]:
        """In the order in which they were made."""
        return [
            *map(_change, self._read("SELECT * FROM changes WHERE turn = ? ORDER BY rowid", turn))
        ]

    def add_note(self, turn: int, text: str, path: str = "") -> None:
        """`path` is what the note is about, if that is one file or folder."""
        self._write("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", turn, os.fsencode(path), text)

    def notes(self, turn: int) -> list[tuple[str, str]]:
        rows = self._read("SELECT text, path FROM notes WHERE turn = ? ORDER BY rowid", turn)
        return [(text, os.fsdecode(path)) for text, path in rows]

    # What the next daemon must go on with.

    def add_recording(self, key: str, turn: int, record: bytes) -> None:
        self._write("REPLACE INTO recordings VALUES (?, ?, ?)", key, turn, record)

    def drop_recording(self, key: str) -> None:
        self._write("DELETE FROM recordings WHERE key = ?", key)

    def recordings(self) -> list[bytes]:
        return [row[0] for row in self._read("SELECT record FROM recordings ORDER BY rowid")]

    def set_applying(self, id: str, changes: Iterable[Change], *, begun: bool) -> None:
        plain = [[c.path, c.before and [*c.before], c.after and [*c.after]] for c in changes]
        self._write("REPLACE INTO applying VALUES (?, ?, ?)", id, pack(plain), begun)

    def drop_applying(self, id: str) -> None:
        self._write("DELETE FROM applying WHERE id = ?", id)

    def applying(self) -> list[tuple[str, list[Change], bool]]:
        """Each set of changes that was cut short, and whether it had begun to replace files."""
        return [
            (id, [Change(p, _version(old), _version(new)) for p, old, new in unpack(record)], begun)
            for id, record, begun in self._read("SELECT * FROM applying")
        ]

    # Limits.

    def size(self) -> int:
        pages, free, each = (
            self._read(f"PRAGMA {name}")[0][0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * each)

    def expire(self, seconds: float, most: int, busy: Iterable[int]) -> bool:
        """Drop what was not used for `seconds`, and then the oldest until `most` bytes are left.

        Turns that are being recorded stay, and so do the `busy` trees. False if it is in use.
        """
        trees = ",".join(map(str, busy))
        with self._lock:
            if self._users or self._read("SELECT 1 FROM applying"):
                return False
            self._drop_until(time.time() - seconds, trees)
            while self.size() > most and (uses := self._read(_OLDEST.format(busy=trees))):
                self._drop_until(uses[len(uses) // 8][0], trees)
            self._db.shrink()
        return True

    def clear(self, busy: Iterable[int]) -> bool:
        """`expire` for all that it can take, with the room of the log too."""
        with self._lock:
            if done := self.expire(0, 0, busy):
                self._db.rewrite()
        return done

    def erase(self, turns: Iterable[int], busy: Iterable[int]) -> bool:
        """Delete these turns, leaving no trace. False if it is in use, and nothing was done.

        All trees go that are not `busy`, since they have copies of what the turns wrote.
        """
        ids, trees = (",".join(map(str, each)) for each in (turns, busy))
        with self._lock:
            if self._users or self._read("SELECT 1 FROM applying"):
                return False
            with self.transaction():
                self._write(f"DELETE FROM trees WHERE id NOT IN ({trees})")
                for table in ("changes", "notes"):
                    self._write(f"DELETE FROM {table} WHERE turn IN ({ids})")
            self._drop_until(0, trees)
            self._db.rewrite()
            # Last, so that all this is repeated after a crash.
            self._write(f"DELETE FROM turns WHERE id IN ({ids})")
        return True

    def _drop_until(self, used: float, busy: str) -> None:
        with self.transaction():
            live = "SELECT turn FROM recordings"
            self._write(f"DELETE FROM turns WHERE used <= ? AND id NOT IN ({live})", used)
            self._write(f"DELETE FROM trees WHERE used <= ? AND id NOT IN ({busy})", used)
            for table in ("changes", "notes"):
                self._write(f"DELETE FROM {table} WHERE turn NOT IN (SELECT id FROM turns)")
            self._write("DELETE FROM files WHERE tree NOT IN (SELECT id FROM trees)")
            self._write(_UNUSED)


def _packed(version: Version | None) -> bytes:
    return pack(version and [*version])


def _version(plain: Any) -> Version | None:
    return Version(*plain) if plain else None


def _change(row: Any) -> Change:
    before, after = (_version(unpack(row[key])) for key in ("before", "after"))
    return Change(os.fsdecode(row["path"]), before, after, bool(row["unsure"]))
