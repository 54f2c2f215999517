"""A panel that lists things of the open Mind, and the sheet that shows one of them."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Final, Generic, NamedTuple, TypeVar

import anyio
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.timer import Timer
from textual.widgets import Static

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.panels import Panel, failure_row
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, printable, prose

T = TypeVar("T")
Work = Callable[[AsyncMesh], Awaitable[str]]
_PASSING: Final = (Code.NO_DAEMON, Code.UNREACHABLE, Code.LINK_LOST)
_RETRY: Final = 1.0


class Listing(Panel, Generic[T]):
    """A panel that polls `fetch` for the open conversation, and is hidden while it is empty."""

    def __init__(self, chat: Chat) -> None:
        super().__init__(chat)
        self.display = False
        self.polled = chat.polls.watch(self._poll)

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[T]:
        raise NotImplementedError

    @property
    def listed(self) -> list[T]:
        """The last list that was fetched, if it is the open conversation's."""
        place, found = self.polled.value or (None, [])
        return found if place == self.chat.place else []

    def failure_rows(self) -> Iterator[Row]:
        """Why the list is not current, unless the panel of conversations says so already."""
        mind = self.chat.polls.conversations.get(self.chat.place.mind)
        if self.polled.failure and (self.listed or (mind and not mind.failure)):
            yield failure_row(self.heading, self.polled.failure)

    def redraw(self) -> None:
        if self.polled.value and self.polled.value[0] != self.chat.place:
            self.polled.hurry()
        super().redraw()
        self.display = bool(self.option_count)

    async def _poll(self, mesh: AsyncMesh) -> tuple[OpenConversation, list[T]]:
        place = self.chat.place
        mind = self.chat.polls.conversations.get(place.mind)
        if mind and mind.failure:  # The conversations say why. Asking would dial it.
            return place, self.listed
        return place, await self.fetch(mesh, place)


class Key(NamedTuple):
    """What a key does on a `Sheet`."""

    label: str
    work: Work  # It returns what to tell the person.
    question: Callable[[], str] = lambda: ""  # To ask first, if the work cannot be undone.
    repeats: bool = False  # Two quick presses are meant as two.


class Sheet(Modal[None]):
    """A dialogue that shows the text from `read`, and reads it again after the work of each key."""

    DEFAULT_CSS = """
    Sheet { align: center middle; }
    Sheet > Vertical { width: 110; max-width: 96%; height: 90%; border: round $primary; }
    Sheet VerticalScroll, Sheet #awaited, Sheet #told { padding: 0 1; }
    Sheet #told { background: $surface; }
    """

    def __init__(self, chat: Chat, title: str, read: Work, keys: dict[str, Key]) -> None:
        super().__init__()
        self._chat, self._heading, self._read, self._keys = chat, title, read, keys
        self._body, self._told = Static(), Static(id="told")
        self._awaited = Static(id="awaited")
        self._turn = anyio.Lock()
        self._asked: Key | None = None
        self._retry: Timer | None = None
        self.single_keys = ["y", *(name for name, key in keys.items() if not key.repeats)]

    def compose(self) -> ComposeResult:
        frame = Vertical(self._awaited, VerticalScroll(self._body), self._told)
        frame.border_title = Text(one_line(self._heading))
        labels = (f"{key} {each.label}" for key, each in self._keys.items())
        frame.border_subtitle = " · ".join([*labels, "Esc close"])
        yield frame

    def on_mount(self) -> None:
        self._told.display = False
        self.awaits("Loading…")
        self.run_worker(self._do(None))

    def awaits(self, text: str) -> None:
        """Say what the reading, or a key's work, waits for. It is shown until that has ended."""
        self._awaited.update(Text(text, "dim"))
        self._awaited.display = True

    def on_key(self, event: events.Key) -> None:
        asked, self._asked = self._asked, None
        if asked and event.key == "y":
            self.run_worker(self._do(asked, agreed=True))
        elif key := self._keys.get(event.key):
            self.run_worker(self._do(key))
        elif asked:
            self._tell(Text("Nothing was done."))

    async def _do(self, key: Key | None, *, agreed: bool = False) -> None:
        """Do a key's work, if there is one, and read again.

        Keys take turns, so that each acts on what the one before it has shown.
        """
        async with self._turn:
            self._asked = None
            if key and not agreed and (question := key.question()):
                self._asked = key
                return self._tell(Text(f"{question} Press y to go on.", "bold yellow"))
            try:
                if key:
                    self._tell(Text(f"{key.label.capitalize()}…", "dim"))
                    self._tell(Text(one_line(await key.work(self._chat.mesh()))))
                    self._chat.polls.hurry()
            except MeshError as error:
                self._tell(Text(printable(error.message), "red"))
                if error.code not in _PASSING:
                    self._awaited.display = False
                    return None
            await self._show()

    async def _show(self) -> None:
        """Read the text. While its device is out of reach, say so and keep trying."""
        try:
            self._body.update(Text(await self._read(self._chat.mesh())))
            if self._retry:
                self._retry.stop()
                self._retry, self._told.display = None, False
        except MeshError as error:
            self._tell(Text(printable(error.message), "red"))
            if error.code in _PASSING and not self._retry:
                self._retry = self.set_interval(_RETRY, self._read_again)
        self._awaited.display = False

    def _read_again(self) -> None:
        if not (self._turn.locked() or self._asked):
            self.run_worker(self._do(None))

    def _tell(self, text: Text) -> None:
        self._told.update(text)
        self._told.display = True


def text_sheet(chat: Chat, title: str, text: str) -> Sheet:
    """A sheet with all of a text that is shown cut."""

    async def read(_: AsyncMesh) -> str:
        return prose(text)

    return Sheet(chat, title, read, {})
