"""Finding lines and characters among the bytes of any text encoding. No I/O."""

import codecs
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Final

from meshd_protocol.errors import Code, MeshError

_STEP: Final = 64 * 1024
_LONGEST_MARK: Final = 4  # Of byte order.
# In these, an escape anywhere changes what all later bytes mean. In others, only a mark does.
_SHIFTING: Final = ("iso2022", "hz")
_MARKS: Final = {  # In this order, since one of UTF-32 starts like one of UTF-16.
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_ANY_MARK: Final = tuple(mark for marks in _MARKS.values() for mark in marks)


def not_text(data: bytes) -> str:
    """What a file is, if its first bytes show that it is not text as the tools know it."""
    if data.startswith(_ANY_MARK):
        return f"{marked_as(data)} text, not UTF-8"
    return "binary" if b"\0" in data else ""


def marked_as(data: bytes) -> str:
    """The encoding that a byte order mark at its start names, unless that is UTF-8."""
    return next((name for name, marks in _MARKS.items() if data.startswith(marks)), "")


def advice(data: bytes) -> str:
    """A sentence to add to what `not_text` says, if there is a remedy."""
    return f" Give encoding={marked.lower()}." if (marked := marked_as(data)) else ""


def as_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """A text in UTF-8, with U+FFFD for bad bytes. Raises `invalid` if it lacks a mark it needs."""
    try:
        for text in codecs.iterdecode(chunks, encoding, "replace"):
            yield text.encode(errors="replace")
    except UnicodeError as error:
        raise MeshError(Code.INVALID, f"It is not {encoding.upper()}: {error}.") from None


def exact_codec(data: bytes, encoding: str) -> str:
    """The codec that keeps a file's byte order and its mark, or the lack of one."""
    name = codecs.lookup(encoding).name
    if name == "utf-8-sig":
        return "utf-8"
    if marked_as(data).lower() == name:
        return f"{name}-le" if data.startswith(codecs.BOM_UTF16_LE) else f"{name}-be"
    return name


class TextDecoder:
    """A place in a text, with what the bytes before it mean for those that follow.

    Moving past bad bytes is no error. Any method may raise UnicodeError for a missing mark.
    """

    def __init__(self, encoding: str) -> None:
        codec = codecs.lookup(encoding)
        self.name = codec.name
        self._decoder = codec.incrementaldecoder("replace")

    def copy(self) -> "TextDecoder":
        other = TextDecoder(self.name)
        other._decoder.setstate(self._decoder.getstate())
        return other

    def skip(self, chunks: Iterable[bytes], offset: int) -> None:
        """Move from the start to `offset`, reading no more of `chunks` than it must."""
        left = offset if self.name.startswith(_SHIFTING) else min(offset, _LONGEST_MARK)
        for chunk in chunks:
            self._decoder.decode(chunk[:left])
            if (left := left - len(chunk)) <= 0:
                break
        self._decoder.setstate((b"", self._decoder.getstate()[1]))

    def take_lines(self, chunks: Iterable[bytes], lines: int) -> Iterator[bytes]:
        """The bytes of that many lines, or of all that there are. Moves past them."""
        for chunk in chunks:
            before = self._decoder.getstate()
            if (count := self._decoder.decode(chunk).count("\n")) >= lines:
                self._decoder.setstate(before)
                chunk = chunk[: self._line_end(chunk, lines)]
                self._decoder.decode(chunk)
                yield chunk
                return
            lines -= count
            yield chunk

    def last_boundary(self, data: bytes) -> int:
        """Where the last whole line of `data` ends, or else its last whole character."""
        ahead = self.copy()._decoder
        if lines := ahead.decode(data).count("\n"):
            steps = (data[start : start + _STEP] for start in range(0, len(data), _STEP))
            return sum(map(len, self.copy().take_lines(steps, lines)))
        return len(data) - len(ahead.getstate()[0])

    def text(self, data: bytes) -> str:
        """Raises UnicodeError unless `data` is whole, valid characters."""
        strict = self.copy()._decoder
        strict.errors = "strict"
        return strict.decode(data, final=True)

    def _line_end(self, data: bytes, line: int) -> int:
        def lines_before(end: int) -> int:
            return self.copy()._decoder.decode(data[:end]).count("\n")

        return bisect_left(range(len(data)), line, key=lines_before)
