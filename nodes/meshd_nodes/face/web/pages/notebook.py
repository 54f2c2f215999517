"""Following the open notes: events go into a `Notebook`, and what changed is drawn again."""

from functools import partial

from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.face.text import notes as text_of
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.downloads import signed
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.prose import markdown, plain
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.conversation.events import Current, Reachable
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.notes import Note, Notebook, Recent


class NotebookFollower:
    """Keeps the slots of the notes page current. After the first frame it sends only changes."""

    def __init__(self, screen: Screen, mind: str, id: str) -> None:
        self._screen = screen
        self._mind, self._id = mind, id
        self._to = {"mind": mind, "conversation": id}
        self._shown = Pager(screen, "notes", first=200, most=100_000).shown
        self._notebook = Notebook()
        self._left_out: set[str] = set()

    async def follow(self) -> None:
        try:
            await self._follow()
        except MeshError as error:
            if error.code == Code.NOT_FOUND:  # No other conversation may get what is typed here.
                gone = parts.empty("No such notes", error.message)
                back = h("a.back", "← All notes", href=parts.route("notes", mind=self._mind))
                return self._screen.fill("page", parts.sheet("Notes", back, gone))
            raise

    async def _follow(self) -> None:
        screen, is_current = self._screen, False
        recent = Recent(self._id, self._shown)
        after = (await screen.mesh.send(methods.NOTES_RECENT, recent, self._mind)).after
        self._notebook = Notebook(after)
        wanted = Subscribe(self._id, after=after, last=0 if after else None)
        with AsyncEvents(screen.mesh, wanted, self._mind) as events:
            async for event in events:
                note = self._notebook.add(event)
                if isinstance(event, Reachable) and event.stale:
                    away = f"{self._mind} is out of reach. New notes wait in this browser."
                    screen.fill("notes-problem", parts.problem(away))
                    is_current = False
                elif isinstance(event, Current):
                    screen.mended("notes")
                    screen.fill("notes", self._notes())
                    is_current = True
                elif is_current and note and note.id not in self._left_out:
                    screen.put("notes", _entry_id(note), partial(self._entry, note))
                if is_current:
                    screen.fill("notes-head", self._head)
                    screen.fill("summary", self._summary)
                    screen.fill("backlog", self._backlog)

    def _notes(self) -> Content:
        notes = [*self._notebook.notes.values()]
        self._left_out = {note.id for note in notes[: -self._shown]}
        wider = {"mind": self._mind, "id": self._id, "notes-shown": 3 * self._shown}
        more = parts.route("notes", **wider)
        earlier = h("a.button.earlier", "Show earlier", href=more, id="earlier")
        hint = parts.empty("Type a note, or press the microphone", "Each is stored at once.")
        top = earlier if self._left_out or self._notebook.after else hint
        return top, [*map(self._entry, notes[-self._shown :])]

    def _entry(self, note: Note) -> Content:
        words, sure = text_of.words(note), "Delete this recording? Its words are then lost."
        discard = bool(note.error and self._screen.operator) and parts.asking_button(
            "Discard", sure, "notes.discard", "quiet", **self._to, note=note.id
        )
        text = h("p.note" if note.waits else "p", plain(words), discard)
        to = forms.route("note", self._mind, f"{self._id}/{note.id}")
        edit = bool(note.text and self._screen.operator) and h("a.edit", "Edit", href=to)
        row = parts.moment(note.at), text, edit
        return h("article.jotted", row, id=_entry_id(note), hidden=not words)

    def _head(self) -> Content:
        title, operator = self._notebook.head.title, self._screen.operator
        edit = parts.route("storage", mind=self._mind, id=self._id)
        file = signed(self._screen, "/notes", {"mind": self._mind, "id": self._id})
        return (
            h("h1", h("a", title, href=edit, title="Rename or delete") if operator else title),
            h("a.button", "Export", href=file, download=True),
            operator and parts.button("Mission", "notes.mission", **self._to),
        )

    def _summary(self) -> Content:
        text = h("div.prose", markdown(self._notebook.summary), tabindex=0)
        shown = h("details", h("summary", "Summary"), text, id="summary-text", open=True)
        return bool(self._notebook.summary) and shown

    def _backlog(self) -> Content:
        notebook = self._notebook
        if notebook.head.in_turn:
            stop = parts.doing("chat.stop", **self._to)
            control = h("button.danger", "Stop", id="stop", type="button", **stop)
        else:
            label = "Try again" if notebook.problem else "Resume"
            control = parts.button(label, "notes.resume", **self._to)
        left = text_of.backlog(notebook)
        row = h(
            "div.backlog", h("span.note", left), bool(left) and self._screen.operator and control
        )
        return parts.problem(notebook.problem), row


def _entry_id(note: Note) -> str:
    return f"note-{note.id.encode().hex()}"
