"""The two streams of a copy. spec/tools.md describes them.

The sender offers entries in batches and runs ahead of the answers, so no file costs a round trip.
File bytes travel bare in DATA messages. Every other body is a msgpack array.
"""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from struct import Struct
from typing import Any, Final, NamedTuple

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.splitter import Bytes

# From the sender.
OFFER: Final = 1
FILE: Final = 2
DATA: Final = 3
WHOLE: Final = 4
SAME: Final = 5
DROP: Final = 6
SKIP: Final = 7
END: Final = 8
HOLE: Final = 11
DESCRIBE: Final = 12
REUSE: Final = 13
DIFFERENT: Final = 14
SPARE: Final = 15
# From the receiver.
WANT: Final = 9
DONE: Final = 10
CHUNKS: Final = 16
SURPLUS: Final = 17
CHANGE: Final = 18
# From a watch.
CHANGED: Final = 19

BATCH: Final = 512  # Entries in an OFFER.
AHEAD: Final = 16  # Offers whose files have not all been sent.
LONGEST_PATH: Final = 4096
CONTENTS: Final = "."  # The name of a folder that is copied onto the destination, not into it.
UNKNOWN: Final = "?"  # In place of a file's digest. Release 0.1.0 gives neither.
CHUNK_HASH: Final = 16  # Bytes.
MOST_CHUNKS: Final = 500_000
MOST_PATHS: Final = 500  # In `only`. After more changes than that, all is compared.

_HEADER: Final = Struct("!BI")
_LONGEST_BODY: Final = 8 * 1024 * 1024
_SHAPES: Final[dict[int, list[type]]] = {
    OFFER: [list],
    FILE: [int, int, int, int],  # Offset, size, mode, mtime.
    WHOLE: [],
    SAME: [],
    DROP: [str, str],  # Code, message.
    SKIP: [str, str, str],  # Path, code, message.
    END: [],
    WANT: [int, list],  # Bytes wanted so far, and the wants.
    DONE: [dict],
    HOLE: [int],  # Length.
    DESCRIBE: [],
    REUSE: [int, int],  # The first chunk, and how many.
    DIFFERENT: [],
    SPARE: [list],
    CHUNKS: [bytes],
    SURPLUS: [list],
    CHANGE: [str, str],  # Action, real path.
    CHANGED: [list],
}
_LISTS_OF_PATHS: Final = (SPARE, SURPLUS, CHANGED)


class Entry(NamedTuple):
    """A file, folder or link that the sender offers."""

    path: str
    kind: str  # "file", "folder" or "link".
    mode: int
    mtime: int  # Nanoseconds.
    size: int = 0
    age: int = 0  # With more, a receiver of release 0.1.0 would compare only the file's ends.
    detail: str = ""  # A file's digest, a link's target, or the identity of a folder at the top.


class Want(NamedTuple):
    """The receiver's request for an offered file, with what it already has of it."""

    number: int  # Of the entry, in its offer.
    has: str  # "none", the "start" of the file, or "all" of it.
    size: int = 0
    digest: bytes = b""
    old: int = -1  # The size of a file whose chunks can be used, or 0. Release 0.1.0 lacks it.


_ENTRY: Final = list(Entry.__annotations__.values())
_WANT: Final = list(Want.__annotations__.values())


def malformed(what: str) -> MeshError:
    """The error for an other end that does not keep to this format."""
    return MeshError(Code.INVALID, f"The other end of the copy broke its format: {what}.")


def encode(kind: int, *fields: object) -> bytes:
    """One message of any kind but DATA."""
    body = pack(fields) if fields else b""
    return _HEADER.pack(kind, len(body)) + body


def data_header(length: int) -> bytes:
    """What goes before `length` bytes of a file."""
    return _HEADER.pack(DATA, length)


class EntryDecoder:
    """Cuts either stream of a copy into messages, and checks their shape."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._kind = 0
        self._missing = 0  # Of the body.

    def feed(self, data: Bytes) -> Iterator[tuple[int, Any]]:
        """Yield the kind and body of each message. One DATA may come as several views of `data`."""
        view = memoryview(data)
        while view:
            if not (self._missing or self._partial) and len(view) >= _HEADER.size:
                kind, length = _HEADER.unpack_from(view)
                if (end := _HEADER.size + length) <= len(view):  # Most messages come whole.
                    body, view = view[_HEADER.size : end], view[end:]
                    yield kind, body if kind == DATA else _fields(kind, body)
                    continue
            needed = self._missing or _HEADER.size - len(self._partial)
            piece: Bytes = view[:needed]
            view = view[needed:]
            in_body = self._missing > 0
            if in_body:
                self._missing -= len(piece)
                if self._kind == DATA:
                    yield DATA, piece
                    continue
            if self._partial or len(piece) < needed:
                self._partial += piece
                if len(piece) < needed:
                    return
                piece, self._partial = self._partial, bytearray()
            if in_body:
                yield self._kind, _fields(self._kind, piece)
                continue
            self._kind, self._missing = _HEADER.unpack(piece)
            if self._missing > _LONGEST_BODY:
                raise malformed("a message is too long")
            if not self._missing and self._kind != DATA:
                yield self._kind, _fields(self._kind, b"")


def _fields(kind: int, packed: Bytes) -> Any:
    body = _require_shape(unpack(packed) if packed else [], _SHAPES.get(kind))
    if kind == OFFER:
        return [Entry(*_require_shape(each, _ENTRY)) for each in body[0]]
    if kind == WANT:
        return body[0], [_want(each) for each in body[1]]
    if kind in _LISTS_OF_PATHS:
        return _require_shape(body[0], [str] * len(body[0]))
    return body


def _want(fields: Any) -> Want:
    is_short = type(fields) is list and len(fields) < len(_WANT)
    return Want(*_require_shape(fields, _WANT[:-1] if is_short else _WANT))


def _require_shape(value: Any, types: list[type] | None) -> Any:
    if type(value) is not list or list(map(type, value)) != types:
        raise malformed("a message has the wrong fields")
    return value


def chunk_size(size: int, old_size: int) -> int:
    """The average chunk of a file and of its older version: a power of two, and 4,096 or so fit."""
    return 1 << min(20, max(13, (max(size, old_size) >> 13).bit_length()))


def name_of(source: str) -> str:
    """What a source is called at the destination, from the path as it was typed."""
    source = source.rstrip("/")
    name = posixpath.basename(source)
    return CONTENTS if name in ("", "..") or source == "~" else name


def has_wildcard(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def is_match(name: str, pattern: str) -> bool:
    """Whether a wildcard matches a name. As in a shell, only a leading dot finds a hidden one."""
    return fnmatchcase(name, pattern) and (pattern[0] == "." or name[0] != ".")


def parts_of(path: str) -> list[str]:
    """The names in an entry's path. Raises `denied` for one that could lead out of the copy."""
    parts = path.split("/")
    plain = "" not in parts and ".." not in parts and CONTENTS not in parts[1:]
    if not plain or "\0" in path or len(path) > LONGEST_PATH:
        raise MeshError(Code.DENIED, "Refused, because that name could lead out of the copy.")
    return parts


def stays_inside(target: str, depth: int) -> bool:
    """Whether a link that lies `depth` folders below the top of a copy points within it.

    `..` may only lead: after a name, which could be another link, nobody can tell where it goes.
    """
    steps = [step for step in target.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    relative = target != "" and not target.startswith("/") and "\0" not in target
    return relative and ups <= depth and ".." not in steps[ups:]
