"""Showing a conversation's items: as lines of text, or live with Markdown on a terminal."""

import sys
from textwrap import dedent
from typing import TYPE_CHECKING, Final

from meshd.cli.terminal import output
from meshd_nodes.face.text.blocks import markdown, settled_length
from meshd_nodes.face.text.states import word
from meshd_nodes.face.text.tasks import changed_lines, inquiry_text, progress
from meshd_nodes.face.view import (
    Doubt,
    Ending,
    Item,
    ModelAnswer,
    ModelQuestion,
    Notice,
    Said,
    TaskChange,
    ToolUse,
    image_line,
)
from meshd_protocol.conversation.events import UNFINISHED
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.text import one_line, printable, prose, size_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_FRAMES_A_SECOND: Final = 30
_LIVE_LINES: Final = 5


def call_line(use: ToolUse) -> str:
    """One line with a call's device, tool and summary, and how it stands."""
    what = " ".join(filter(None, (use.device and f"{use.device}:", use.tool, use.summary)))
    code = f"exit {use.exit_code}" if use.exit_code else ""
    facts = ", ".join(filter(None, (word(use.shown_state), code, use.decided)))
    return one_line(f"{what}  [{facts}]")


def as_text(item: Item) -> str:
    """An item as `history` prints it. That is also Markdown, with a person's lines quoted."""
    match item:
        case Said():
            attached = f" (attached {size_text(item.attached)})" if item.attached else ""
            lines = prose(f"{item.sender_name}{attached}: {item.text}").splitlines()
            lines += map(image_line, item.images)
            return "\n".join(f"> {line}" for line in lines)
        case ModelAnswer():
            return prose(item.text) + ("" if item.state == "whole" else " […]")
        case ToolUse():
            lines = printable(item.error.message).splitlines() if item.error else []
            lines += map(image_line, item.images)
            return "\n      ".join([f"    {call_line(item)}", *lines])
        case TaskChange():
            lines = changed_lines(item.tasks, item.before)
            return "\n      ".join([f"    {progress(item.tasks)}", *lines])
        case ModelQuestion():
            return inquiry_text(item.inquiry)
        case Notice():
            return f"    {one_line(item.text)}"
        case Ending() if item.state is not TurnState.DONE:
            why = f" {one_line(item.error.message)}" if item.error else ""
            return f"    [{item.state}]{why}"
    return ""


def _is_news(item: ToolUse | Notice) -> bool:
    """Whether to print it to a pipe, which cannot redraw: a call only once it has a result."""
    return isinstance(item, Notice) or item.result is not None or item.stale


class PipeDisplay:
    """Shows a turn where nothing can be redrawn. Answers go to stdout, and the rest to stderr.

    An answer is printed only once it is whole, so no retry can double it.
    """

    def __init__(self) -> None:
        self._answer: ModelAnswer | None = None
        self._told: dict[str, str] = {}

    def show(self, item: Item) -> None:
        is_planned = isinstance(item, ToolUse) and item.state == "planned"
        if self._answer and (is_planned or isinstance(item, TaskChange | Doubt)):
            self.say(self._answer.text)  # It only led up to a call, or was sent back.
        elif self._answer:
            print(prose(self._answer.text).rstrip("\n"), flush=True)
        self._answer = (
            item if isinstance(item, ModelAnswer) and item.state in ("whole", "cut") else None
        )
        if isinstance(item, ModelQuestion):
            print(as_text(item), flush=True)
        if isinstance(item, TaskChange):
            self.say(dedent(as_text(item)))
        if isinstance(item, ToolUse | Notice):
            line = as_text(item).removeprefix("    ")
            if isinstance(item, ToolUse) and item.about and item.tool == "delegate":
                line = call_line(item)  # Its error is the turn's, which is told at the end.
            if _is_news(item) and self._told.get(item.id) != line:
                self._told[item.id] = line
                self.say(line)

    def say(self, text: str) -> None:
        output.tell(text)

    def pause(self, paused: bool) -> None:
        pass


class LiveDisplay:
    """Shows a turn on a terminal. What is final is printed, and the rest is redrawn below it."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.spinner import Spinner

        self._console = Console(highlight=False, markup=False, emoji=False)
        self._draft = self._printed = ""
        self._calls: dict[str, ToolUse] = {}
        self._held: list[RenderableType] | None = None  # While a person answers a prompt.
        self._spinner = Spinner("dots", style="dim")
        self._live = self._start_drawing()

    def show(self, item: Item) -> None:
        if isinstance(item, ModelAnswer):
            self._show_answer(item)
        elif isinstance(item, ToolUse) and item.result is None:
            self._calls = {**self._calls, item.id: item}  # Another thread draws them.
        elif isinstance(item, ToolUse):
            self._calls = {id: use for id, use in self._calls.items() if id != item.id}
            self._print(_call(item))
        elif isinstance(item, Notice):
            self.say(one_line(item.text))
        elif isinstance(item, TaskChange):
            self.say(dedent(as_text(item)))
        elif isinstance(item, ModelQuestion):
            self._print(as_text(item))

    def say(self, text: str) -> None:
        from rich.text import Text

        self._print(Text(printable(text), "dim"))

    def pause(self, paused: bool) -> None:
        """Stop drawing, as for a prompt, or go on and print what was held back meanwhile."""
        held, self._held = self._held or [], [] if paused else None
        for each in held:
            self._console.print(each)
        self._live.stop()
        if not paused:  # A restarted one would erase as many lines as it last drew.
            self._live = self._start_drawing()

    def _start_drawing(self) -> "Live":
        from rich.live import Live

        live = Live(
            console=self._console,
            get_renderable=self._unsettled,
            refresh_per_second=_FRAMES_A_SECOND,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        live.start()
        return live

    def _show_answer(self, answer: ModelAnswer) -> None:
        # A whole answer need not start with what was streamed: that may have been reasoning.
        goes_on = answer.state != "void" and answer.text.startswith(self._printed.rstrip())
        if self._printed and not goes_on:
            what = "answer was not finished, and" if answer.state == "void" else "was a draft, and"
            self.say(f"That {what} does not count.")
            self._printed = ""
        rest = "" if answer.state == "void" else answer.text[len(self._printed) :]
        settled = settled_length(rest) if answer.state == "streaming" else len(rest)
        self._draft = rest[settled:]
        if rest[:settled].strip():
            self._print(markdown(rest[:settled]))
            self._print("")
        self._printed = self._printed + rest[:settled] if answer.state == "streaming" else ""

    def _print(self, shown: "RenderableType") -> None:
        if self._held is None:
            self._live.refresh()  # Or what was just settled is drawn again below itself.
            self._console.print(shown)
        else:
            self._held.append(shown)

    def _unsettled(self) -> "RenderableType":
        from rich.console import Group
        from rich.segment import SegmentLines

        parts = [markdown(self._draft)] if self._draft else []
        shown = Group(*parts, *map(_call, self._calls.values()), self._spinner)
        lines = self._console.render_lines(shown, pad=False)[1 - self._console.height :]
        return SegmentLines(lines, new_lines=True)


def _call(use: ToolUse) -> "RenderableType":
    from rich.text import Text

    if use.state in UNFINISHED:
        mark, colour = "…", "yellow"
    else:
        mark, colour = ("✓", "green") if use.state == "succeeded" else ("✗", "red")
    text = Text.assemble((f"{mark} ", colour), call_line(use))
    detail = use.error.message if use.error else use.output[-1000:]
    for line in (*detail.splitlines()[-_LIVE_LINES:], *map(image_line, use.images)):
        text.append(f"\n    {printable(line)}", "dim")
    return text


def display() -> PipeDisplay | LiveDisplay:
    """The display that suits stdout."""
    return LiveDisplay() if sys.stdout.isatty() and not output.as_json else PipeDisplay()
