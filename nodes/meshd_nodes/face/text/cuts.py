"""Showing a part of a list or of a text, and saying what is left out."""

from typing import NamedTuple

from attrs import define


@define
class Window:
    """How many rows of a list are shown. `most` is the highest limit that its query takes."""

    shown: int = 50
    most: int = 1000

    def __attrs_post_init__(self) -> None:
        self.shown = min(self.shown, self.most - 1)

    @property
    def limit(self) -> int:
        """How many rows to ask for: one more than is shown, which tells whether there are more."""
        return self.shown + 1

    @property
    def wider(self) -> int:
        """How many are shown after the person has asked for more."""
        return min(2 * self.shown, self.most - 1)

    @property
    def can_widen(self) -> bool:
        return self.wider > self.shown

    def left_out(self, found: int, total: int | None = None) -> str:
        """What to say under a list whose query has `found` so many rows, or "" if all are shown."""
        if max(found, total or 0) <= self.shown:
            return ""
        shown = min(found, self.shown)
        return (
            f"{shown:,} of {total:,} shown." if total else f"{shown:,} shown, and there are more."
        )


class Cut(NamedTuple):
    """The start of a text, and how much follows, such as "3 more lines", or "" if nothing does."""

    start: str
    rest: str


def cut(text: str, lines: int, characters: int) -> Cut:
    """At most so many `lines` and `characters` of a text. A start ends with a line, if it can."""
    start = "\n".join(text[:characters].split("\n", lines)[:lines])
    if not text[len(start) :].strip("\n"):
        return Cut(start, "")
    if text[len(start)] != "\n" and (end := start.rfind("\n")) > characters // 2:
        start = start[:end]
    rest = text[len(start) :].rstrip("\n")
    count, unit = (rest.count("\n"), "line") if rest[0] == "\n" else (len(rest), "character")
    return Cut(start, f"{count:,} more {unit}{'s' * (count > 1)}")
