"""The list of the open Mind's long work, from which each kind is started, shown and changed."""

from functools import partial
from typing import Final

from rich.text import Text
from textual.app import ComposeResult

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.form import FormScreen, go_to
from meshd_nodes.face.chat.items import plain
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.reports import REPORTS
from meshd_nodes.face.chat.schedules import ScheduleReport
from meshd_nodes.face.chat.sheet import Key, Sheet
from meshd_nodes.face.forms.form import Accepted, Which
from meshd_nodes.face.text import states
from meshd_nodes.face.text.cuts import Window
from meshd_nodes.face.workflows import KINDS, WorkflowRow, WorkflowSection, list_workflows, remove
from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line, printable

_EVERY: Final = 3.0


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
        self._options = Choices(self._reload)
        self._rows: list[Row] = []
        self._windows = {kind: Window() for kind in KINDS}
        self._loading = False

    def compose(self) -> ComposeResult:
        name = self._chat.polls.name_of(self._mind)
        self._options.border_title = Text(one_line(f"Work on {name}"))
        self._options.border_subtitle = "Enter choose · Esc close"
        yield self._options

    def on_mount(self) -> None:
        self.set_interval(_EVERY, self._refresh_rows)

    def on_screen_resume(self) -> None:
        self._reload()

    def _refresh_rows(self) -> None:
        if self.is_active and not self._loading:
            self._reload()

    def _reload(self) -> None:
        self.run_worker(self._load(), exclusive=True)

    async def _load(self) -> None:
        self._loading, failure = True, []
        limits = {kind: window.limit for kind, window in self._windows.items()}
        try:
            sections = await list_workflows(self._chat.mesh(), self._mind, limits)
            self._rows = [row for section in sections for row in self._section(section)]
            schedules = _heading("Schedules", "They are listed in the side panel.")
            self._rows += [schedules, self._new("New schedule", "schedule")]
        except MeshError as error:
            failure = [Row("failure", plain(error.message, "red"))]
        self._loading = False
        self._options.show([*failure, *self._rows])
        if self._options.highlighted is None:
            self._options.action_first()

    def _section(self, section: WorkflowSection) -> list[Row]:
        found, window = section.rows, self._windows[section.kind]
        rows = [_heading(section.heading, "" if found else section.about)]
        if section.new:
            rows.append(self._new(section.new, section.kind))
        return [*rows, *self._options.paged(window, found, self._row, len(found) + section.more)]

    def _new(self, label: str, form: str) -> Row:
        return Row(f"new {form}", Text(f"  + {label}", "cyan"), partial(self._open_form, form))

    def _row(self, entry: WorkflowRow) -> Row:
        state = (entry.state and f"{entry.state}, ", states.colour(entry.state))
        line = Text.assemble(f"  {one_line(entry.title)}  ", state, (one_line(entry.about), "dim"))
        return Row(f"{entry.kind} {entry.key}", line, partial(self._open, entry))

    def _open(self, entry: WorkflowRow) -> None:
        if report := REPORTS.get(entry.kind):
            go = partial(go_to, self.app, self._chat, self._mind)
            self.app.push_screen(report(self.app, self._chat, self._mind, entry.key, go).sheet)
        elif entry.removal:
            self.app.push_screen(self._definition(entry))
        else:
            self._open_form(entry.offers[0].form, entry.key)

    def _open_form(self, form: str, key: str = "") -> None:
        self.app.push_screen(FormScreen(self._chat, Which(form, self._mind, key)), self._saved)

    def _saved(self, outcome: Accepted | None) -> None:
        """This list has no row for a schedule, so a new one is opened."""
        if outcome and outcome.opens == "schedule":
            self.app.push_screen(ScheduleReport(self._chat, self._mind, outcome.key).sheet)

    def _definition(self, entry: WorkflowRow) -> Sheet:
        """A project or a team. Each key leaves the sheet, which would no longer be true."""

        async def read(_: AsyncMesh) -> str:
            facts = (f"{name}: {value}" for name, value in entry.facts if value)
            return printable("\n\n".join([entry.about, *facts]))

        async def open_form(form: str, _: AsyncMesh) -> str:
            self.app.switch_screen(FormScreen(self._chat, Which(form, self._mind, entry.key)))
            return ""

        async def forget(mesh: AsyncMesh) -> str:
            self.notify(one_line(await remove(mesh, self._mind, entry.kind, entry.key)))
            sheet.dismiss()
            return ""

        keys = {o.key: Key(o.label.lower(), partial(open_form, o.form)) for o in entry.offers}
        keys["x"] = Key("remove", forget, lambda: one_line(entry.removal))
        sheet = Sheet(self._chat, f"The {entry.kind} {entry.title}", read, keys)
        return sheet


def _heading(heading: str, about: str) -> Row:
    return Row(heading, Text.assemble((heading, "bold"), (f"  {about}", "dim")))
