"""A mission's ledger, and adding to it or mending a check."""

from typing import Any, Final

from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.forms.tasks import CheckForm
from meshd_nodes.face.text.workflows import check_question, checks_text, place_text
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Action, ActionResult
from meshd_nodes.face.web.pages.workflow_reports import shared
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.workflows.missions import Amend, Change, Mission, RemoveCheck, RemovedCheck

_RESUMABLE: Final = ("paused", "interrupted", "unfinished")


async def report(screen: Screen, mind: str, id: str, kept: shared.Kept) -> Content:
    mission = await screen.mesh.send(methods.MISSION_SHOW, ByConversation(id), mind)
    to = {"mind": mind, "id": mission.id}
    buttons = (
        mission.state == "running" and parts.button("Pause", "work.pause", **to),
        mission.state in _RESUMABLE and parts.button("Resume", "work.resume", "primary", **to),
    )
    outcome = shared.outcome(
        mind,
        mission,
        f"{place_text(mission.place)} · {checks_text(mission.checks)}",
        parts.problem(mission.error),
        mission.claim and h("p.note", "The model's last words, which are no evidence:"),
        mission.claim and h("blockquote", parts.long_text(mission.claim)),
        buttons=screen.operator and buttons,
    )
    requirements = (h("div.item", parts.long_text(text)) for text in mission.requirements)
    checks = (
        shared.check_row(
            screen,
            mind,
            mission.place.device,
            each,
            screen.operator and _mending(mission, each.command, to),
        )
        for each in mission.checks
    )
    changes = Pager(screen, "changes", first=20, most=len(mission.changes) + 1).list(
        mission.changes[::-1],
        _change,
        total=len(mission.changes) + mission.earlier_changes,
        beyond="The earlier ones are in its conversation.",
    )
    add = forms.link("Add a requirement or a check", "amend", mind, mission.id)
    return (
        outcome,
        h("h2", "Checks"),
        h("div.list", checks, map(_removed, mission.removed), id="checks"),
        screen.operator and h("div.buttons", add),
        h("h2", "Requirements"),
        h("div.list", requirements, id="requirements"),
        await shared.diff(screen, mind, mission.id, kept, (mission.state, *mission.changes[-1:])),
        h("h2", "Changes, the latest first"),
        changes or h("p.note", "None."),
    )


def _mending(mission: Mission, check: str, to: dict[str, Any]) -> Content:
    """The only check cannot go without another in its place."""
    to = {**to, "check": check}
    sure = check_question(check)
    remove = parts.asking_button("Remove", sure, "work.remove_check", "danger", **to)
    replace = parts.button("Replace", "work.replace_check", **to)
    return h("div.buttons", len(mission.checks) > 1 and remove, replace)


def _removed(check: RemovedCheck) -> Content:
    about = h("span.about", parts.dotted(f"Removed by {check.who}", parts.moment(check.at)))
    return h("div.item", h("s.what", h("code", check.command)), about)


def _change(change: Change) -> Content:
    what = h("code.what", f"{change.device}: {change.tool} {change.summary}")
    state = parts.run_badge(change.state, change.exit_code)
    return h("div.item", what, state, id=f"change-{change.id}")


@frozen
class Amendment:
    mind: str
    id: str
    check: str = ""
    once: str = Factory(new_id)  # The same when a person repeats what got no answer.


async def resume(_: WebSite, mesh: AsyncMesh, request: Amendment) -> None:
    await mesh.send(methods.MISSION_AMEND, Amend(request.once, request.id), request.mind)


async def remove_check(_: WebSite, mesh: AsyncMesh, request: Amendment) -> None:
    removal = RemoveCheck(request.once, request.id, request.check)
    await mesh.send(methods.MISSION_REMOVE_CHECK, removal, request.mind)


async def replace_check(_: WebSite, __: AsyncMesh, request: Amendment) -> ActionResult:
    return forms.opened("check", request.mind, request.id, **CheckForm.of(request.check))


ACTIONS: Final[list[Action]] = [resume, remove_check, replace_check]
