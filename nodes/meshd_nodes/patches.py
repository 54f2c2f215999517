"""Reading a patch as `git diff --binary --full-index --no-renames` prints it.

Such a patch names the exact content of each file before and after, so nothing is guessed: a file
is the one or the other, or it has changed.
"""

import codecs
import hashlib
import re
import zlib
from base64 import b85decode
from collections.abc import Iterator
from io import BytesIO
from typing import Final

from attrs import frozen

from meshd_protocol.errors import Code, MeshError

SUBMODULE: Final = 0o160000
_START: Final = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_BODY: Final = re.compile(rb"^(?=@@ |GIT binary patch$)", re.MULTILINE)
_HEADER: Final = re.compile(
    rb"""diff\ --git\ (?P<names>.*)\n
    (?:(?:old|deleted\ file)\ mode\ (?P<old>[0-7]{6})\n)?
    (?:new\ (?:file\ )?mode\ (?P<new>[0-7]{6})\n)?
    (?:index\ (?P<before>[0-9a-f]{40,64})\.\.(?P<after>[0-9a-f]{40,64})(?:\ (?P<mode>[0-7]{6}))?\n)?
    (?:---\ .*\n\+\+\+\ .*\n)?""",
    re.VERBOSE,
)
_HUNK: Final = re.compile(rb"@@ -(\d+)(?:,(\d+))? ")


@frozen
class FilePatch:
    """What a patch does to one file. A mode of 0 says that there is no file."""

    name: bytes
    old_mode: int
    new_mode: int
    old_blob: bytes  # Both are empty if only the mode changes.
    new_blob: bytes
    _body: bytes

    def content(self, old: bytes, largest: int) -> bytes:
        """The new content, from that which `old_blob` names. Raises if the patch is damaged."""
        try:
            if self._body.startswith(b"GIT"):
                new = _binary(self._body, old, largest)
            else:
                new = _text(self._body, old)
        except (ValueError, IndexError, zlib.error):
            raise _malformed(self.name) from None
        if not is_blob(new, self.new_blob):
            raise _malformed(self.name)
        return new


def parse(patch: bytes) -> list[FilePatch]:
    """A file that becomes a link, or the reverse, is in a patch twice, and here once."""
    files: dict[bytes, FilePatch] = {}
    for section in filter(None, _START.split(patch)):
        header, *body = _BODY.split(section, maxsplit=1)
        if not (found := _HEADER.fullmatch(header)):
            raise _malformed(section[:80].partition(b"\n")[0])
        name = _name(found["names"])
        old, new = (int(found[key] or found["mode"] or b"0", 8) for key in ("old", "new"))
        before, after = found["before"] or b"", found["after"] or b""
        if first := files.get(name):
            old, before = first.old_mode, first.old_blob
        if not (old or new):
            raise _malformed(name)
        files[name] = FilePatch(name, old, new, before, after, b"".join(body))
    if not files:
        raise _malformed(b"its start")
    return [*files.values()]


def is_blob(content: bytes, blob: bytes) -> bool:
    """Whether git has that name for the content. An empty name fits any."""
    digest = hashlib.sha1 if len(blob) == 40 else hashlib.sha256
    return not blob or digest(b"blob %d\0%s" % (len(content), content)).hexdigest() == blob.decode()


def _name(names: bytes) -> bytes:
    """Both names are the same, so the first is half of the line."""
    name = names[: len(names) // 2]
    if name.startswith(b'"'):
        try:
            name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
        except ValueError:
            raise _malformed(names) from None
    parts = name.split(b"/")[1:]
    if not parts or b"\0" in name or {b"", b".", b"..", b".git"} & {p.lower() for p in parts}:
        raise _malformed(names)
    return b"/".join(parts)


def _text(hunks: bytes, old: bytes) -> bytes:
    lines, new, at, last = BytesIO(old).readlines(), list[bytes](), 0, b""
    for line in BytesIO(hunks):
        if hunk := _HUNK.match(line):
            start = int(hunk[1]) - (hunk[2] != b"0")
            new += lines[at:start]
            at = start
        elif line[:1] == b"+":
            new.append(line[1:])
        elif line[:1] != b"\\":
            new += [] if line[:1] == b"-" else [lines[at]]
            at += 1
        elif last == b"+":  # No newline at the end.
            new[-1] = new[-1].removesuffix(b"\n")
        last = line[:1]
    return b"".join(new + lines[at:])


def _binary(body: bytes, old: bytes, largest: int) -> bytes:
    _, heading, *lines = body.partition(b"\n\n")[0].split(b"\n")
    sizes = (line[0] - (64 if line[:1].isupper() else 70) for line in lines)  # A is 1, a is 27.
    packed = b"".join(b85decode(line[1:])[:size] for line, size in zip(lines, sizes, strict=True))
    data = zlib.decompressobj().decompress(packed, largest + 1)
    new = bytearray()
    for piece in _delta(data, old) if heading.startswith(b"delta") else [data]:
        new += piece
        if len(new) > largest:
            raise MeshError(Code.TOO_LARGE, "A file in it is too large (limits.undo_file_mib).")
    return bytes(new)


def _delta(delta: bytes, old: bytes) -> Iterator[bytes]:
    """git's delta: two sizes, and then orders to copy from the old content or to insert."""
    at = 0
    for _ in range(2):
        while delta[(at := at + 1) - 1] & 0x80:
            pass
    while at < len(delta):
        order, at = delta[at], at + 1
        if not order & 0x80:
            yield delta[at : (at := at + order)]
            continue
        fields = bytearray(7)  # Four bytes of offset and three of size. Absent ones are 0.
        for bit in range(7):
            if order >> bit & 1:
                fields[bit], at = delta[at], at + 1
        start, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
        yield old[start : start + (size or 0x10000)]


def _malformed(where: bytes) -> MeshError:
    return MeshError(
        Code.INVALID,
        f"The patch is damaged at {where.decode(errors='replace'):.200}. It must be as "
        "`git diff --binary --full-index --no-renames` prints it, and stay out of .git.",
    )
