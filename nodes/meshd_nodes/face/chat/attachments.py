"""The dialogue that attaches files to the draft, and removes them."""

import glob
import os
import shlex
from contextlib import suppress
from functools import partial
from typing import ClassVar

import anyio.to_thread
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.suggester import Suggester
from textual.widgets import Input, Static

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.items import plain
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.storage import Attached
from meshd_nodes.face.chat.text_boxes import LineBox
from meshd_protocol.errors import MeshError


def paths_in(typed: str) -> list[str]:
    """A path as it stands, or several with quotes or backslashes, as a terminal pastes them."""
    with suppress(ValueError):
        paths = shlex.split(typed)
        if not _exists(typed) and all(map(_exists, paths)):
            return paths
    return [typed]


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def completed(typed: str) -> str:
    """A path, continued for as long as all that start with it agree."""
    start = os.path.expanduser(typed)
    found = [each + os.sep * os.path.isdir(each) for each in glob.glob(f"{glob.escape(start)}*")]
    rest = os.path.commonprefix(found)[len(start) :]  # noqa: RUF071
    return typed + rest if rest.isprintable() else typed


class _Paths(Suggester):
    async def get_suggestion(self, value: str) -> str:
        return await anyio.to_thread.run_sync(completed, value, abandon_on_cancel=True)


class AttachForm(Modal[None]):
    """Takes a path, and stays open with the cause if that file cannot be attached."""

    DEFAULT_CSS = """
    AttachForm { align: center middle; }
    AttachForm > Vertical { width: 90; max-width: 96%; height: auto; border: round $primary; }
    AttachForm Static { padding: 0 1; }
    AttachForm Choices, AttachForm Choices:focus { max-height: 10; border: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("tab", "complete"), ("down", "list")]

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat = chat
        self._path = LineBox(
            placeholder="The path of an image, a text or a PDF",
            suggester=_Paths(use_cache=False, case_sensitive=True),
            select_on_focus=False,
        )
        self._told, self._listed = Static(), Choices()
        self._reading = False

    def compose(self) -> ComposeResult:
        frame = Vertical(self._path, self._told, self._listed)
        frame.border_title = "Attach a file of this device"
        frame.border_subtitle = "Enter attach · Tab complete · Esc close"
        yield frame

    def on_mount(self) -> None:
        self._show()

    def action_complete(self) -> None:
        self._path.focus()
        self._path.action_cursor_right()

    def action_list(self) -> None:
        if self._listed.display:
            self._listed.focus()
            self._listed.highlighted = 0

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip() and not self._reading:
            self._reading = True
            self._told.update(Text("Reading…", "dim"))
            self.run_worker(self._add(event.value.strip()))

    async def _add(self, typed: str) -> None:
        try:
            await self._chat.draft.attach(paths_in(typed))
            self.dismiss()
        except MeshError as error:
            self._told.update(Text.assemble(plain(error.message, "red")))
        finally:
            self._reading = False

    def _show(self) -> None:
        files = self._chat.draft.extras.files
        self._listed.show(Row(it.id, plain(it.label), partial(self._remove, it)) for it in files)
        self._listed.display = bool(files)
        self._told.update(Text("To remove one: ↓, then Enter." if files else "", "dim"))
        self._path.focus()

    def _remove(self, file: Attached) -> None:
        self._chat.draft.detach(file)
        self._show()
