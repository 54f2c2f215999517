"""A program's output as a terminal would leave it: in colour, and with a progress bar as one line.

Only colours and moves within the log have an effect. Every other escape sequence is dropped, and
any other invisible character is spelt out.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Final, NamedTuple

from attrs import Factory, define
from rich.ansi import AnsiDecoder
from rich.style import Style
from rich.text import Text

from meshd_protocol.text import prose

LINES_KEPT: Final = 2000
_CHARACTERS_KEPT: Final = 256 * 1024
_WIDEST: Final = 4096  # A longer line goes on in the next.
_FURTHEST: Final = 200  # The column up to which a move can pad a line.
_SCREEN: Final = 100  # The lines that a move can reach.

_STRING: Final = r"[\]P^_X][^\x07\x1b\n]{0,4096}+"
_TOKEN: Final = re.compile(
    r"(?P<text>[^\x1b\r\n\b\x07]+)"
    r"|\x1b\[(?P<numbers>[0-9;:]{0,64})(?P<command>[@-~])"
    rf"|(?P<unfinished>\x1b(?:\[[ -?]{{0,64}}|{_STRING}\x1b?|[ -/])?\Z)"
    rf"|\x1b(?:\[[ -?]*+[@-~]?|{_STRING}(?:\x07|\x1b\\)|[ -/]*+[0-~]?)"
    r"|[\r\n\b\x07]"
)


class Look(NamedTuple):
    """How a stretch of text was printed."""

    style: Style
    stderr: bool = False


_PLAIN: Final = Look(Style.null())


@define
class _Line:
    text: str = ""
    looks: list[Look] = Factory(list)  # One for each character.

    def write(self, column: int, text: str, look: Look) -> None:
        self.looks += [_PLAIN] * (column - len(self.text))
        self.looks[column : column + len(text)] = [look] * len(text)
        self.text = self.text[:column].ljust(column) + text + self.text[column + len(text) :]

    def erase_from(self, column: int) -> None:
        self.text = self.text[:column]
        del self.looks[column:]


class Log:
    """The last lines of what it was fed. `cut` says that there were earlier ones."""

    def __init__(self, text: str = "", *, cut: bool = False) -> None:
        self.cut = cut
        self._lines = deque([_Line()])
        self._above = 0  # How many lines the cursor is above the last.
        self._column = 0
        self._style = Style.null()
        self._unfinished = {False: "", True: ""}  # The start of a sequence, for each stream.
        self.feed(text)

    def feed(self, text: str, *, stderr: bool = False) -> None:
        """Go on with more output, which may begin and end anywhere."""
        text, self._unfinished[stderr] = self._unfinished[stderr] + text, ""
        if text.count("\n") > 4 * LINES_KEPT:  # A flood is not drawn only to be dropped.
            text = "\n".join(text.rsplit("\n", 4 * LINES_KEPT)[1:])
            self._lines, self._above, self._column, self.cut = deque([_Line()]), 0, 0, True
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._write(prose(token[0]), Look(self._style, stderr))
            elif token["command"]:
                self._obey(token["command"], token["numbers"])
            elif token["unfinished"]:
                self._unfinished[stderr] = token[0]
            elif token[0] == "\n":
                self._next_line()
            elif token[0] == "\r":
                self._column = 0
            elif token[0] == "\b":
                self._column = max(0, self._column - 1)
        excess = sum(len(line.text) for line in self._lines) - _CHARACTERS_KEPT
        while excess > 0 and len(self._lines) > self._above + 1:
            excess, self.cut = excess - len(self._lines.popleft().text), True

    def stretches(self) -> Iterator[tuple[str, Look]]:
        """All its text, in pieces of one look each. Blank lines at the end are left out."""
        lines = [*self._lines]
        while lines and not lines[-1].text.strip():
            lines.pop()
        for number, line in enumerate(lines):
            if number:
                yield "\n", _PLAIN
            start = 0
            for look, same in groupby(line.looks):
                end = start + len([*same])
                yield line.text[start:end], look
                start = end

    def text(self) -> Text:
        """For a terminal. It has no background, in which text could hide."""
        text = Text.assemble(*((part, _legible(look.style)) for part, look in self.stretches()))
        text.expand_tabs(8)
        return text

    def _write(self, text: str, look: Look) -> None:
        start = 0
        while start < len(text):
            if self._column >= _WIDEST:
                self._next_line()
            part = text[start : start + _WIDEST - self._column]
            self._lines[-1 - self._above].write(self._column, part, look)
            start, self._column = start + len(part), self._column + len(part)

    def _next_line(self) -> None:
        self._column = 0
        if self._above:
            self._above -= 1
            return
        self._lines.append(_Line())
        if len(self._lines) > LINES_KEPT + 1:
            self._lines.popleft()
            self.cut = True

    def _obey(self, command: str, numbers: str) -> None:
        """Carry out a control sequence, if it is one that colours text or redraws a few lines."""
        number = int(numbers) if numbers.isdecimal() else 0
        steps, line = max(number, 1), self._lines[-1 - self._above]
        match command:
            case "m":
                self._style = _restyled(self._style, numbers)
            case "A" | "F":
                self._above = min(self._above + steps, len(self._lines) - 1, _SCREEN)
            case "B" | "E":
                self._above = max(self._above - steps, 0)
            case "C":
                self._column = max(self._column, min(self._column + steps, _FURTHEST))
            case "D":
                self._column = max(self._column - steps, 0)
            case "G":
                self._column = min(steps - 1, _FURTHEST)
            case "K" if number == 1:
                line.write(0, " " * min(self._column + 1, len(line.text)), _PLAIN)
            case "K":
                line.erase_from(0 if number else self._column)
            case "J" if not number:
                line.erase_from(self._column)
                for below in range(self._above):
                    self._lines[-1 - below].erase_from(0)
            case "H" | "f" if line.text:  # What a full-screen program draws elsewhere goes below.
                self._above = 0
                self._next_line()
        if command in "EF":
            self._column = 0


@lru_cache(1024)
def _restyled(style: Style, numbers: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(f"\x1b[{numbers or 0}m")
    return decoder.style


@lru_cache(1024)
def _legible(style: Style) -> Style:
    kept = {name: getattr(style, name) for name in ("bold", "dim", "italic", "underline")}
    colour = style.bgcolor or style.color
    return Style(color=None if colour and colour.number in (0, 7, 15) else colour, **kept)
