"""Choosing who answers a conversation's approvals."""

from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.text.modes import MEANINGS
from meshd_protocol.conversation.requests import MODES, Mode


class ModeChoice(Modal[Mode]):
    """A dialogue that returns the chosen mode."""

    def __init__(self, current: Mode | None) -> None:
        super().__init__()
        self._current = current or "normal"

    def compose(self) -> ComposeResult:
        choices = Choices()
        choices.border_title = "Mode, from the next message on"
        choices.show(map(self._row, MODES))
        choices.highlighted = MODES.index(self._current)
        yield choices

    def _row(self, mode: Mode) -> Row:
        line = Text.assemble((f"{mode:8}", "bold"), MEANINGS[mode])
        return Row(mode, line, partial(self._choose, mode))

    def _choose(self, mode: Mode) -> None:
        self.dismiss(mode)
