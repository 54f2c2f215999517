"""The notes page: the list of a Mind's notes, the frame of one, and what a person can do there."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Final

import anyio
from attrs import Factory, frozen
from starlette.datastructures import QueryParams
from starlette.responses import Response

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.client.run import new_id
from meshd_nodes.face.forms.form import Which
from meshd_nodes.face.notes import read_notes
from meshd_nodes.face.text import notes as text_of
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.downloads import Attachment, admit
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.pages.notebook import NotebookFollower
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Create, Drop, Summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.notes import CatchUp, Dictate
from meshd_protocol.workflows.specs import Latest

_SEND_TIMEOUT: Final = 60.0
_MICROPHONE: Final = (
    "M12 3a3 3 0 0 1 3 3v5a3 3 0 0 1-6 0V6a3 3 0 0 1 3-3zM6 11a6 6 0 0 0 12 0M12 17v4"
)


@frozen
class WhichNotes:
    mind: str = "local"
    id: str = ""  # Empty for the list.
    form: str = ""
    key: str = ""

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch("([0-9a-f]{12})?", self.id), "id", "is not that of any notes")


def show(screen: Screen, request: WhichNotes) -> None:
    if request.form:
        return forms.show(screen, Which(request.form, request.mind, request.key))
    mind, subject = request.mind, f"notes/{request.mind}/{request.id}"
    if not request.id:
        sheet_of_mind(screen, "notes", mind, _starter(screen, mind), parts.live("notes", subject))
        return screen.poll("notes", partial(_listing, screen, Pager(screen, "notes"), mind), 3)
    back = h("a.button.up", "←", href=parts.route("notes", mind=mind), aria_label="All notes")
    notes = h("div.column", parts.slot("notes", subject))
    frame = (
        h("header", back, parts.slot("notes-head", subject)),
        parts.slot("notes-problem", subject, role="alert"),
        parts.slot("summary", subject, "aside"),
        h("div.scroller", notes, id="reading", data_follows=subject, tabindex=0),
        h("div.dock", parts.slot("backlog", subject), _composer(screen, request)),
    )
    screen.fill("page", h("div.notebook", frame, id="notebook"))
    screen.poll("no-server", partial(_no_server, screen, mind), 5)
    return screen.follow("notes", NotebookFollower(screen, mind, request.id).follow)


def _starter(screen: Screen, mind: str) -> Content:
    title = h("input", name="title", placeholder="Title (optional)", aria_label="Title")
    start = parts.doing("notes.start", mind=mind)
    return screen.operator and h(
        "form.filters.task", title, h("button.primary", "New notes"), **start
    )


async def _listing(screen: Screen, pager: Pager, mind: str) -> Content:
    def row(notes: Summary) -> Content:
        about = h("span.about", parts.moment(notes.updated))
        to = parts.route("notes", mind=mind, id=notes.id)
        return h("a.item", h("strong.what", notes.title), about, id=f"notes-{notes.id}", href=to)

    found = await screen.mesh.send(methods.NOTES_LIST, Latest(pager.limit), mind)
    about = "Type or dictate. Each note is stored at once, and a summary follows them."
    return pager.list(found.conversations, row) or parts.empty("No notes yet", about)


async def _no_server(screen: Screen, mind: str) -> Content:
    """notes.css shows it while the microphone is on."""
    problem = (await screen.mesh.send(methods.NOTES_DICTATION, Empty(), mind)).problem
    kept = "What you say is kept, but not transcribed."
    return parts.problem(problem and f"{kept} {problem.message}")


def _composer(screen: Screen, which: WhichNotes) -> Content:
    """The chat's message box, with its drafts and its outbox, and a microphone."""
    if not screen.operator:
        return h("p.note", "You are an observer. You can read, and change nothing.")
    icon = h("svg", h("path", d=_MICROPHONE), viewBox="0 0 24 24", aria_hidden="true")
    form = h(
        "form.composer",
        h("textarea", id="text", rows=1, placeholder="Type a note…", aria_label="Note"),
        h("button", "Add", id="send"),
        h("button.primary", icon, id="dictate", type="button", aria_label="Dictate"),
        id="composer",
        data_mind=which.mind,
        data_conversation=which.id,
    )
    kept = [parts.slot(id, "kept by the browser") for id in ("unsent", "dictation")]
    return parts.slot("no-server", which.mind), kept, form


@frozen
class StartForm:
    mind: str
    title: str = ""
    once: str = Factory(new_id)


async def start(_: WebSite, mesh: AsyncMesh, request: StartForm) -> ActionResult:
    create = Create(request.once, well_formed(request.title))
    begun = await mesh.send(methods.NOTES_START, create, request.mind)
    return ActionResult(go=parts.route("notes", mind=request.mind, id=begun.id))


@frozen
class Piece:
    mind: str
    conversation: str
    id: str
    data: bytes
    hold: bool = False


async def dictate(_: WebSite, mesh: AsyncMesh, request: Piece) -> ActionResult:
    """Store a piece of dictation. The browser keeps it, and sends it again, until this returns."""
    piece = Dictate(request.id, request.conversation, request.data, request.hold, short=True)
    try:
        with anyio.fail_after(_SEND_TIMEOUT):
            await mesh.send(methods.NOTES_DICTATE, piece, request.mind)
    except TimeoutError:
        raise MeshError(Code.LINK_LOST, f"The Mind on {request.mind} is out of reach.") from None
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return ActionResult(say="Those notes were deleted, and so is the rest of their dictation.")
    return ActionResult()


@frozen
class OrderForm:
    mind: str
    conversation: str
    note: str = ""
    once: str = Factory(new_id)


async def resume(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.NOTES_RESUME, CatchUp(request.once, request.conversation), request.mind)


async def discard(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.NOTES_DISCARD, Drop(request.conversation, request.note), request.mind)


async def mission(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> ActionResult:
    goal = text_of.goal(await read_notes(mesh, request.mind, request.conversation))
    return forms.opened("mission", request.mind, request.conversation, text=goal)


async def export(site: WebSite, cookie: str, query: QueryParams) -> Response:
    """Check a signed link, and give its notes as a Markdown file."""
    mind, id = query.get("mind", ""), query.get("id", "")
    admit(site, cookie, query, "/notes", mind, id)
    async with AsyncMesh(open_socket(site.home)) as mesh:
        notebook = await read_notes(mesh, mind, id)

    async def content() -> AsyncIterator[bytes]:
        yield f"{text_of.markdown(notebook)}\n".encode()

    return Attachment(text_of.file_name(notebook), content())


PAGE: Final = Page("Notes", _MICROPHONE, show, [start, dictate, resume, discard, mission])
