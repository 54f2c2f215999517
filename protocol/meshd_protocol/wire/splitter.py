"""Cutting a byte stream into length-prefixed pieces."""

from collections.abc import Iterator
from struct import Struct

from meshd_protocol.errors import ProtocolError

Bytes = bytes | bytearray | memoryview


class Splitter:
    """Cuts bytes, however they arrive, into pieces that are each a length and then that many bytes.

    A length over `limit` raises ProtocolError.
    """

    def __init__(self, length: Struct, limit: int) -> None:
        self._length = length
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: Bytes) -> Iterator[memoryview]:
        """Yield the pieces that `data` completes. Most are views of `data`, not copies."""
        view, prefix = memoryview(data), self._length.size
        start, size = 0, len(view)
        while self._partial and start < size:
            missing = self._end(self._partial, 0) - len(self._partial)
            self._partial += view[start : start + missing]
            start += missing
            if self._end(self._partial, 0) == len(self._partial):
                piece, self._partial = self._partial, bytearray()
                yield memoryview(piece)[prefix:]
        while start < size:
            if (end := self._end(view, start)) > size:
                self._partial += view[start:]
                break
            yield view[start + prefix : end]
            start = end

    @property
    def unfinished(self) -> bytes:
        """What has been fed since the last whole piece."""
        return bytes(self._partial)

    def _end(self, data: Bytes, start: int) -> int:
        """Where the piece at `start` ends, or where its length ends if even that is not whole."""
        body = start + self._length.size
        if len(data) < body:
            return body
        length: int = self._length.unpack_from(data, start)[0]
        if length > self._limit:
            raise ProtocolError(f"a piece of {length} bytes is over the limit of {self._limit}")
        return body + length
