"""A Mind's schedules, and the firings of one."""

from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.forms.form import Which
from meshd_nodes.face.text.schedules import plan_facts, progress
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages import firings
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_nodes.face.workflows import by_urgency
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.schedules import (
    MOST_SCHEDULES,
    BySchedule,
    Schedule,
)


@frozen
class WhichSchedule:
    mind: str = "local"
    name: str = ""  # Empty for the list.
    form: str = ""
    key: str = ""


def show(screen: Screen, request: WhichSchedule) -> None:
    if request.form:
        return forms.show(screen, Which(request.form, request.mind, request.key))
    live = parts.live("schedules", f"{request.mind}/{request.name}")
    if request.name:
        back = h("a.back", "← All schedules", href=parts.route("schedules", mind=request.mind))
        screen.fill("page", parts.sheet(request.name, back, live))
    else:
        new = h("div.buttons.leading", forms.link("New schedule", "schedule", request.mind))
        content = screen.operator and new, parts.live("left-running"), live
        sheet_of_mind(screen, "schedules", request.mind, content)
        screen.poll("left-running", partial(firings.left_running, screen, request.mind))
    screen.poll("schedules", partial(_one if request.name else _list, screen, request), every=2)


async def _list(screen: Screen, which: WhichSchedule) -> Content:
    schedules = (await screen.mesh.send(methods.SCHEDULE_LIST, Empty(), which.mind)).schedules
    pager = Pager(screen, "schedules", most=MOST_SCHEDULES + 1)
    about = "A schedule runs a command or asks the model at set times."
    rows = pager.list(by_urgency(schedules), partial(_row, which.mind), total=len(schedules))
    return rows or parts.empty("No schedules yet", about)


def _row(mind: str, schedule: Schedule) -> Content:
    return h(
        "a.item",
        h("span.what", h("strong", schedule.name), " ", h("code", schedule.what)),
        _badge(schedule),
        h("span.about", _about(schedule)),
        schedule.problem and h("span.about.problem", f"It {schedule.problem}"),
        id=f"schedule-{schedule.name}",
        href=parts.route("schedules", mind=mind, name=schedule.name),
    )


def _badge(schedule: Schedule) -> Content:
    return parts.badge(schedule.state, "monitor" if schedule.monitor else "")


def _about(schedule: Schedule) -> Content:
    times = (("next ", schedule.next), ("changed ", schedule.changed))
    moments = ((label, parts.moment(at)) for label, at in times if at)
    return parts.dotted(schedule.when, f"fired {progress(schedule)}", *moments)


async def _one(screen: Screen, which: WhichSchedule) -> Content:
    try:
        detail, listed = await firings.read(screen, which.mind, which.name)
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return parts.empty("No such schedule", "It may have been removed or renamed.")
    schedule, state = detail.schedule, detail.schedule.state
    to = {"mind": which.mind, "name": which.name}
    sure = f"Remove the {state} schedule {which.name}? This cannot be undone."
    # With another state it is another button, and a question that is open goes.
    remove = parts.asking_button("Remove", sure, "schedules.remove", "danger", **to, state=state)
    buttons = (
        remove,
        state != "stopped" and forms.link("Edit", "schedule", which.mind, which.name),
        state == "active" and parts.button("Pause", "schedules.pause", **to),
        state == "paused" and parts.button("Resume", "schedules.resume", **to),
    )
    return (
        screen.operator and h("div.buttons", buttons),  # Above all that a press makes longer.
        h(
            "div.card",
            h("div.standing", _badge(schedule), h("span", _about(schedule))),
            parts.facts(*plan_facts(detail).items()),
            parts.problem(schedule.problem and f"It {schedule.problem}"),
        ),
        listed,
    )


async def pause(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> None:
    await mesh.send(methods.SCHEDULE_PAUSE, BySchedule(request.name), request.mind)


async def resume(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> None:
    await mesh.send(methods.SCHEDULE_RESUME, BySchedule(request.name), request.mind)


async def remove(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> ActionResult:
    detail = await mesh.send(methods.SCHEDULE_REMOVE, BySchedule(request.name), request.mind)
    return firings.removed(request.mind, detail)


_ICON: Final = "M12 3a9 9 0 1 0 0 18a9 9 0 1 0 0-18M12 7v5l3.5 2"
PAGE: Final = Page("Schedules", _ICON, show, [pause, resume, remove, firings.cancel])
