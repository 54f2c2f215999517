"""Long work on one Mind: its missions, candidates, projects, teams and agents."""

from functools import partial
from typing import Any, Final, Literal

from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.workflows import KINDS, WorkflowRow, entries, starting
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages import workflow_reports
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.text import well_formed


@frozen
class WhichWorkflow:
    mind: str = "local"
    mission: str = ""
    candidates: str = ""


def show(screen: Screen, request: WhichWorkflow) -> None:
    mind, id = request.mind, request.mission or request.candidates
    live = parts.live("work", f"{mind}/{id}")
    if not id:
        sheet_of_mind(screen, "work", mind, live)
        return screen.poll("work", partial(_overview, screen, mind), every=3)
    back = h("a.back", "← All work", href=parts.route("work", mind=mind))
    screen.fill("page", parts.sheet("Mission" if request.mission else "Candidates", back, live))
    if request.mission:
        screen.poll("work", partial(workflow_reports.mission, screen, mind, id), every=2)
    else:
        screen.poll("work", partial(workflow_reports.trial, screen, mind, id, {}), every=2)


async def _overview(screen: Screen, mind: str) -> Content:
    sections = []
    for kind, (heading, _, how) in KINDS.items():
        found = entries(kind, await screen.mesh.request(f"{kind}.list", {}, mind))
        rows = h("div.list", (_row(screen, mind, each) for each in found), id=f"work-{kind}")
        sections.append(
            (h("h2", heading), rows if found else h("p.note", "None. ", h("code", how)))
        )
    return sections


def _row(screen: Screen, mind: str, entry: WorkflowRow) -> Content:
    title, id = h("strong.what", entry.title), f"{entry.kind}-{entry.key}"
    if entry.state:
        about = h("span.about", parts.dotted(parts.moment(entry.updated), entry.about))
        to = parts.route("work", mind=mind, **{entry.kind: entry.key})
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
class Start:
    mind: str
    kind: Literal["project", "team", "agent"]
    key: str
    text: str
    folder: str = ""
    once: str = Factory(new_id)  # The same when a person repeats what got no answer.


async def start(_: WebSite, mesh: AsyncMesh, request: Start) -> ActionResult:
    send = {"id": request.once, "text": well_formed(request.text)}
    asked = starting(request.kind, request.key, send, request.folder)
    return _opening(request.mind, await mesh.request(*asked, request.mind))


@frozen
class AmendForm:
    mind: str
    id: str
    text: str = ""
    check: str = ""
    apply: int = 0
    once: str = Factory(new_id)


async def pause(_: WebSite, mesh: AsyncMesh, request: AmendForm) -> None:
    await mesh.request("conversation.stop", {"conversation": request.id}, request.mind)


async def amend(_: WebSite, mesh: AsyncMesh, request: AmendForm) -> None:
    """With nothing to add, it resumes."""
    more = {"text": request.text, "checks": [request.check] * bool(request.check)}
    body = {"id": request.once, "conversation": request.id, **more}
    await mesh.request("mission.amend", body, request.mind)


async def order(_: WebSite, mesh: AsyncMesh, request: AmendForm) -> ActionResult:
    """Its approvals and its outcome are in the conversation."""
    body = {"id": request.once, "conversation": request.id, "apply": request.apply}
    return _opening(request.mind, await mesh.request("candidates.order", body, request.mind))


def _opening(mind: str, saved: dict[str, Any]) -> ActionResult:
    return ActionResult(go=parts.route("chat", mind=mind, id=saved["conversation"]))


PAGE: Final = Page("Work", "M6 21V4h12l-2.5 4L18 12H6", show, [start, pause, amend, order])
