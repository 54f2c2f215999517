"""Where things stand in a TOML text. Each function takes one pass over it."""

import re
import tomllib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Final, NamedTuple

from meshd_nodes.settings.reader import MOST_LEVELS, TOO_DEEP
from meshd_protocol.wire.convert import Location

_LONGEST_NUMBER: Final = 200  # Even in hexadecimal, it fits a float.
# A string need not end, so that no match is ever given up after a long way.
_TOKEN: Final = re.compile(
    r'''"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}|"(?:[^"\\\n]+|\\.)*"?'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}|'[^'\n]*'?"""
    r"|#[^\n]*|\w+|[][{}.,=\n]",
    re.DOTALL,
)


class Statement(NamedTuple):
    """A header, a key with its value, or a line that has neither."""

    line: int
    text: str
    table: Location  # The one that it stands in, or opens.

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing, or only a comment."""
        return self.text.lstrip()[:1] in ("", "#")

    @property
    def path(self) -> Location:
        """What it defines. Empty for a comment or a blank line."""
        if self.is_header:
            return self.table
        if self.is_blank:
            return ()
        return (*self.table, *_keys(self.parts[0] + "0"))

    @property
    def parts(self) -> tuple[str, str, str]:
        """A key with its value, split into the text before the value, the value, and the rest."""
        tokens = [token for token, _ in _tokens(self.text)]
        start = next(token.end() for token in tokens if token[0] == "=")
        end = tokens[-2].start() if tokens[-2][0].startswith("#") else len(self.text)
        value = self.text[start:end].strip()
        start = self.text.index(value, start)
        return self.text[:start], value, self.text[start + len(value) :]

    @property
    def comments(self) -> str:
        """Its lines that hold only a comment."""
        pairs = pairwise(token[0] for token, _ in _tokens(self.text))
        return "".join(f"{it}\n" for last, it in pairs if last == "\n" and it.startswith("#"))


def statements(text: str) -> Iterator[Statement]:
    """Split a valid text into its statements. Each ends in a line feed."""
    start, line = 0, 1
    table: Location = ()
    latest: dict[Location, int] = {}  # The index that each array of tables has reached.
    for token, depth in _tokens(text := text and text.removesuffix("\n") + "\n"):
        if token[0] != "\n" or depth:
            continue
        piece = text[start : token.end()]
        if piece.lstrip().startswith("["):
            table, keys = (), _keys(piece)
            for count, key in enumerate(keys, 1):
                table += (key,)
                if count == len(keys) and piece.lstrip().startswith("[["):
                    latest[table] = latest.get(table, -1) + 1
                if table in latest:
                    table += (latest[table],)
        yield Statement(line, piece, table)
        start, line = token.end(), line + piece.count("\n")


def first_excess(text: str) -> tuple[str, int] | None:
    """The first nesting or number that tomllib would crash or stall on: a complaint and a line."""
    dots = 0
    for token, depth in _tokens(text):
        word = token[0]
        dots = 0 if word in "[]{},=\n" else dots + (word == ".")
        if depth + dots > MOST_LEVELS:
            complaint = TOO_DEEP
        elif word[0].isdigit() and len(word) > _LONGEST_NUMBER:
            complaint = f"a number has more than {_LONGEST_NUMBER} digits. If it is text, quote it."
        else:
            continue
        return complaint, text.count("\n", 0, token.start()) + 1
    return None


def line_of(text: str, location: Location) -> int | None:
    """The line on which the value at `location` starts, or else the table that lacks it."""
    best, most = None, 0
    for statement in statements(text):
        if most == len(location):
            break
        if statement.is_blank:
            continue
        value: Any = {} if statement.is_header else tomllib.loads(statement.text)
        for step in reversed(statement.table):
            value = {step: value}
        if (steps := _steps_within(value, location)) > most:
            best, most = statement.line, steps
    return best


def _steps_within(value: Any, location: Location) -> int:
    for taken, step in enumerate(location):
        try:
            value = value[step]
        except (LookupError, TypeError):
            return taken
    return len(location)


def _keys(statement: str) -> list[str]:
    keys, value = [], tomllib.loads(statement)
    while isinstance(value, dict) and value:
        ((key, value),) = value.items()
        keys.append(key)
    return keys


def _tokens(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """The tokens of a text, each with the number of brackets that are open after it."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        yield token, depth
