"""The dialogues for the open Mind's notes. Open ones take what is typed, as conversations do."""

from functools import partial
from itertools import count

import anyio
from rich.text import Text
from textual.app import ComposeResult

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.form import FormScreen, SuggestionChoice, go_to
from meshd_nodes.face.chat.panels import failure_row
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.sheet import Key, Sheet
from meshd_nodes.face.forms.fields import Field, Option
from meshd_nodes.face.forms.form import Accepted, Which
from meshd_nodes.face.notes import read_notes
from meshd_nodes.face.text import notes as text_of
from meshd_nodes.face.text.cuts import Window
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Create, Summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, prose
from meshd_protocol.workflows.notes import CatchUp
from meshd_protocol.workflows.specs import Latest


class NotesList(Modal[None]):
    """Begins new notes, or shows the chosen ones on a sheet."""

    DEFAULT_CSS = """
    NotesList { align: center middle; }
    NotesList Choices, NotesList Choices:focus {
        width: 76; max-width: 96%; max-height: 90%; border: round $primary;
    }
    """

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat, self._mind = chat, chat.place.mind
        self._options = Choices(lambda: self.run_worker(self._load()))
        self._window = Window()
        self._once = new_id()

    def compose(self) -> ComposeResult:
        name = self._chat.polls.name_of(self._mind)
        self._options.border_title = Text(one_line(f"Notes on {name}"))
        self._options.border_subtitle = "Enter choose · Esc close"
        yield self._options

    def on_mount(self) -> None:
        self._show([])
        self._options.action_first()
        self.run_worker(self._load())

    def _show(self, rows: list[Row]) -> None:
        new = Row("new", Text("+ New notes", "bold"), lambda: self.run_worker(self._begin()))
        self._options.show([new, *rows])

    async def _load(self) -> None:
        try:
            query = Latest(self._window.limit)
            found = (
                await self._chat.mesh().send(methods.NOTES_LIST, query, self._mind)
            ).conversations
        except MeshError as error:
            return self._show([failure_row("notes", error)])
        return self._show([*self._options.paged(self._window, found, self._row)])

    def _row(self, notes: Summary) -> Row:
        return Row(notes.id, Text(one_line(notes.title)), partial(self._review, notes))

    async def _begin(self) -> None:
        try:
            begun = await self._chat.mesh().send(
                methods.NOTES_START, Create(self._once), self._mind
            )
        except MeshError as error:
            return self._show([failure_row("notes", error)])
        return self._go(begun.id)

    def _review(self, notes: Summary) -> None:
        id, mind = notes.id, self._mind

        async def read(mesh: AsyncMesh) -> str:
            notebook = await read_notes(mesh, mind, id)
            why = notebook.problem.message if notebook.problem else ""
            parts = (text_of.backlog(notebook), why, text_of.markdown(notebook))
            return prose("\n\n".join(filter(None, parts)))

        async def write(_: AsyncMesh) -> str:
            self._go(id)
            return ""

        async def resume(mesh: AsyncMesh) -> str:
            await mesh.send(methods.NOTES_RESUME, CatchUp(new_id(), id), mind)
            return await write(mesh)

        async def export(mesh: AsyncMesh) -> str:
            notebook = await read_notes(mesh, mind, id)
            name, text = text_of.file_name(notebook), text_of.markdown(notebook)
            return f"Saved as {await anyio.to_thread.run_sync(_save, name, text)}"

        async def mission(mesh: AsyncMesh) -> str:
            given = {"text": text_of.goal(await read_notes(mesh, mind, id))}
            self.app.push_screen(FormScreen(self._chat, Which("mission", mind, id), given))
            return ""

        async def edit(mesh: AsyncMesh) -> str:
            def show_saved(saved: Accepted | None) -> None:
                if saved:
                    self._go(id)

            def open_form(note: str | None) -> None:
                if note:
                    form = FormScreen(self._chat, Which("note", mind, f"{id}/{note}"))
                    self.app.push_screen(form, show_saved)

            notes = reversed((await read_notes(mesh, mind, id)).notes.values())
            if not (options := [Option(note.id, note.text[:200]) for note in notes if note.text]):
                return "There is no note to edit."
            self.app.push_screen(SuggestionChoice(Field("", "Edit", options=options)), open_form)
            return ""

        keys = {
            "o": Key("open", write),
            "e": Key("edit", edit),
            "r": Key("resume", resume),
            "s": Key("save here", export),
            "m": Key("mission", mission),
        }
        self.app.push_screen(Sheet(self._chat, "Notes", read, keys))

    def _go(self, conversation: str) -> None:
        go_to(self.app, self._chat, self._mind, conversation)


def _save(name: str, text: str) -> str:
    """Write a new file, under a numbered name if that one is taken. Returns its name."""
    for number in count(1):
        path = name if number == 1 else f"{name.removesuffix('.md')}-{number}.md"
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write(f"{text}\n")
        except FileExistsError:
            continue
        except OSError as error:
            raise MeshError(Code.STORAGE, f"Cannot write {path}: {error.strerror}.") from None
        break
    return path
