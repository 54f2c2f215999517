"""Replacing a passage of a file's bytes. No I/O."""

from collections.abc import Iterator
from itertools import islice

from meshd_nodes.diffs import shared_ends
from meshd_nodes.hand.tools.read_file import not_text
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import EditFile


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def edited(data: bytes, edit: EditFile, limit: int) -> tuple[bytes, int]:
    """The new content, and how many passages were replaced.

    LF in `old` also matches CRLF, and `new` takes the line ends of the place where it lands.
    An `old` that spells out a CR is taken exactly, and so is its `new`.
    """
    if what := not_text(data):
        raise MeshError(Code.INVALID, f"{edit.path} is {what}, so it cannot be edited.")
    old, new = as_bytes(edit.old), as_bytes(edit.new)
    adapts = b"\r\n" in data and b"\r" not in old
    flat, new = (each.replace(b"\r\n", b"\n") if adapts else each for each in (data, new))
    count = _require_match(flat, old, edit)
    if len(data) + count * (len(new) - len(old)) > limit:
        raise MeshError(Code.TOO_LARGE, f"{edit.path} would grow past limits.message_mib.")
    if not adapts:
        return data.replace(old, new), count
    if data.count(b"\n") == len(data) - len(flat):  # All are CRLF, so no place needs a look.
        return flat.replace(old, new).replace(b"\n", b"\r\n"), count
    # What `old` and `new` share is left alone, since its line ends may be mixed.
    head, tail = shared_ends(old, new)
    middle = new[head : len(new) - tail]
    result, done, flat_done, line_end = bytearray(), 0, 0, -1
    for found in _places(flat, old, step=len(old)):
        start = _advance(data, done, found + head - flat_done)
        if line_end < start:
            line_end = data.find(b"\n", start) % (len(data) + 1)
            newline = data.rfind(b"\n", 0, line_end + 1)
        crlf = data.endswith(b"\r", 0, newline)
        result += data[done:start] + (middle.replace(b"\n", b"\r\n") if crlf else middle)
        done, flat_done = _advance(data, start, len(old) - head - tail), found + len(old) - tail
    return bytes(result) + data[done:], count


def _require_match(flat: bytes, old: bytes, edit: EditFile) -> int:
    places = list(islice(_places(flat, old, step=1), 5))
    if not places:
        hint = "Read the file again, and copy the passage exactly."
        if b"".join(old.split()) in flat.translate(None, b" \t\r\n"):
            hint = "It is there with other spaces, tabs or line ends: copy it exactly."
        elif not old.isascii() and flat.decode(errors="ignore").encode() != flat:
            hint = "The file is not UTF-8, so only its ASCII text can be matched."
        raise MeshError(Code.NOT_FOUND, f"'old' does not occur in {edit.path}. {hint}")
    if len(places) > 1 and not edit.all:
        lines = ", ".join(str(flat.count(b"\n", 0, place) + 1) for place in places)
        raise MeshError(
            Code.AMBIGUOUS,
            f"'old' occurs more than once in {edit.path}, as at lines {lines}. "
            "Give more of the text around it, or set all=true.",
        )
    return flat.count(old)


def _places(data: bytes, part: bytes, step: int) -> Iterator[int]:
    place = -step
    while (place := data.find(part, place + step)) >= 0:
        yield place


def _advance(data: bytes, position: int, characters: int) -> int:
    """The position that many characters on, where a CRLF counts as one."""
    while characters:
        end = position + characters
        position, characters = end, data.count(b"\r\n", position, end + 1)
    return position
