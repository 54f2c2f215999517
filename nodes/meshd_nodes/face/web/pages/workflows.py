"""Long work on one Mind: its missions, candidates, projects, teams and agents."""

from functools import partial
from typing import Final, Literal

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.forms.form import Which
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Action, ActionResult, Page
from meshd_nodes.face.web.pages import workflow_reports
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_nodes.face.workflows import KINDS, WorkflowKind, WorkflowRow, list_workflows, remove


@frozen
class WhichWorkflow:
    mind: str = "local"
    form: str = ""
    key: str = ""


def show(screen: Screen, request: WhichWorkflow) -> None:
    if request.form:
        forms.show(screen, Which(request.form, request.mind, request.key))
    elif not workflow_reports.show(screen, mind := request.mind):
        sheet_of_mind(screen, "work", mind, parts.live("work", f"{mind}/"))
        pagers = {kind: Pager(screen, f"work-{kind}", first=20) for kind in KINDS}
        screen.poll("work", partial(_overview, screen, mind, pagers), every=3)


async def _overview(screen: Screen, mind: str, pagers: dict[WorkflowKind, Pager]) -> Content:
    limits, drawn = {kind: pager.limit for kind, pager in pagers.items()}, []
    for kind, heading, about, found, new, more in await list_workflows(screen.mesh, mind, limits):
        adding = screen.operator and new and forms.link(new, kind, mind)
        beyond = "Search the conversations for the rest."
        row = partial(_row, screen, mind)
        rows = pagers[kind].list(found, row, total=len(found) + more, beyond=beyond)
        title = h("div.adding", h("h2", heading), adding, id=f"work-{kind}")
        drawn.append((title, rows or h("p.note", about)))
    return drawn


def _row(screen: Screen, mind: str, entry: WorkflowRow) -> Content:
    title, id = h("strong.what", entry.title), f"{entry.kind}-{entry.key}"
    if entry.state:
        about = h("span.about", parts.dotted(parts.moment(entry.updated), entry.about))
        to = parts.route("work", mind=mind, **{str(entry.kind): entry.key})
        return h("a.item", title, parts.badge(entry.state), about, id=id, href=to)
    which = {"mind": mind, "kind": entry.kind, "name": entry.key}
    buttons = (
        entry.removal
        and parts.asking_button("Remove", entry.removal, "work.forget", "danger", **which),
        [forms.link(each.label, each.form, mind, entry.key) for each in reversed(entry.offers)],
    )
    facts = parts.facts(*((name, text and parts.long_text(text)) for name, text in entry.facts))
    more = h("div", facts, screen.operator and h("div.buttons", buttons))
    return h("details", h("summary.item", title, h("span.about", entry.about)), more, id=id)


@frozen
class Definition:
    mind: str
    kind: Literal["project", "team"]
    name: str


async def forget(_: WebSite, mesh: AsyncMesh, request: Definition) -> ActionResult:
    return ActionResult(await remove(mesh, request.mind, request.kind, request.name))


_ACTIONS: Final[list[Action]] = [forms.draw, forms.submit, forget, *workflow_reports.ACTIONS]
PAGE: Final = Page("Work", "M6 21V4h12l-2.5 4L18 12H6", show, _ACTIONS)
