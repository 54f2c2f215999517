"""The store of artifacts: a file for each, named after its delivery, and a table of them."""

import hashlib
import os
import re
import time
from collections.abc import AsyncIterator, Generator, Iterable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import cached_property
from typing import Final

import trio
from attrs import astuple

from meshd_nodes.files.parts import part_of
from meshd_nodes.files.walking import explained
from meshd_nodes.home import Home
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.files import Disk
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.frames import MAX_CHUNK
from meshd_protocol.workflows.artifacts import Artifact, ArtifactStart, ReadArtifact

MIGRATIONS: Final = [
    """
    CREATE TABLE artifacts (
        id TEXT PRIMARY KEY,
        conversation TEXT NOT NULL,
        name TEXT NOT NULL,
        device TEXT NOT NULL,
        path TEXT NOT NULL,
        size INTEGER NOT NULL,
        version INTEGER NOT NULL,
        delivery TEXT NOT NULL,
        at REAL NOT NULL
    );
    CREATE INDEX by_time ON artifacts (at);
    CREATE INDEX by_conversation ON artifacts (conversation, at);
    CREATE TABLE litter (delivery TEXT PRIMARY KEY);  -- files to delete, even after a crash
    CREATE TRIGGER added AFTER INSERT ON artifacts BEGIN
        DELETE FROM litter WHERE delivery = new.delivery;
    END;
    CREATE TRIGGER removed AFTER DELETE ON artifacts BEGIN
        INSERT INTO litter VALUES (old.delivery);
    END
    """
]


class ArtifactStore:
    """Keeps the files and `artifacts.db` in step, also across a crash.

    A file is listed as litter until its artifact is stored, and again once that is removed. Making
    the store deletes the litter that the last daemon left.
    """

    def __init__(self, home: Home, disk: Disk, resources: ExitStack) -> None:
        self._folder = home.path("artifacts")
        self._path = home.path("artifacts.db")
        self._disk = disk
        self._resources = resources
        self._hashing = trio.CapacityLimiter(2)  # It may take minutes, so not in shared threads.
        if os.path.exists(self._path):
            with suppress(MeshError):  # Conversations go on. Whoever wants an artifact is told.
                for (delivery,) in self._database.read("SELECT * FROM litter"):
                    self._delete(delivery)

    @cached_property
    def _database(self) -> Database:
        database = Database(self._path, MIGRATIONS, disk=self._disk)
        return self._resources.enter_context(closing(database))

    def recent(self, conversation: str, limit: int) -> list[Artifact]:
        where = "WHERE conversation = ?1" if conversation else ""
        return self._select(f"{where} ORDER BY at DESC LIMIT ?2", conversation, limit)

    def find(self, name: str) -> Artifact:
        """The artifact with that id, or start of an id."""
        start, found = name.strip().lower(), []
        if re.fullmatch("[0-9a-f]+", start):
            found = self._select("WHERE id >= ? AND id < ? LIMIT 2", start, start + "~")
        if len(found) > 1:
            raise MeshError(Code.AMBIGUOUS, f"Several artifacts start with '{start}'. Give more.")
        if not found:
            raise MeshError(
                Code.NOT_FOUND,
                f"No artifact has the id '{name:.70}'. `meshd artifacts` lists them.",
            )
        return found[0]

    def read(self, request: ReadArtifact) -> Generator[bytes, None, None]:
        return self._chunks(self._version(request), request.offset, request.size)

    async def digest(self, request: ArtifactStart) -> str:
        """The SHA-256 of the file's start, so that a download can be resumed safely."""
        artifact, hashed = self._version(request), hashlib.sha256()

        def read_through() -> None:
            for chunk in self._chunks(artifact, 0, request.size):
                trio.from_thread.check_cancelled()
                hashed.update(chunk)

        await trio.to_thread.run_sync(read_through, limiter=self._hashing)
        return hashed.hexdigest()

    def _version(self, request: ReadArtifact | ArtifactStart) -> Artifact:
        artifact = self.find(request.id)
        if artifact.delivery != request.delivery:
            raise MeshError(Code.CONFLICT, f"{artifact.name} was delivered anew. Fetch it again.")
        return artifact

    def _chunks(self, artifact: Artifact, start: int, size: int) -> Generator[bytes, None, None]:
        path, end = self._file(artifact.delivery), min(artifact.size, start + size)
        try:
            with open(path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size != artifact.size:
                    raise MeshError(Code.STORAGE, f"{path} is damaged. Have it delivered again.")
                for offset in range(file.seek(start), end, MAX_CHUNK):
                    yield file.read(min(MAX_CHUNK, end - offset))
        except OSError as error:
            raise explained(path, error) from None

    async def remove(self, name: str) -> Artifact:
        artifact = self.find(name)
        self._database.settle("DELETE FROM artifacts WHERE id = ?", artifact.id)
        await self._tidy(artifact.delivery)
        return artifact

    def sizes(self) -> dict[str, int]:
        """The bytes of each conversation's artifacts."""
        sql = "SELECT conversation, sum(size) FROM artifacts GROUP BY conversation"
        return dict(self._database.read(sql)) if os.path.exists(self._path) else {}

    async def erase(self, conversations: Iterable[str]) -> None:
        """Remove all that these conversations have, leaving no trace of their names."""
        if os.path.exists(self._path):
            for artifact in [each for id in conversations for each in self.recent(id, -1)]:
                await self.remove(artifact.id)
            self._database.rewrite()

    @asynccontextmanager
    async def place_for(self, delivery: str) -> AsyncIterator[str]:
        """A path to copy to. What is there afterwards is deleted, unless `add` has taken it."""
        self._database.write("INSERT INTO litter VALUES (?)", delivery)
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            yield self._file(delivery)
        except OSError as error:
            raise explained(self._folder, error) from None
        finally:
            await self._tidy(delivery)

    async def add(self, conversation: str, hand: Peer, path: str, delivery: str) -> Artifact:
        """Keep the file at `place_for(delivery)`, in place of an earlier one of that path.

        It is on the disk when this returns.
        """
        id = hashlib.sha256(canonical([conversation, hand.id, path])).hexdigest()[:12]
        os.chmod(file := self._file(delivery), 0o600)
        old, path = self._select("WHERE id = ?", id), well_formed(path)
        name, version = re.split(r"[/\\]", path)[-1], old[0].version + 1 if old else 1
        facts = (name, hand.name, path, os.path.getsize(file), version, delivery, time.time())
        artifact = Artifact(id, conversation, *facts)
        with self._database.transaction():
            self._database.write("DELETE FROM artifacts WHERE id = ?", id)
            sql = "INSERT INTO artifacts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._database.write(sql, *astuple(artifact))
        with trio.CancelScope(shield=True):
            await self._database.synced()
        for replaced in old:
            await self._tidy(replaced.delivery)
        return artifact

    async def _tidy(self, delivery: str) -> None:
        with trio.CancelScope(shield=True), suppress(MeshError):  # Or the next start does it.
            if self._database.read("SELECT 1 FROM litter WHERE delivery = ?", delivery):
                await self._database.synced()  # No power cut may bring back an entry for it.
                await trio.to_thread.run_sync(self._unlink, delivery)  # A large file takes long.
                self._delete(delivery)

    def _delete(self, delivery: str) -> None:
        if self._unlink(delivery):
            self._database.settle("DELETE FROM litter WHERE delivery = ?", delivery)

    def _unlink(self, delivery: str) -> bool:
        try:
            for name in (delivery, part_of(delivery)):
                with suppress(FileNotFoundError):
                    os.unlink(self._file(name))
        except OSError:  # On Windows, someone is still reading it.
            return False
        return True

    def _file(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _select(self, clause: str, *values: object) -> list[Artifact]:
        if not os.path.exists(self._path):
            return []
        rows = self._database.read(f"SELECT * FROM artifacts {clause}", *values)
        return [Artifact(*row) for row in rows]
