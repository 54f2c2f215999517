"""How each item of a transcript looks. Others' text only ever enters as `Text`, never as markup."""

import json
from collections.abc import Iterator
from typing import Final

from attrs import frozen
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.markdown import CodeBlock, Markdown, TableElement
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.table import Table
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from meshd_nodes.face.chat.cuts import long_text
from meshd_nodes.face.text.blocks import markdown, settled_length
from meshd_nodes.face.text.log import Log
from meshd_nodes.face.text.states import colour, word
from meshd_nodes.face.text.tasks import inquiry_text
from meshd_nodes.face.view import (
    Ending,
    Item,
    ModelAnswer,
    ModelQuestion,
    Notice,
    Said,
    ToolUse,
    image_line,
)
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.text import one_line, printable, prose

_LIVE_LINES: Final = 3
_UNFOLDED_LIVE_LINES: Final = 200  # They are rendered again with each piece of output.
_LONG_BLOCK: Final = 1500  # Characters that are quick to render again for each token.
_THEME: Final = Theme(
    {
        **{f"markdown.h{level}": "bold" for level in range(1, 7)},
        "markdown.code": "cyan",
        "markdown.block_quote": "dim",
        "markdown.list": "none",
        "markdown.item.number": "dim",
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
    }
)


@frozen
class _Trimmed:
    """Renders something without its blank lines above and below."""

    shown: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self.shown, options, pad=False)
        filled = [n for n, line in enumerate(lines) if any(part.text.strip() for part in line)]
        yield SegmentLines(lines[filled[0] : filled[-1] + 1] if filled else [], new_lines=True)


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _Trimmed(Group(*super().__rich_console__(console, options)))  # type: ignore[arg-type]


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"  # Not cut off.
            yield table


_ELEMENTS: Final = {**Markdown.elements, "fence": _Code, "code_block": _Code, "table_open": _Table}


def plain(text: str, style: str = "") -> Text:
    """Someone else's text, with its control characters spelt out."""
    return Text(printable(text.replace("\r\n", "\n")).expandtabs(4), style)


def _written(text: str) -> Text:
    return Text(prose(text).expandtabs(4))


def _printed(output: str) -> Text:
    text = Log(output).text()
    text.rstrip()
    return text


def _image_lines(item: Said | ToolUse) -> list[Text]:
    return [Text(image_line(image), "dim") for image in item.images]


class Drawing:
    """Turns items into lines of one width."""

    def __init__(self, width: int, *, dark: bool) -> None:
        self.width, self.dark = width, dark
        self._console = Console(theme=_THEME, legacy_windows=False)
        # Of the answer that is streaming: its whole blocks, and the start of its last one.
        self._settled, self._settled_lines = "", list[Strip]()
        self._start = "", list[Strip]()

    def item(self, item: Item, *, unfolded: bool = False, chosen: bool = False) -> list[Strip]:
        match item:
            case Said():
                notes = [one_line(item.attached_text)] if item.attached else []
                if not item.delivered:
                    notes.append("not yet seen by the model")
                who = Text.assemble(
                    (one_line(item.sender_name), "bold blue"), *((f" · {n}", "dim") for n in notes)
                )
                said = [who, _written(item.text), *_image_lines(item)]
                return self.lines(Text("\n").join(said), "▌ ", "yellow" if chosen else "blue")
            case ModelAnswer(state="streaming"):
                return self._streaming(item.text)
            case ModelAnswer():
                cut = self.lines(Text("[cut short]", "dim")) if item.state == "cut" else []
                return self._markdown(item.text, "▌ " if chosen else "  ") + cut
            case ToolUse():
                images = (line for it in _image_lines(item) for line in self.lines(it, "  │ "))
                return [
                    self._call_line(item, unfolded, chosen),
                    *self._call_body(item, unfolded),
                    *images,
                ]
            case ModelQuestion():
                return self.lines(_written(inquiry_text(item.inquiry)), "▌ ", "yellow")
            case Notice():
                return self.lines(plain(item.text, "dim italic"))
            case Ending(state=TurnState.DONE):
                return []
            case Ending():
                style = "yellow" if item.state is TurnState.STOPPED else "red"
                why = plain(f" {item.error.message}" if item.error else "")
                return self.lines(
                    Text.assemble((f"{item.state.title()}.", style), why), "■ ", style
                )
        return []

    def lines(self, shown: RenderableType, margin: str = "  ", style: str = "dim") -> list[Strip]:
        """Render something with a margin at the start of each line."""
        options = self._console.options.update_width(max(1, self.width - len(margin)))
        edge = Segment(margin, Style.parse(style))
        rendered = self._console.render_lines(shown, options, pad=False)
        return [Strip([edge, *line]) for line in rendered]

    def _markdown(self, text: str, margin: str = "  ") -> list[Strip]:
        shown = markdown(text, code_theme="ansi_dark" if self.dark else "ansi_light")
        shown.elements = _ELEMENTS  # type: ignore[misc]
        return self.lines(_Trimmed(shown), margin, "yellow")

    def _streaming(self, text: str) -> list[Strip]:
        """The lines of an unfinished answer, at a cost that does not grow with it.

        Only the last block is rendered again, and of a long one only the end, as plain text.
        """
        if not text.startswith(self._settled):
            self._settled, self._settled_lines = "", []
        rest = text[len(self._settled) :]
        if length := settled_length(rest):
            self._settled += rest[:length]
            self._settled_lines += [*self._markdown(rest[:length]), Strip([])]
        last = rest[length:]
        cut = last.rfind("\n", 0, len(last) - len(last) % _LONG_BLOCK) + 1
        if (start := last[:cut] or last) != self._start[0]:
            self._start = start, self._markdown(start)
        end = self.lines(_written(last[cut:])) if cut else []
        return self._settled_lines + self._start[1] + end

    def _call_line(self, use: ToolUse, unfolded: bool, chosen: bool) -> Strip:
        state, style = word(use.shown_state), colour(use.shown_state)
        code = f", exit {use.exit_code}" if use.exit_code else ""
        ending = Text(one_line(f"  {state}{code}"), style)
        line = Text.assemble(
            (one_line(f"{use.device} " if use.device else ""), "magenta"),
            (one_line(use.tool), "bold"),
            f" {use.summary}",
            style="reverse" if chosen else "",
        )
        line.truncate(max(1, self.width - 2 - ending.cell_len), overflow="ellipsis")
        return self.lines(Text.assemble(line, ending), "▾ " if unfolded else "▸ ", style)[0]

    def _call_body(self, use: ToolUse, unfolded: bool) -> list[Strip]:
        if unfolded:
            return self.lines(Text("\n").join(_details(use)), "  │ ")
        if use.error:
            most = {"lines": _LIVE_LINES, "characters": (_LIVE_LINES - 1) * self.width}
            excerpt = long_text(use.error.message, "^O", **most)
        else:
            excerpt = _printed(use.output[-1000:])
        excerpt.stylize("dim")
        lines = self.lines(excerpt, "  │ ") if excerpt else []
        return lines if use.error else lines[-_LIVE_LINES:]


def _details(use: ToolUse) -> Iterator[Text]:
    for key, value in use.args.items():
        text = value if isinstance(value, str) else json.dumps(value, default=repr)
        yield Text.assemble((f"{one_line(key)}: ", "cyan"), plain(text.rstrip("\n"), "dim"))
    subtask = use.subtask and f"Its own conversation: meshd chat {use.subtask}"
    for note in filter(None, (use.decided, use.reason, subtask)):
        yield plain(note, "dim italic")
    live = "\n".join(use.output.split("\n")[-_UNFOLDED_LIVE_LINES:])
    if use.result is None and (use.output_start or live != use.output):
        yield plain("Earlier output is left out. `meshd logs` prints all.", "dim italic")
    # A result's first line repeats the call's.
    if output := live if use.result is None else use.interleaved or use.result.partition("\n")[2]:
        yield _printed(output) if use.prints else plain(output.rstrip("\n"))
