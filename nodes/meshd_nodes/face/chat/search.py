"""The dialogue that searches the conversations of every Mind, and opens one at its match."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Final

import anyio
from rich.text import Text
from textual import events, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.panels import failure_row
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.chat.text_boxes import LineBox
from meshd_nodes.face.text.cuts import Window
from meshd_nodes.face.text.search import split_at
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Match, Search
from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line, well_formed

_TYPING: Final = 0.15  # Seconds without a key, after which it searches.


class SearchScreen(Modal[None]):
    """Searches as the person types. Up and Down choose a conversation, and Enter opens it."""

    DEFAULT_CSS = """
    SearchScreen { align: center middle; }
    SearchScreen > Vertical { width: 110; max-width: 96%; height: 90%; border: round $primary; }
    SearchScreen OptionList { height: 1fr; max-height: 100%; border: none; background: $surface; }
    SearchScreen OptionList > .option-list--option-highlighted { background: $primary 30%; }
    """

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat, self._words = chat, ""
        self._results = Choices(self._search)
        self._results.can_focus = False  # The keys stay with the field.
        self._windows = defaultdict[str, Window](lambda: Window(20))
        self._found: dict[str, list[Match] | MeshError] = {}

    def compose(self) -> ComposeResult:
        frame = Vertical(LineBox(placeholder="Words that were said"), self._results)
        frame.border_title, frame.border_subtitle = "Search", "↑↓ choose · Enter open · Esc close"
        yield frame

    def on_input_changed(self, event: Input.Changed) -> None:
        self._words = well_formed(event.value.strip())
        self._windows.clear()
        self._found.clear()
        self._results.highlighted = None  # Enter must not open a match of other words.
        self._search()

    def on_input_submitted(self) -> None:
        self._results.action_select()

    def on_key(self, event: events.Key) -> None:
        if event.key == "up":
            self._results.action_cursor_up()
        elif event.key == "down":
            self._results.action_cursor_down()

    @work(exclusive=True)
    async def _search(self) -> None:
        await anyio.sleep(_TYPING)
        if not self._words:
            return self._results.show([])
        async with anyio.create_task_group() as asking:
            for mind, listed in self._chat.polls.conversations.items():
                if listed.value is not None or mind == self._chat.place.mind:
                    asking.start_soon(self._ask, mind)

    async def _ask(self, mind: str) -> None:
        search = Search(self._words, limit=self._windows[mind].limit)
        try:
            found = await self._chat.mesh().send(methods.MIND_SEARCH, search, mind)
            self._found[mind] = found.matches
        except MeshError as error:
            self._found[mind] = error
        self._results.show(self._rows())
        if self._results.highlighted is None:
            self._results.action_first()

    def _rows(self) -> Iterator[Row]:
        for mind, found in self._found.items():
            yield Row(mind, Text(f"On {one_line(self._chat.polls.name_of(mind))}", "magenta"))
            if isinstance(found, MeshError):
                yield failure_row(mind, found)
            elif found:
                yield from self._results.paged(self._windows[mind], found, partial(self._row, mind))
            else:
                yield Row(f"{mind} none", Text("  Nothing matches."))

    def _row(self, mind: str, match: Match) -> Row:
        pieces = split_at(one_line(" ".join(match.excerpt.split())), self._words)
        excerpt = ((piece, "bold yellow" if n % 2 else "dim") for n, piece in enumerate(pieces))
        line = Text.assemble((one_line(match.title or match.conversation), "bold"), "\n", *excerpt)
        place = OpenConversation(mind, match.conversation)
        return Row(f"{place} {match.seq}", line, partial(self._open, place, match.seq))

    def _open(self, place: OpenConversation, at: int) -> None:
        self._chat.open(place, at)
        self.dismiss()
