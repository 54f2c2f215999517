"""A schedule's firings, and the one that still runs when the schedule has been removed."""

from functools import partial

from attrs import asdict

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face import firings
from meshd_nodes.face.firings import OpenFiring
from meshd_nodes.face.text.schedules import STILL_RUNS, firing_facts, firing_text, forgotten
from meshd_nodes.face.web import parts, run_log
from meshd_nodes.face.web.log_view import log_view
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.workflows.schedules import FIRINGS_KEPT, BySchedule, Firing, ScheduleDetail


async def read(screen: Screen, mind: str, name: str) -> tuple[ScheduleDetail, Content]:
    """A schedule, and the list of its firings."""
    pager = Pager(screen, "firings", first=30, most=FIRINGS_KEPT + 1)
    query = BySchedule(name, pager.shown, seen=screen.operator)
    detail = await screen.mesh.send(methods.SCHEDULE_SHOW, query, mind)
    row, beyond = partial(_firing, screen, mind, detail), forgotten(detail.schedule)
    listed = pager.list(detail.firings, row, total=detail.schedule.fired, beyond=beyond)
    return detail, listed or h("p.note", "It has not fired yet.")


def _firing(screen: Screen, mind: str, detail: ScheduleDetail, firing: Firing) -> Content:
    """The latest is open if it needs a look."""
    summary = h(
        "summary.item",
        h("span.what", parts.moment(firing.due, exact=True)),
        parts.badge(firing.state),
        h("span.about", parts.dotted(firing_facts(firing), firing.reason)),
    )
    text, work = firing_text(firing), OpenFiring(mind, firing.id, firing.conversation)
    links = {
        run.device: link
        for run in firing.runs
        if run.output and (link := run_log.link(screen, run.device, firing.id, mind))
    }
    downloads = [
        h("a", f"Download all from {on}", href=to, download=True) for on, to in links.items()
    ]
    inside = h(
        "div",
        text and log_view(text),
        h("p.note", parts.dotted(*downloads)),
        parts.facts(("Id", firing.id)),
        _buttons(work, may_cancel=screen.operator and firing.ended is None),
    )
    is_open = firing is detail.firings[0] and firing.state != "succeeded"
    return h("details", summary, inside, id=f"firing-{firing.id}", open=is_open)


def _buttons(work: OpenFiring, *, may_cancel: bool) -> Content:
    talk = parts.route("chat", mind=work.mind, id=work.conversation)
    return h(
        "div.buttons",
        work.conversation and h("a.button", "Open its conversation", href=talk),
        may_cancel and parts.button("Cancel the firing", "schedules.cancel", **asdict(work)),
    )


def removed(mind: str, detail: ScheduleDetail) -> ActionResult:
    """Where to go after a removal. `left_running` reads that route."""
    name = detail.schedule.name
    if work := firings.open_firing(mind, detail):
        return ActionResult(go=parts.route("schedules", removed=name, **asdict(work)))
    return ActionResult(f"Removed {name}.", parts.route("schedules", mind=mind))


async def left_running(screen: Screen, mind: str) -> Content:
    """The card on a schedule that was just removed, if the route names one."""
    given = screen.location.parameters
    if not (given.get("removed") and given.get("firing")):
        return None
    work = OpenFiring(mind, given["firing"], given.get("conversation", ""))
    runs = await firings.still_runs(screen.mesh, work)
    return h(
        "div.card",
        h("h2", f"Removed {given['removed']}"),
        h("p", STILL_RUNS if runs else "Its last firing has ended."),
        _buttons(work, may_cancel=screen.operator and runs),
        id="removed",
        role="status",
    )


async def cancel(_: WebSite, mesh: AsyncMesh, request: OpenFiring) -> ActionResult:
    return ActionResult(await firings.cancel(mesh, request))
