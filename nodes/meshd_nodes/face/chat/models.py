"""Choosing a conversation's model."""

from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.presses import Modal
from meshd_protocol.conversation.requests import NamedModel
from meshd_protocol.text import one_line


class ModelChoice(Modal[str]):
    """A dialogue that returns the name of one of `models`, whose first is the default."""

    def __init__(self, models: list[NamedModel], current: str) -> None:
        super().__init__()
        self._models = models
        self._current = current

    def compose(self) -> ComposeResult:
        choices = Choices()
        choices.border_title = "Model, from the next message on"
        choices.show(map(self._row, self._models))
        names = choices.keys
        choices.highlighted = names.index(self._current) if self._current in names else 0
        yield choices

    def _row(self, model: NamedModel) -> Row:
        about = f"  {model.window:,} tokens{', the default' if model is self._models[0] else ''}"
        line = Text.assemble((one_line(model.name), "bold"), about)
        return Row(model.name, line, partial(self._choose, model.name))

    def _choose(self, name: str) -> None:
        self.dismiss(name)
