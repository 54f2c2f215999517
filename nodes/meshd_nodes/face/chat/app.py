"""`meshd chat` as a Textual application."""

from collections.abc import Iterable
from typing import Any, Final

import anyio
from rich.terminal_theme import TerminalTheme
from textual.app import SystemCommand
from textual.screen import Screen

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.life_cycle import TitleForm, deletion_sheet
from meshd_nodes.face.chat.notes import NotesList
from meshd_nodes.face.chat.presses import GuardedApp
from meshd_nodes.face.chat.screen import ChatScreen
from meshd_nodes.face.chat.sheet import text_sheet
from meshd_nodes.face.chat.workflows import WorkList
from meshd_nodes.face.text.tasks import progress, task_lines

# Black, red, green, yellow, blue, magenta, cyan and white, for dark themes.
_COLOURS: Final = [
    *((40, 44, 52), (240, 113, 120), (140, 200, 130), (229, 192, 123)),
    *((110, 170, 245), (198, 146, 233), (100, 200, 210), (220, 223, 228)),
]


class ChatApp(GuardedApp):
    """Runs a `Chat`'s tasks for as long as it is open, and shows its `ChatScreen`."""

    TITLE = "meshd"
    CSS_PATH = "chat.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (40, "-tall")]  # noqa: RUF012

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self.chat = chat
        self.main = ChatScreen(chat)
        self.ansi_theme_dark = TerminalTheme((18, 18, 18), _COLOURS[-1], _COLOURS)

    async def on_mount(self) -> None:
        started = anyio.Event()
        self.run_worker(self._run_chat(started))
        await started.wait()
        await self.push_screen(self.main)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        chat, main = self.chat, self.main
        yield SystemCommand("New conversation", "On the same Mind", main.action_new)
        yield SystemCommand("Search", "Find a conversation by its words", main.action_search)
        yield SystemCommand("Mode", "Choose who answers approvals", main.action_mode)
        yield SystemCommand("Model", "Choose who answers from here on", main.action_model)
        yield SystemCommand("Attach", "Add an image, a text or a PDF", main.action_attach)
        yield SystemCommand("Retry", "Take up a turn that ended early", main.action_retry)
        yield SystemCommand("Queue", "Read all that waits, in full", main.action_queue)
        yield SystemCommand("Tasks", "Read the model's whole task list", self._tasks_sheet)
        yield SystemCommand("Diff and undo", "What a turn changed in files", main.action_changes)
        yield SystemCommand("Compact", "Have the model go on from a summary", chat.compact)
        yield SystemCommand("Resume", "Run the input that a stop has held", chat.resume)
        about = "Missions, candidates, projects, teams and agents"
        yield SystemCommand("Long work", about, lambda: self.push_screen(WorkList(chat)))
        about = "Take notes with a running summary, or review some"
        yield SystemCommand("Notes", about, lambda: self.push_screen(NotesList(chat)))
        if chat.place.conversation:
            yield SystemCommand("Rename", "Give this conversation another title", self._rename)
            yield SystemCommand("Delete", "Erase this conversation", self._delete)
        usual = super().get_system_commands(screen)
        yield from (each for each in usual if each.title in ("Keys", "Theme", "Quit"))

    def _tasks_sheet(self) -> None:
        tasks = self.chat.view.head.tasks
        self.push_screen(text_sheet(self.chat, progress(tasks), "\n".join(task_lines(tasks))))

    def _rename(self) -> None:
        self.push_screen(TitleForm(self.chat.view.head.title), self.chat.rename)

    def _delete(self) -> None:
        self.push_screen(deletion_sheet(self.chat))

    async def _run_chat(self, started: anyio.Event) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                self.chat.start(tasks)
                started.set()
                await anyio.sleep_forever()
        finally:
            self.chat.close()
