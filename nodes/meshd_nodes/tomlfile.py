"""Settings files that people edit: read strictly, and changed without losing their comments."""

import re
import tomllib
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from meshd_nodes.home import replace_file
from meshd_protocol.convert import Location, ShapeError, structure
from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")


class TomlFile(Generic[T]):
    def __init__(self, path: str, record: type[T], code: Code) -> None:
        self.path = path
        self._record = record
        self._code = code

    def text(self) -> str | None:
        """None when there is no such file."""
        try:
            with open(self.path, encoding="utf-8-sig") as file:
                return file.read()
        except FileNotFoundError:
            return None
        except UnicodeDecodeError:
            raise self._error("it is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise self._error(f"it cannot be read: {error.strerror}.") from None

    def parse(self, text: str) -> T:
        try:
            return structure(tomllib.loads(text), self._record, closed=True)
        except tomllib.TOMLDecodeError as error:
            raise self._error(f"it is not valid TOML: {error}.{_odd(text, error)}") from None
        except ShapeError as error:
            raise self._error(error.message, line_of(text, error.location)) from None

    def edit(self, change: Callable[[Any], object], blank: str = "") -> T:
        """Apply `change` to the tomlkit document. Nothing is saved unless the result is valid."""
        import tomlkit

        before = self.text() or blank
        self.parse(before)
        document = tomlkit.parse(before)
        change(document)
        text = _with_comments_in_place(before, tomlkit.dumps(document))
        value = self.parse(text)
        self.save(text)
        return value

    def save(self, text: str) -> None:
        try:
            replace_file(self.path, text.encode())
        except (OSError, UnicodeEncodeError) as error:
            raise MeshError(Code.STORAGE, f"Cannot write {self.path}: {error}.") from None

    def _error(self, message: str, line: int | None = None) -> MeshError:
        return MeshError(self._code, f"{self.path}{f', line {line}' if line else ''}: {message}")


def _odd(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Pasting brings no-break spaces and curly quotes, which look right where they stand."""
    if at := re.search(r"line (\d+), column (\d+)\)$", str(error)):
        found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not found.isascii():
            return f" The character there is U+{ord(found):04X} {unicodedata.name(found, '')}."
    return ""


def _with_comments_in_place(before: str, after: str) -> str:
    """tomlkit takes the comment above a table for the end of the table before it."""
    from difflib import SequenceMatcher

    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    lines: list[str] = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        at, added = len(lines), new[new_start:new_end]
        if change == "delete":
            added = [line for line in old[start:end] if line.lstrip().startswith("#")]
        elif change == "insert" and "".join(old[start : start + 1]).startswith("["):
            while at and lines[at - 1].startswith("#"):
                at -= 1
        lines[at:at] = added
    text = "".join(lines)
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == tomllib.loads(after):
            return text
    return after


def line_of(text: str, location: Location) -> int | None:
    """The line on which the value at `location` starts, or else the table that lacks it."""
    lines = text.split("\n")

    def parsed(count: int) -> Any:
        for end in range(count, len(lines) + 1):  # Goes on to the end of a value of many lines.
            try:
                return tomllib.loads("\n".join(lines[:end]))
            except tomllib.TOMLDecodeError:
                continue

    def has_value(count: int) -> bool:
        value = parsed(count)
        try:
            for step in location:
                value = value[step]
        except (LookupError, TypeError):
            return False
        return True

    while location and not has_value(len(lines)):
        location = location[:-1]
    return bisect_left(range(len(lines) + 1), True, key=has_value) if location else None
