"""What a form shows, and reading what was typed into it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from attrs import frozen

from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import ShapeError

T = TypeVar("T")
Values: TypeAlias = dict[str, str]  # By field. One that is missing is empty.


class Option(NamedTuple):
    """What a person can choose. It becomes the whole value of its field."""

    value: str
    label: str


@frozen
class Field:
    """One row of a form. Its value is always text."""

    name: str
    label: str
    # A `text` has several lines. A `button` takes its one option. A `note` only shows its help.
    kind: Literal["line", "text", "choice", "button", "heading", "note"] = "line"
    help: str = ""
    example: str = ""
    options: Sequence[Option] = ()  # Of a line or a text, they are suggestions.
    code: bool = False  # It is no prose, so a phone must not correct it.
    steers: bool = False  # The fields depend on what is typed here, as they do on each choice.
    rare: bool = False  # It is folded away until it has a value or a problem.


def choice(
    name: str, label: str, values: Values, options: Sequence[Option], *, rare: bool = False
) -> Field:
    """A choice that also offers its present value, whatever has become of that."""
    if (value := values.get(name, "")) not in dict(options):
        options = [*options, Option(value, value)]
    return Field(name, label, "choice", options=options, rare=rare)


def toggles(typed: str, names: Sequence[str], separator: str = ", ") -> list[Option]:
    """Suggestions for a list of names: each adds one that is not in it yet."""
    chosen = split(typed, separator)
    return [Option(separator.join([*chosen, name]), name) for name in names if name not in chosen]


def split(text: str, separator: str) -> list[str]:
    """The parts that are not blank, without the spaces that a phone's keyboard leaves."""
    return [*filter(None, map(str.strip, text.split(separator.strip(" "))))]


def wrong(name: str, message: str) -> ShapeError:
    """The refusal of one field."""
    return ShapeError((name,), message)


def whole_number(text: str) -> int:
    digits = text.replace(",", "")
    if digits.isdecimal() and len(digits) < 16 and int(digits):
        return int(digits)
    raise ValueError(f"'{text:.70}' is not a whole number above 0.")


class Typed:
    """Reads a form's values. Each method raises a `ShapeError` that leads to the field."""

    def __init__(self, values: Values, original: Values) -> None:
        self._values = values
        self._original = original

    def changed(self, *names: str) -> bool:
        """If not, an edit keeps the stored setting, of which the text may say only a part."""
        return any(self._values.get(name, "") != self._original.get(name, "") for name in names)

    def text(self, name: str, missing: str = "") -> str:
        """As it was typed, or empty if it is blank. With `missing`, that refuses a blank one."""
        text = self._values.get(name, "")
        if missing and not text.strip():
            raise wrong(name, missing)
        return (well_formed(text) if text.strip() else "") if self.changed(name) else text

    def line(self, name: str, missing: str = "") -> str:
        text = self.text(name, missing)
        return text.strip() if self.changed(name) else text

    def lines(self, name: str, missing: str = "") -> list[str]:
        return split(self.text(name, missing), "\n")

    def parsed(self, name: str, parse: Callable[[str], T], missing: str = "") -> T:
        try:
            return parse(self.line(name, missing))
        except ValueError as error:
            raise wrong(name, str(error)) from None

    def optional(self, name: str, parse: Callable[[str], T]) -> T | None:
        return self.parsed(name, parse) if self.line(name) else None
