"""What conversations and MCP clients have changed in files, and taking that back."""

import re
import time
from functools import partial
from typing import Final

from attrs import asdict, evolve, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face import changes
from meshd_nodes.face.changes import ALL, Review
from meshd_nodes.face.text import changes as text
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages.approvals import diff_block
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.changes import ChangedFile
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import require

_OPEN_FILES: Final = 20
_MOST_LISTED: Final = 5000


@frozen
class WhichChanges:
    mind: str = "local"
    id: str = ""  # Empty for the list.
    turn: str = "0"  # As `changes.review` takes it.
    after: str = ""  # A new value has the page ask again.

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch("-1|[0-9]{1,9}", self.turn), "turn", "is not a turn's number")


def show(screen: Screen, request: WhichChanges) -> None:
    """Each look is a call in the Hands' audit trails, so this page does not poll.

    It asks once, and again when a device has come back.
    """

    async def draw() -> None:
        while True:
            try:
                screen.fill("changes", await (_one if request.id else _list)(screen, request))
            except MeshError as error:
                if error.code == Code.NO_DAEMON:
                    raise
                again = parts.route("changes", **asdict(evolve(request, after=new_id())))
                screen.fill(
                    "changes", (parts.problem(error.message), h("a", "Try again", href=again))
                )
            await screen.next_return()

    back = h("a.back", "← All changes", href=parts.route("changes", mind=request.mind))
    live = parts.live("changes", f"{request.mind}/{request.id}/{request.turn}")
    screen.fill("page", parts.sheet("Changes", request.id and back, live))
    screen.follow("changes", draw)


def _say(screen: Screen, awaited: str) -> None:
    screen.fill("changes", h("p.note", awaited))


async def _list(screen: Screen, request: WhichChanges) -> Content:
    works, unable = await changes.list_works(screen.mesh, request.mind, tell=partial(_say, screen))

    def row(each: changes.WorkRow) -> Content:
        return h(
            "a.item",
            h("strong.what", one_line(each.title or each.id)),
            h("span.note", f"{each.files:,} changed"),
            h("span.about", parts.dotted(parts.moment(time.time() - each.age), *each.devices)),
            id=f"work-{each.id}",
            href=parts.route("changes", mind=request.mind, id=each.id),
        )

    rows = Pager(screen, "works", most=_MOST_LISTED).list(works, row, total=len(works))
    nothing = parts.empty("No changes", "What a model or an MCP client changes is listed here.")
    return rows or nothing, [h("p.note", t) for t in text.caveats(unable)]


async def _one(screen: Screen, request: WhichChanges) -> Content:
    number, tell = int(request.turn), partial(_say, screen)
    shown = await changes.review(screen.mesh, request.mind, request.id, number, tell=tell)
    to = {"mind": request.mind, "id": shown.work}
    steps = (("Previous turn", shown.number - 1), ("Next turn", shown.number + 1))
    turns = [(label, n) for label, n in steps if shown.turn and 1 <= n <= shown.turns]
    if shown.turns > 1:
        turns.append(("All turns", ALL) if shown.turn else ("Last turn", shown.turns))
    links = [h("a", label, href=parts.route("changes", **to, turn=n)) for label, n in turns]
    if not shown.work.startswith(changes.MCP):
        links.append(h("a", "Open its conversation", href=parts.route("chat", **to)))
    which = {**to, "turn": shown.number, "seen": _seen(shown)}
    buttons = [
        parts.asking_button(
            label, text.question(shown, redo=redo), "changes.undo", **which, redo=redo
        )
        for label, redo in (("Undo", False), ("Redo", True))
        if screen.operator and shown.due(redo=redo) and not shown.running
    ]
    head = h("header", h("h2", text.title(shown)))
    card = h("div.card", head, h("p", parts.dotted(*links)), h("div.buttons", buttons))
    return card, files_of(screen, shown)


def files_of(screen: Screen, shown: Review) -> Content:
    """An observer gets the names only: the lines may hold what no conversation shows."""
    is_open, elsewhere = len(shown.files) <= _OPEN_FILES, f"`meshd diff {shown.work}` lists all."
    rows = Pager(screen, "changed-files", 200, _MOST_LISTED).list(
        shown.files,
        lambda each: _file(*each, screen.operator, is_open),
        total=len(shown.files),
        beyond=elsewhere,
    )
    return (
        h("p.note", text.size(shown)),
        [h("p.note", t) for t in text.caveats(shown.devices)],
        rows,
    )


def _file(device: str, file: ChangedFile, with_lines: bool, is_open: bool) -> Content:
    remark = text.remark(file)
    line = (
        h("code.what", one_line(f"{device}:{file.path}")),
        parts.badge(file.kind, text.counts(file)),
        remark and h("span.about", remark),
    )
    if not (with_lines and file.diff):
        return h("div.item", line)
    lines = parts.long_text(file.diff, diff_block, lines=60, characters=6000)
    return h("details", h("summary.item", line), h("div", lines), open=is_open)


def _seen(shown: Review) -> str:
    """Differs once an undo would do more than the page has shown."""
    return " ".join(f"{each.changes.revision}.{bool(each.error):d}" for each in shown.devices)


@frozen
class UndoForm:
    mind: str
    id: str
    turn: int
    redo: bool
    seen: str


async def undo(_: WebSite, mesh: AsyncMesh, request: UndoForm) -> ActionResult:
    shown = await changes.review(mesh, request.mind, request.id, max(request.turn, ALL))
    which = {"mind": request.mind, "id": shown.work, "turn": shown.number}
    again = parts.route("changes", **which, after=new_id())
    if _seen(shown) != request.seen:
        return ActionResult("There is more than the page showed, so nothing was done.", again)
    results = await changes.undo(mesh, shown, redo=request.redo, partial=True)
    return ActionResult(" ".join(text.outcome(each, redo=request.redo) for each in results), again)


PAGE: Final = Page("Changes", "M9 14L4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3", show, [undo])
