"""Values to msgpack and back."""

from collections.abc import Iterable
from typing import Any

import msgpack

from meshd_protocol.errors import Code, MeshError

MAX_NESTING = 32
_NESTS = (dict, list, tuple)


def pack(value: object) -> bytes:
    """Plain values as msgpack. Raises `MeshError` for a value that msgpack cannot hold."""
    # File names and arguments need not be UTF-8, and must arrive as the same bytes.
    try:
        return msgpack.packb(value, unicode_errors="surrogateescape")
    except (TypeError, ValueError, OverflowError) as error:
        raise MeshError(Code.INVALID, f"This value cannot be sent: {error}.") from None


def unpack(data: bytes | bytearray | memoryview) -> Any:
    """The plain values in one whole msgpack message. Raises `MeshError` if it is not one."""
    try:
        return msgpack.unpackb(data, unicode_errors="surrogateescape")
    except ValueError as error:
        raise MeshError(Code.INVALID, f"The message is not valid msgpack: {error!r}.") from None


def canonical(value: object) -> bytes:
    """The one encoding of `value` that digests and signatures cover."""
    return pack(_sorted(value, MAX_NESTING) if isinstance(value, _NESTS) else value)


def _sorted(value: Any, levels: int) -> object:
    if not levels:
        raise MeshError(Code.TOO_LARGE, f"The message nests deeper than {MAX_NESTING} levels.")
    places: Iterable[Any]
    if isinstance(value, dict):
        copy: Any = {}
        places = sorted(value, key=_as_bytes)
    else:
        copy, places = list(value), range(len(value))
    for place in places:
        inner = value[place]
        copy[place] = _sorted(inner, levels - 1) if isinstance(inner, _NESTS) else inner
    return copy


def _as_bytes(key: object) -> bytes:
    if not isinstance(key, str):
        raise MeshError(Code.INVALID, "The keys of a map must be text.")
    return key.encode("utf-8", "surrogateescape")
