"""A Mind's schedules, and the firings of one."""

from functools import partial
from typing import Any, Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text.schedules import blanked, firing_facts, firing_text, plan_facts, progress
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.prose import plain
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.schedules import ScheduleDetail, Schedules

_FIRINGS: Final = 30


@frozen
class WhichSchedule:
    mind: str = "local"
    name: str = ""  # Empty for the list.


def show(screen: Screen, request: WhichSchedule) -> None:
    live = parts.live("schedules", f"{request.mind}/{request.name}")
    if request.name:
        back = h("a.back", "← All schedules", href=parts.route("schedules", mind=request.mind))
        screen.fill("page", parts.sheet(request.name, back, live))
    else:
        sheet_of_mind(screen, "schedules", request.mind, live)
    screen.poll("schedules", partial(_one if request.name else _list, screen, request), every=2)


async def _list(screen: Screen, which: WhichSchedule) -> Content:
    reply = await screen.mesh.request("schedule.list", {}, which.mind)
    if not structure(reply, Schedules).schedules:
        return parts.empty("No schedules yet", "Add one with ", h("code", "meshd schedule add"))
    rows = (
        h(
            "a.item",
            h("span.what", h("strong", each["name"]), " ", h("code", each["what"])),
            parts.badge(each["state"], "monitor" * each["monitor"]),
            h("span.about", _about(each)),
            each["problem"] and h("span.about.problem", f"It {each['problem']}"),
            id=f"schedule-{each['name']}",
            href=parts.route("schedules", mind=which.mind, name=each["name"]),
        )
        for each in reply["schedules"]
    )
    return h("div.list", rows)


def _about(it: dict[str, Any]) -> Content:
    times = (("next ", it["next"]), ("changed ", it["changed"]))
    moments = ((label, parts.moment(at)) for label, at in times if at)
    return parts.dotted(it["when"], f"fired {progress(it)}", *moments)


async def _one(screen: Screen, which: WhichSchedule) -> Content:
    query = {"name": which.name, "firings": _FIRINGS, "seen": screen.operator}
    detail = await screen.mesh.request("schedule.show", query, which.mind)
    state, it = structure(detail, ScheduleDetail).schedule.state, detail["schedule"]
    to = {"mind": which.mind, "name": which.name}
    sure = f"Remove the schedule {which.name}? This cannot be undone."
    remove = parts.asking_button("Remove", sure, "schedules.remove", "danger", **to)
    buttons = (
        state != "active" and remove,
        state == "active" and parts.button("Pause", "schedules.pause", **to),
        state == "paused" and parts.button("Resume", "schedules.resume", **to),
    )
    firings = [_firing(which.mind, blanked(each)) for each in detail["firings"]]
    return (
        h(
            "div.card",
            h("div.standing", parts.badge(state, "monitor" * it["monitor"]), h("span", _about(it))),
            parts.facts(*plan_facts(detail).items()),
            parts.problem(it["problem"] and f"It {it['problem']}"),
            screen.operator and h("div.buttons", buttons),
        ),
        h("div.list", firings) if firings else h("p.note", "It has not fired yet."),
    )


def _firing(mind: str, firing: dict[str, Any]) -> Content:
    summary = h(
        "summary.item",
        h("span.what", parts.moment(firing["due"])),
        parts.badge(firing["state"]),
        h("span.about", parts.dotted(firing_facts(firing), firing["reason"])),
    )
    talk, text = firing["conversation"], firing_text(firing)
    details = h(
        "div",
        parts.facts(("Id", firing["id"])),
        text and h("pre.output", plain(text), tabindex=0),
        talk and h("a", "Open its conversation", href=parts.route("chat", mind=mind, id=talk)),
    )
    return h("details", summary, details, id=f"firing-{firing['id']}")


async def pause(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> None:
    await mesh.request("schedule.pause", {"name": request.name}, request.mind)


async def resume(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> None:
    await mesh.request("schedule.resume", {"name": request.name}, request.mind)


async def remove(_: WebSite, mesh: AsyncMesh, request: WhichSchedule) -> ActionResult:
    await mesh.request("schedule.remove", {"name": request.name}, request.mind)
    return ActionResult(f"Removed {request.name}.", parts.route("schedules", mind=request.mind))


_ICON: Final = "M12 3a9 9 0 1 0 0 18a9 9 0 1 0 0-18M12 7v5l3.5 2"
PAGE: Final = Page("Schedules", _ICON, show, [pause, resume, remove])
