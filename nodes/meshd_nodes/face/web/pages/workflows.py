"""Long work on one Mind: its missions, candidates, projects, teams and agents."""

from functools import partial
from typing import Final, Literal

from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages import workflow_reports
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_nodes.face.workflows import WorkflowRow, give_task, list_workflows
from meshd_protocol.conversation.requests import Saved, Send
from meshd_protocol.text import well_formed


@frozen
class WhichWorkflow:
    mind: str = "local"


def show(screen: Screen, request: WhichWorkflow) -> None:
    if not workflow_reports.show(screen, mind := request.mind):
        sheet_of_mind(screen, "work", mind, parts.live("work", f"{mind}/"))
        screen.poll("work", partial(_overview, screen, mind), every=3)


async def _overview(screen: Screen, mind: str) -> Content:
    sections = []
    for kind, heading, how, found in await list_workflows(screen.mesh, mind):
        rows = h("div.list", (_row(screen, mind, each) for each in found), id=f"work-{kind}")
        sections.append(
            (h("h2", heading), rows if found else h("p.note", "None. ", h("code", how)))
        )
    return sections


def _row(screen: Screen, mind: str, entry: WorkflowRow) -> Content:
    title, id = h("strong.what", entry.title), f"{entry.kind}-{entry.key}"
    if entry.state:
        about = h("span.about", parts.dotted(parts.moment(entry.updated), entry.about))
        to = parts.route("work", mind=mind, **{str(entry.kind): entry.key})
        return h("a.item", title, parts.badge(entry.state), about, id=id, href=to)
    summary = title, h("span.about", entry.about)
    if not screen.operator:
        return h("div.item", summary, id=id)
    folder = h("input", name="folder", placeholder="Folder", aria_label="Folder")
    form = h(
        "form.filters.task",
        h("input", name="text", required=True, placeholder="Task", aria_label="Task"),
        entry.kind == "agent" and folder,
        h("button", "Start"),
        **parts.doing("work.start", mind=mind, kind=entry.kind, key=entry.key),
    )
    return h("details", h("summary.item", summary), h("div", form), id=id)


@frozen
class StartForm:
    mind: str
    kind: Literal["project", "team", "agent"]
    key: str
    text: str
    folder: str = ""
    once: str = Factory(new_id)  # The same when a person repeats what got no answer.


async def start(_: WebSite, mesh: AsyncMesh, request: StartForm) -> ActionResult:
    task = Send(request.once, well_formed(request.text), attended=True)
    saved = await give_task(mesh, request.mind, request.kind, request.key, task, request.folder)
    return _open_conversation(request.mind, saved)


def _open_conversation(mind: str, saved: Saved) -> ActionResult:
    return ActionResult(go=parts.route("chat", mind=mind, id=saved.conversation))


PAGE: Final = Page("Work", "M6 21V4h12l-2.5 4L18 12H6", show, [start, *workflow_reports.ACTIONS])
