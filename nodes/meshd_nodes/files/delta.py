"""Sending only the changed parts of a large file.

Each end cuts its file where the content says, so that an insertion moves the later cuts along. The
receiver lists the hashes of its chunks, and the sender names those that it need not send.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from meshd_nodes.files.reading import PIECE, Reading
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.copy import CHUNK_HASH, MOST_CHUNKS, chunk_size, malformed
from meshd_protocol.wire.splitter import Bytes

_SMALLEST: Final = 1024 * 1024  # Less is sent in the time that asking takes.


class Chunk(NamedTuple):
    start: int
    end: int
    hash: bytes


class Stretch(NamedTuple):
    """A range of the new file."""

    start: int
    end: int
    first: int = 0
    chunks: int = 0  # How many of the receiver's, from `first`, make it up. With 0 it is sent.


def changed_meanwhile() -> MeshError:
    return MeshError(Code.CONFLICT, "It was changed while it was compared. Try again.")


def is_worthwhile(size: int, old_size: int) -> bool:
    return min(size, old_size) >= max(_SMALLEST, size // 32)


def cut(reading: Reading, start: int, average: int) -> Iterator[tuple[Chunk, Bytes]]:
    """The chunks of a file from `start` on, each with its content. Holes are in none."""
    from blake3 import blake3
    from pyfastcdc import FastCDC

    cutter = FastCDC(average, min_size=average // 2, max_size=average * 4)
    window = max(PIECE, average * 16)
    for offset, end in reading.extents(start, reading.size):
        while offset < end:
            data = reading.read(offset, length := min(window, end - offset))
            if len(data) < length:
                return
            found = list(cutter.cut_buf(data))
            for each in found if offset + length == end else found[:-1]:  # The last was cut short.
                first, offset = offset, offset + each.length
                yield Chunk(first, offset, blake3(each.data).digest(CHUNK_HASH)), each.data


def stretches(ours: list[Chunk], theirs: bytes) -> Iterator[Stretch]:
    """Our chunks, joined into ranges that the receiver has and ranges that it lacks."""
    hashes = [theirs[at : at + CHUNK_HASH] for at in range(0, len(theirs), CHUNK_HASH)]
    numbers = {each: number for number, each in enumerate(hashes)}
    last: Stretch | None = None
    for start, end, hash in ours:
        if last and last.end == start:
            following = last.first + last.chunks
            if hashes[following : following + 1] == [hash] if last.chunks else hash not in numbers:
                last = Stretch(last.start, end, last.first, last.chunks and last.chunks + 1)
                continue
        if last:
            yield last
        last = Stretch(start, end, numbers[hash], 1) if hash in numbers else Stretch(start, end)
    if last:
        yield last


class Basis:
    """The receiver's old file, as a source of chunks for a new one of `size` bytes."""

    def __init__(self, old: Reading, size: int, old_size: int) -> None:
        self._file = old.file
        found = islice(cut(old, 0, chunk_size(size, old_size)), MOST_CHUNKS)
        self._chunks = [(chunk, checksum(data)) for chunk, data in found]
        self.hashes = b"".join(chunk.hash for chunk, _ in self._chunks)

    def pieces(self, first: int, count: int) -> Iterator[bytes]:
        """The content of some chunks. Raises if it is no longer what was hashed."""
        if not 0 <= first < first + count <= len(self._chunks):
            raise malformed("it names a chunk that was not listed")
        for (start, end, _), expected in self._chunks[first : first + count]:
            data = fs.pread(self._file, end - start, start)
            if checksum(data) != expected:
                raise changed_meanwhile()
            yield data
