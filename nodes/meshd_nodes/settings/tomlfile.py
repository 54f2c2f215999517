"""Settings files that people edit: read strictly, and changed without losing their comments."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from meshd_nodes.home import replace_file
from meshd_nodes.settings.reader import MOST_LEVELS, MOST_MIB, TOO_DEEP, read_text, refusal
from meshd_nodes.settings.toml_lines import first_excess, line_of
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import ShapeError, structure

T = TypeVar("T")


class TomlFile(Generic[T]):
    """A TOML file that holds one `record`. A fault raises with `code`, the path and the line."""

    def __init__(self, path: str, record: type[T], code: Code) -> None:
        self.path = path
        self._record = record
        self._code = code

    def text(self, *, piped: bool = False) -> str | None:
        """The file's text, or None if there is no such file."""
        return read_text(self.path, self._code, piped=piped)

    def parse(self, text: str) -> T:
        """The record that `text` holds. Unknown keys are refused."""
        try:
            return structure(self._values(text), self._record, closed=True)
        except ShapeError as error:
            raise self._error(error.message, line_of(text, error.location)) from None

    def edit(
        self,
        change: Callable[[dict[str, Any]], object],
        blank: str = "",
        draft: Callable[[str], str] = str,
    ) -> T:
        """Apply `change` to the file's plain values, save it, and return the new record.

        Comments and layout stay. Nothing is saved unless the result is valid. A file that is
        missing or empty starts as `blank`. `draft` may make part of the change in the text first.
        """
        from meshd_nodes.settings.toml_edits import rewritten

        before = self.text() or blank
        self.parse(before)
        change(values := self._values(before))
        text = rewritten(draft(before), values)
        if len(text.encode(errors="replace")) > MOST_MIB * 2**20:
            raise self._error(f"this would make it larger than {MOST_MIB} MiB. Make it shorter.")
        value = self.parse(text)
        assert value == structure(values, self._record), "the text does not mean what was wanted"
        self.save(text)
        return value

    def save(self, text: str) -> None:
        """Replace the file, whole or not at all. The text is not checked."""
        try:
            replace_file(self.path, text.encode())
        except (OSError, UnicodeEncodeError) as error:
            raise MeshError(Code.STORAGE, f"Cannot write {self.path}: {error}.") from None

    def _values(self, text: str) -> dict[str, Any]:
        if excess := first_excess(text):
            raise self._error(*excess)
        try:
            values = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise self._error(f"it is not valid TOML: {error}.{_odd(text, error)}") from None
        if _is_deeper(values, MOST_LEVELS):  # Headers, dotted keys and brackets add up.
            raise self._error(TOO_DEEP)
        return values

    def _error(self, message: str, line: int | None = None) -> MeshError:
        return refusal(self.path, self._code, message, line)


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(each, levels - 1) for each in inner)


def _odd(text: str, error: tomllib.TOMLDecodeError) -> str:
    """A sentence that names a non-ASCII character at the error, such as a pasted curly quote."""
    if at := re.search(r"line (\d+), column (\d+)\)$", str(error)):
        found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not found.isascii():
            return f" The character there is U+{ord(found):04X} {unicodedata.name(found, '')}."
    return ""
