"""One end of a copy's streams, and what both ends work out alike. It blocks."""

import hashlib
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from meshd_nodes.files.reading import PIECE
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import EntryDecoder, data_header, encode, malformed
from meshd_protocol.wire.splitter import Bytes


class CopyPipe(Protocol):
    """The byte streams to and from the other end.

    Each method raises once the copy is cancelled or the other end has failed.
    """

    def read(self) -> Sequence[Bytes]:
        """Wait for the next bytes. There are none at the end."""

    def write(self, chunks: list[bytes]) -> None: ...

    def check(self) -> None: ...


class CopyAborted(Exception):
    """The whole copy must end. It passes the handlers that deal with the failure of one file."""

    def __init__(self, cause: MeshError) -> None:
        self.cause = cause


class CopyExchange:
    """Sends and receives a copy's messages over a pipe. Any failure of that raises `CopyAborted`.

    Small messages are gathered, and go out at `flush` or before a wait for the other end.
    """

    def __init__(self, pipe: CopyPipe) -> None:
        self._pipe = pipe
        self._small: list[bytes] = []
        self._size = 0
        self._heard = self._listen()

    def say(self, kind: int, *fields: object) -> None:
        self._gather(encode(kind, *fields))

    def say_data(self, data: bytes) -> None:
        self._small.append(data_header(len(data)))
        if len(data) < PIECE // 4:
            self._gather(data)
        else:
            self.flush(data)

    def flush(self, *large: bytes) -> None:
        if self._small:
            chunks, self._small, self._size = [b"".join(self._small), *large], [], 0
            try:
                self._pipe.write(chunks)
            except MeshError as error:
                raise CopyAborted(error) from None

    def hear(self, *kinds: int) -> tuple[int, Any]:
        """Wait for the next message, which must be of one of these kinds."""
        message = next(self._heard)
        if message[0] not in kinds:
            raise CopyAborted(malformed("a message is out of turn"))
        return message

    def check(self) -> None:
        try:
            self._pipe.check()
        except MeshError as error:
            raise CopyAborted(error) from None

    def _gather(self, data: bytes) -> None:
        self._small.append(data)
        self._size += len(data)
        if self._size >= PIECE // 4:
            self.flush()

    def _listen(self) -> Iterator[tuple[int, Any]]:
        decoder = EntryDecoder()
        try:
            while True:
                self.flush()
                if not (chunks := self._pipe.read()):
                    raise MeshError(Code.FAILED, "The other end of the copy stopped early.")
                for chunk in chunks:
                    yield from decoder.feed(chunk)
        except MeshError as error:
            raise CopyAborted(error) from None


def identity(facts: os.stat_result) -> str:
    """A folder's fingerprint, by which a receiver sees that it is being copied into itself."""
    return _fingerprint(facts.st_dev, facts.st_ino, facts.st_ctime_ns)


def lasting_identity(facts: os.stat_result) -> str:
    """One that outlasts changes in the folder, but that a clone of this machine may have too."""
    return _fingerprint(facts.st_dev, facts.st_ino)


def _fingerprint(*numbers: int) -> str:
    whole = " ".join([socket.gethostname(), *map(str, numbers)])
    return hashlib.sha256(os.fsencode(whole)).hexdigest()[:32]
