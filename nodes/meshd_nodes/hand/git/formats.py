"""git's own files. A hostile command may have written any of them."""

import hashlib
import os
import re
import struct
from collections.abc import Container, Iterator
from typing import Final

from meshd_nodes.files.opening import require_file
from meshd_protocol.errors import MeshError

_MOST_TEXT: Final = 1024 * 1024
_MOST_INDEX: Final = 256 * 1024 * 1024
_MOST_REMEMBERED: Final = 256
_HEAD: Final = re.compile(r"(?:ref: refs/[^\n\0]+|[0-9a-f]{40}|[0-9a-f]{64})\r?\n?")
_SETTING: Final = re.compile(
    r"""\s+ | [#;].*
    | \[ (?P<section>[\w.-]+) (?P<sub>[ \t]+ "(?:[^"\\\n]|\\.)*")? \]
    | (?P<key>[a-z][\w-]*) [ \t]*
      (?:=(?P<value>(?:"(?:[^"\\\n]|\\[\s\S])*+"|\\[\s\S]|[^"\n#;])*+))?
    | (?P<stray>.+)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ESCAPES: Final = {"\n": "", "n": "\n", "t": "\t", "b": "\b", None: ""}
_MODE_AT: Final = 26  # In an index entry: the byte that has the kind of file.
_ID_AT: Final = 40
_GITLINK: Final = 0xE

Settings = dict[str, list[str]]
_remembered: dict[tuple[bytes, int, bool], list[str]] = {}


class UnreadableError(Exception):
    """git may make something of this file, and we cannot say what."""


def _read(path: str, most: int) -> bytes:
    """Empty if it is missing."""
    try:
        require_file(os.stat(path), path)  # Merely opening a device can have effects.
        file = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        with open(file, "rb", buffering=0) as opened:
            if (size := os.fstat(file).st_size) > most:  # git may have replaced it since.
                raise UnreadableError(path)
            return opened.read(size) or b""
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except (OSError, MeshError, ValueError) as error:
        raise UnreadableError(path) from error


def _text(path: str) -> str:
    return _read(path, _MOST_TEXT).decode("utf-8-sig", "surrogateescape")


def pointer(path: str, prefix: str = "") -> str:
    """The path that a file such as `commondir` holds, which is relative to its folder."""
    target = _text(path).removeprefix(prefix).rstrip("\r\n")
    if "\0" in target:
        raise UnreadableError(path)
    return target and os.path.join(os.path.dirname(path), target)


def head(folder: str) -> bytes:
    """Its HEAD, if git would certainly take that as the sign of a repository."""
    try:
        content = _read(os.path.join(folder, "HEAD"), _MOST_TEXT)
    except UnreadableError:
        return b""
    return content if _HEAD.fullmatch(content.decode("latin-1")) else b""


def settings(path: str) -> Settings:
    """Values by `section.key` or `section.*.key`. What is not understood is under ""."""
    found: Settings = {}
    for key, value, _ in _settings(path):
        found.setdefault(key, []).append(value)
    return found


def settings_among(path: str, keys: Container[str]) -> bytes:
    """The file with only these keys. Values are quoted afresh, so that none can end its line."""
    lines = []
    for key, value, header in _settings(path):
        if key in keys:
            quoted = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", "\\n")
            lines.append(f'{header}\n\t{key.rpartition(".")[2]} = "{quoted}"\n')
    return "".join(lines).encode("utf-8", "surrogateescape")


def _settings(path: str) -> Iterator[tuple[str, str, str]]:
    """Each one's key and value, and the header of its section as written."""
    section = header = ""
    for token in _SETTING.finditer(_text(path).replace("\r\n", "\n")):
        if token["stray"] or "\0" in token[0]:
            yield "", token[0], header
        elif token["section"]:
            section, header = token["section"].lower() + (".*" if token["sub"] else ""), token[0]
        elif token["key"]:
            written = "true" if token["value"] is None else token["value"].strip()
            value = re.sub(r'"|\\([\s\S])', lambda it: _ESCAPES.get(it[1], it[1]), written)
            yield f"{section}.{token['key'].lower()}", value, header


def gitlinks(folder: str, id_size: int) -> list[str]:
    """Where the index may have a submodule, which `git status` would enter."""
    index = os.path.join(folder, "index")
    links = _names(index, id_size, every=False)
    try:
        bases = [name for name in os.listdir(folder) if name.lower().startswith("sharedindex.")]
    except OSError as error:
        raise UnreadableError(folder) from error
    # In a split index, an entry with no name replaces one of the shared part.
    for name in bases:
        links = links + _names(os.path.join(folder, name), id_size, every="" in links)
    return [link for link in links if link]


def _names(path: str, id_size: int, *, every: bool) -> list[str]:
    """Remembered by content, since a file can change and keep its times."""
    if not (index := _read(path, _MOST_INDEX)):
        return []
    key = hashlib.sha256(index).digest(), id_size, every
    if (names := _remembered.get(key)) is None:
        try:
            names = [os.fsdecode(name) for name in _entries(index, id_size, every)]
        except (ValueError, IndexError, struct.error) as error:
            raise UnreadableError(path) from error
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = names
    return names


def _entries(index: bytes, id_size: int, every: bool) -> Iterator[bytes]:
    """As gitformat-index(5) lays them out."""
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("an unknown format")
    start, name, blocks = 12, b"", _blocks(index, id_size, count)
    for number in range(count):
        at = start + _ID_AT + id_size
        flags = index[at] << 8 | index[at + 1]
        at += 4 if flags & 0x4000 else 2
        kept = b""
        if version == 4:  # A name starts with how much of the last one to drop.
            drop = index[at] & 0x7F
            while index[at] & 0x80 and drop <= len(name):
                at += 1
                drop = (drop + 1) << 7 | index[at] & 0x7F
            if drop > len(name):
                raise ValueError("it drops more than there is")
            kept, at = name[: len(name) - drop], at + 1
        if number in blocks and (kept or blocks[number] != start):
            raise ValueError("git's threads would read other entries")
        end = index.index(0, at)
        name = kept + index[at:end]
        if min(len(name), 0xFFF) != flags & 0xFFF or len(name) > 0xFFFF:
            raise ValueError("git would find the next entry elsewhere")
        if every or index[start + _MODE_AT] >> 4 == _GITLINK:
            yield name
        start = end + 1 if version == 4 else start + ((end - start + 8) & ~7)


def _blocks(index: bytes, id_size: int, count: int) -> dict[int, int]:
    """Where the index tells git's threads to start, by the number of the entry."""
    last = len(index) - 2 * id_size - 12
    if last < 0 or index[last : last + 4] != b"EOIE":
        return {}
    (at,) = struct.unpack_from(">I", index, last + 8)
    while at < last:
        name, size = struct.unpack_from(">4sI", index, at)
        if name == b"IEOT":
            blocks, number = {}, 0
            for start, entries in struct.iter_unpack(">II", index[at + 12 : at + 8 + size]):
                blocks[number], number = start, number + entries
            if number != count:
                raise ValueError("its blocks do not add up")
            return blocks
        at += 8 + size
    return {}
