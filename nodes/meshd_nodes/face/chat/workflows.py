"""The dialogues for the open Mind's workflows. They ask the Mind only when they are opened."""

from functools import partial
from typing import Any

from rich.text import Text
from textual.app import App, ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.items import plain
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.reports import REPORTS
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.workflows import WorkflowRow, WorkflowSection, give_task, list_workflows
from meshd_protocol.conversation.requests import Send
from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line, well_formed


class WorkList(Modal[None]):
    """Lists missions, candidates, projects, teams and agents, and opens the chosen one."""

    DEFAULT_CSS = """
    WorkList { align: center middle; }
    WorkList OptionList, WorkList OptionList:focus {
        width: 110; max-width: 96%; height: 90%; max-height: 90%; border: round $primary;
    }
    WorkList OptionList > .option-list--option-disabled { color: $foreground; }
    """

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat, self._mind = chat, chat.place.mind
        self._options = Choices()
        self._rows: list[Row] = []

    def compose(self) -> ComposeResult:
        name = self._chat.polls.name_of(self._mind)
        self._options.border_title = Text(one_line(f"Work on {name}"))
        self._options.border_subtitle = "Enter choose · Esc close"
        yield self._options

    def on_screen_resume(self) -> None:
        self.run_worker(self._load(), exclusive=True)

    async def _load(self) -> None:
        try:
            sections = await list_workflows(self._chat.mesh(), self._mind)
        except MeshError as error:
            self._options.show([*self._rows, Row("failure", plain(error.message, "red"))])
            return
        self._rows = [row for section in sections for row in self._section(section)]
        first_time = not self._options.keys
        self._options.show(self._rows)
        if first_time:
            self._options.action_first()

    def _section(self, section: WorkflowSection) -> list[Row]:
        kind, heading, how, found = section
        hint = ("" if found else f"  none: {how}", "dim")
        return [Row(kind, Text.assemble((heading, "bold"), hint)), *map(self._row, found)]

    def _row(self, entry: WorkflowRow) -> Row:
        about = one_line(", ".join(filter(None, (entry.state, entry.about))))
        line = Text.assemble(f"  {one_line(entry.title)}  ", (about, "dim"))
        return Row(f"{entry.kind} {entry.key}", line, partial(self._open, entry))

    def _open(self, entry: WorkflowRow) -> None:
        chosen = _ChosenWorkflow(self.app, self._chat, self._mind, entry)
        if report := REPORTS.get(entry.kind):
            self.app.push_screen(
                report(self.app, self._chat, self._mind, entry.key, chosen.go).sheet
            )
        else:
            self.app.push_screen(TaskForm(chosen))


class _ChosenWorkflow:
    """What can be done with one row of the list: giving it a task, or opening it."""

    def __init__(self, app: App[Any], chat: Chat, mind: str, entry: WorkflowRow) -> None:
        self.chat, self.entry = chat, entry
        self._app, self._mind = app, mind
        self._ids: dict[tuple[str, str], str] = {}  # A task that is sent again starts once.

    async def start(self, text: str, folder: str = "") -> None:
        task = Send(self._ids.setdefault((text, folder), new_id()), text, attended=True)
        kind, key = self.entry.kind, self.entry.key
        saved = await give_task(self.chat.mesh(), self._mind, kind, key, task, folder)
        self.go(saved.conversation)

    def go(self, conversation: str) -> None:
        def close_all() -> None:
            while isinstance(self._app.screen, ModalScreen):
                self._app.pop_screen()

        self.chat.open(OpenConversation(self._mind, conversation))
        self._app.call_later(close_all)


class TaskForm(Modal[None]):
    """Asks for a task for a project, a team or an agent, and opens the new conversation."""

    DEFAULT_CSS = """
    TaskForm { align: center middle; }
    TaskForm > Vertical { width: 76; max-width: 96%; height: auto; border: round $primary; }
    TaskForm Static { padding: 0 1; }
    """

    def __init__(self, chosen: _ChosenWorkflow) -> None:
        super().__init__()
        self._chosen = chosen
        self._sent = False
        self._told = Static(plain(chosen.entry.about, "dim"))

    def compose(self) -> ComposeResult:
        entry = self._chosen.entry
        labels = ("Task", "Folder") if entry.kind == "agent" else ("Task",)
        frame = Vertical(*(Input(placeholder=label) for label in labels), self._told)
        frame.border_title = Text(one_line(f"The {entry.kind} {entry.title}"))
        frame.border_subtitle = "Enter start · Esc close"
        yield frame

    def on_input_submitted(self) -> None:
        if not self._sent:
            self._sent = True  # So that a second Enter starts no second conversation.
            self.run_worker(self._start())

    async def _start(self) -> None:
        try:
            await self._chosen.start(*(well_formed(field.value) for field in self.query(Input)))
        except MeshError as error:
            self._told.update(plain(error.message, "red"))
            self._sent = False
