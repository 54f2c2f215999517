"""Fetching an artifact from a Mind, with either driver, and showing or saving it."""

import codecs
import hashlib
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Final, NamedTuple

from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.conversation import RetriedRequest
from meshd_nodes.client.session import Session
from meshd_nodes.files.arrivals import Arrivals
from meshd_nodes.files.opening import Cursor, look
from meshd_nodes.files.parts import RESUMABLE, Part
from meshd_nodes.files.replacing import require_writable, write_all
from meshd_nodes.files.walking import Failure, explained
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.methods import ARTIFACT_DIGEST, ARTIFACT_READ
from meshd_protocol.text import prose, size_text
from meshd_protocol.wire.frames import DATA, POSITION
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Receiver
from meshd_protocol.workflows.artifacts import (
    LARGEST_PIECE,
    Artifact,
    ArtifactStart,
    ReadArtifact,
    StartDigest,
)

if TYPE_CHECKING:
    from meshd_nodes.client.asynchronous import AsyncMesh

PREVIEWED: Final = 64 * 1024
_PIECES_AT_ONCE: Final = 4
_TEMPORARY: Final = (Code.UNREACHABLE, Code.LINK_LOST, Code.NO_DAEMON)  # Worth resuming after.


class _Piece(RetriedRequest):
    """One request for a part of an artifact. After a dropped link it is asked for again, whole."""

    def __init__(self, session: Session, request: ReadArtifact, mind: str) -> None:
        self._offset, self._size = request.offset, request.size
        body = ARTIFACT_READ.dump_request(request)
        super().__init__(session, ARTIFACT_READ.name, body, mind, reached=True)

    def hear(self, kind: int, payload: memoryview) -> None:
        if kind == DATA:
            try:
                self._receiver.receive(POSITION.unpack_from(payload)[1], payload[POSITION.size :])
            except ProtocolError:
                self._is_malformed = True

    def content(self) -> list[Bytes]:
        """The chunks of a finished piece. Raises MeshError unless they are what was asked for."""
        self.result()
        if self._is_malformed or len(self._receiver.unread) != self._size:
            raise MeshError(Code.INVALID, "The Mind sent a piece of the wrong size.")
        return list(self._receiver.unread.chunks)

    def _send(self) -> None:
        self._receiver = Receiver(self._offset, window=self._size)
        self._is_malformed = False
        super()._send()


class _PiecesInFlight:
    """The pieces of one download, in order. Several are asked for at once, to hide the delay."""

    def __init__(
        self, session: Session, artifact: Artifact, mind: str, most: int, start: int
    ) -> None:
        id, delivery, end = artifact.id, artifact.delivery, min(most, artifact.size)
        self._unasked = (
            _Piece(session, ReadArtifact(id, delivery, at, min(LARGEST_PIECE, end - at)), mind)
            for at in range(start, end, LARGEST_PIECE)
        )
        self._asked: deque[_Piece] = deque()

    def has_news(self) -> bool:
        """Ask for more pieces if there is room, and say whether `take` is ready."""
        self._asked += islice(self._unasked, _PIECES_AT_ONCE - len(self._asked))
        return not self._asked or self._asked[0].finished

    def take(self) -> list[Bytes]:
        """The chunks of the next piece. Empty at the end."""
        return self._asked.popleft().content() if self._asked else []

    def abandon(self) -> None:
        while self._asked:
            self._asked.pop().abandon()


def pieces(
    mesh: Mesh, artifact: Artifact, mind: str, most: int = 2**62, start: int = 0
) -> Iterator[Bytes]:
    """Yield an artifact's bytes from `start` up to `most`, waiting out dropped links."""
    download = _PiecesInFlight(mesh.session, artifact, mind, most, start)
    try:
        while mesh.until(download.has_news) and (chunks := download.take()):
            yield from chunks
    finally:
        mesh.act(download.abandon)


async def pieces_async(
    mesh: "AsyncMesh", artifact: Artifact, mind: str, most: int = 2**62, start: int = 0
) -> AsyncGenerator[bytes, None]:
    """`pieces`, for the anyio driver."""
    download = _PiecesInFlight(mesh.session, artifact, mind, most, start)
    try:
        while True:
            await mesh.until(download.has_news)
            if not (chunks := download.take()):
                return
            yield b"".join(chunks)
    finally:
        mesh.act(download.abandon)


def preview(artifact: Artifact, start: bytes) -> str | None:
    """The `start` of an artifact as text that is safe to show. None if it is not text."""
    try:
        is_whole = len(start) == artifact.size
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start, is_whole)
    except UnicodeDecodeError:
        return None
    rest = "" if is_whole else f"\n[{size_text(artifact.size - len(start))} more]"
    return None if "\0" in text else prose(text) + rest


class ArtifactSource(NamedTuple):
    """How `save` reaches the Mind that has an artifact. Both calls block."""

    digest: Callable[[ArtifactStart], StartDigest]
    pieces_from: Callable[[int], Iterable[Bytes]]


def source_of(mesh: Mesh, artifact: Artifact, mind: str) -> ArtifactSource:
    """The source for `save`, through the blocking driver."""
    return ArtifactSource(
        lambda start: mesh.send(ARTIFACT_DIGEST, start, mind),
        lambda start: pieces(mesh, artifact, mind, start=start),
    )


class SavedArtifact(NamedTuple):
    """Where `save` has put an artifact."""

    path: str
    resumed: int  # The bytes that an earlier download had left.

    def text(self, size: int) -> str:
        resumed = f", resumed after {size_text(self.resumed)}" if self.resumed else ""
        return f"Saved {self.path} ({size_text(size)}){resumed}."


def save(artifact: Artifact, source: ArtifactSource, destination: str) -> SavedArtifact:
    """Download an artifact to a file, whole or not at all. An interrupted download is resumed.

    If `destination` is a folder, the name is one that a model chose, so no file is replaced.
    """
    real, name = os.path.realpath(destination), artifact.name
    if into := os.path.isdir(real) or destination.endswith(("/", os.sep)):
        if name in ("", ".", "..") or "\0" in name or os.path.basename(name) != name:
            raise MeshError(Code.DENIED, f"'{name:.100}' is not a plain name. Give it another.")
        real = os.path.join(real, name)

    def refuse(path: str, error: Failure) -> None:
        raise explained(path, error) from None

    try:
        with Cursor() as cursor:
            folder, name = cursor.at(real)
            if old := look(folder, name):
                if into:
                    how = f"meshd artifacts get {artifact.id} PATH"
                    raise MeshError(Code.CONFLICT, f"It exists. To replace it, name it: {how}")
                require_writable(folder, name, old)
            with Part(folder, name, artifact.size >= RESUMABLE, lambda: None) as part:
                resumed = _fill(part, artifact, source)
                whole = part.complete(old.st_mode & 0o777 if old else 0o600, time.time_ns())
        arrivals = Arrivals(refuse)
        arrivals.add(real, whole)
        arrivals.publish()
        arrivals.sync_folders()
    except (OSError, MeshError) as error:
        refuse(real, error)
    return SavedArtifact(real, resumed)


def _fill(part: Part, artifact: Artifact, source: ArtifactSource) -> int:
    try:
        start = _good_start(part.file, artifact, source)
        os.ftruncate(part.file, os.lseek(part.file, start, os.SEEK_SET))
        for piece in source.pieces_from(start):
            write_all(part.file, piece)
    except MeshError as error:
        part.keep &= error.code in _TEMPORARY
        raise
    return start


def _good_start(file: int, artifact: Artifact, source: ArtifactSource) -> int:
    """How much of a partial download can be kept: all if its digest matches, else nothing.

    What is there may be of another file or version, or damaged by a power cut.
    """
    if not 0 < (size := os.fstat(file).st_size) <= artifact.size:
        return 0
    with open(file, "rb", closefd=False) as held:
        digest = hashlib.file_digest(held, "sha256").hexdigest()
    theirs = source.digest(ArtifactStart(artifact.id, artifact.delivery, size))
    return size if theirs.sha256 == digest else 0
