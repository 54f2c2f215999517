"""Reading git's own files. A hostile command may have written any of them."""

import os
import re
from collections.abc import Iterator
from typing import Final

from meshd_nodes.files.opening import require_file
from meshd_protocol.errors import MeshError

_MOST_TEXT: Final = 1024 * 1024
_SETTING: Final = re.compile(
    r"""\s+ | [#;].*
    | \[ (?P<section>[\w.-]+) (?P<sub>[ \t]+ "(?:[^"\\\n]|\\.)*")? \]
    | (?P<key>[a-z][\w-]*) [ \t]*
      (?:=(?P<value>(?:"(?:[^"\\\n]|\\[\s\S])*+"|\\[\s\S]|[^"\n#;])*+))?
    | (?P<stray>.+)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ESCAPES: Final = {"\n": "", "n": "\n", "t": "\t", "b": "\b", None: ""}

Settings = dict[str, list[str]]


class UnreadableError(Exception):
    """git may make something of this file, and we cannot say what."""


def _read(path: str) -> bytes:
    """The content of a regular file, or nothing if it is missing. Else raises UnreadableError."""
    try:
        require_file(os.stat(path), path)  # Merely opening a device can have effects.
        file = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        with open(file, "rb", buffering=0) as opened:
            if (size := os.fstat(file).st_size) > _MOST_TEXT:  # git may have replaced it since.
                raise UnreadableError(path)
            return opened.read(size) or b""
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except (OSError, MeshError, ValueError) as error:
        raise UnreadableError(path) from error


def text(path: str) -> str:
    return _read(path).decode("utf-8-sig", "surrogateescape")


def pointer(path: str, prefix: str = "") -> str:
    """The path that a file such as `commondir` holds, which is relative to its folder."""
    target = text(path).removeprefix(prefix).rstrip("\r\n")
    if "\0" in target:
        raise UnreadableError(path)
    return target and os.path.join(os.path.dirname(path), target)


def path_in(file: str, value: str) -> str:
    """The path that the include `value` in the settings `file` names."""
    return os.path.normpath(os.path.join(os.path.dirname(file), os.path.expanduser(value)))


def settings(path: str) -> Settings:
    """Values by `section.key` or `section.*.key`. What is not understood is under ""."""
    found: Settings = {}
    for key, value in _settings(path):
        found.setdefault(key, []).append(value)
    return found


def _settings(path: str) -> Iterator[tuple[str, str]]:
    section = ""
    for token in _SETTING.finditer(text(path).replace("\r\n", "\n")):
        if token["stray"] or "\0" in token[0]:
            yield "", token[0]
        elif token["section"]:
            section = token["section"].lower() + (".*" if token["sub"] else "")
        elif token["key"]:
            written = "true" if token["value"] is None else token["value"].strip()
            value = re.sub(r'"|\\([\s\S])', lambda it: _ESCAPES.get(it[1], it[1]), written)
            yield f"{section}.{token['key'].lower()}", value
