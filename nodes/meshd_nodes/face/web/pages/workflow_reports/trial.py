"""One task's candidates side by side, each with its diff, and applying one."""

from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.candidate_diffs import read_part
from meshd_nodes.face.text import workflows as text
from meshd_nodes.face.web import forms, parts
from meshd_nodes.face.web.markup import Content, h, render
from meshd_nodes.face.web.pages.approvals import diff_block
from meshd_nodes.face.web.pages.workflow_reports import shared
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.workflows.candidates import (
    Candidate,
    FileChange,
    Order,
    Trial,
    applied_besides,
    standing_of,
)


async def report(screen: Screen, mind: str, id: str, kept: shared.Kept) -> Content:
    trial = await screen.mesh.send(methods.CANDIDATES_SHOW, ByConversation(id), mind)
    to, shown = {"mind": mind, "id": trial.id}, []
    for each in trial.candidates:
        if each.files and each.number not in kept:  # A saved diff never changes.
            kept[each.number] = render(await _diff(screen, mind, trial.id, each.number))
        shown += [_card(screen, mind, trial, each), kept.get(each.number)]
    if trial.state in ("running", "stopping"):
        button: Content = parts.button("Stop", "work.pause", **to)
    else:
        left = any(each.scratch or each.applying for each in trial.candidates)
        button = left and parts.button("Save the diffs that are left", "work.order", **to)
    if any(each.files for each in trial.candidates):
        button = forms.link("Apply elsewhere", "apply", mind, trial.id), button
    return (
        shared.outcome(mind, trial, text.trial_text(trial), buttons=screen.operator and button),
        len(trial.candidates) > 1 and h("div.list.at-a-glance", map(_row, trial.candidates)),
        h("div.candidates", shown),
    )


def _row(candidate: Candidate) -> Content:
    about = h("span.about", text.candidate_text(candidate))
    name = h("strong.what", f"Candidate {candidate.number}")
    return h("div.item", name, _badge(candidate), about)


def _badge(candidate: Candidate) -> Content:
    return parts.badge(standing_of(candidate), "applied" if candidate.applied else "")


def _card(screen: Screen, mind: str, trial: Trial, candidate: Candidate) -> Content:
    number = candidate.number
    may_apply = screen.operator and bool(candidate.files) and number not in trial.ordered
    apply = parts.asking_button(
        "Apply again" if candidate.applied else "Apply",
        text.apply_question(trial, number, undo=f"{shared.CHANGES}, above."),
        "work.order",
        mind=mind,
        id=trial.id,
        apply=number,
        despite=applied_besides(trial, number),
    )
    steps = parts.route("chat", mind=mind, id=candidate.subtask)
    about = text.place_text(candidate.place), text.candidate_size(candidate)
    checks = (shared.check_row(screen, mind, candidate.place.device, c) for c in candidate.checks)
    files = candidate.files or ()
    return h(
        "div.card",
        h("header", h("h2", f"Candidate {number}"), _badge(candidate)),
        h("p.note", parts.dotted(*about, candidate.subtask and h("a", "Its steps", href=steps))),
        parts.problem(candidate.not_applied),
        parts.problem(candidate.problem),
        h("p.note", text.applying_text(trial, candidate)),
        bool(candidate.checks) and h("div.list", checks),
        Pager(screen, f"files-{number}", 8).list(files, _file, total=len(files), frame="dl.facts"),
        candidate.report and h("blockquote", parts.long_text(candidate.report, lines=6)),
        h("div.buttons", may_apply and apply),
        id=f"candidate-{number}",
    )


def _file(file: FileChange) -> Content:
    return h("dt", text.file_size(file)), h("dd", h("code", file.path))


async def _diff(screen: Screen, mind: str, id: str, number: int) -> Content:
    """One part of it. The address says where that begins."""
    name, parameters = f"diff-{number}-from", screen.location.parameters
    asked = parameters.get(name, "")
    offset = int(asked) if asked.isdecimal() and len(asked) < 10 else 0
    part = await read_part(screen.mesh, mind, id, number, offset)

    def link(label: str, offset: int) -> Content:
        address = parts.route("work", **{**parameters, name: offset})
        return h("a.button", label, href=address, data_more=True)

    lines = parts.long_text(part.text, diff_block, lines=24, characters=2000)
    ways = offset > 0 and link("First part", 0), part.next > 0 and link("Next part", part.next)
    return h(
        "section.diff",
        h("h2", f"Diff of candidate {number}"),
        h("div", lines, id=f"diff-{number}-{offset}"),  # So that a new part begins folded.
        part.note and h("p.more", h("span", part.note), ways),
        id=f"diff-{number}",
    )


@frozen
class OrderForm:
    mind: str
    id: str
    apply: int = 0
    despite: list[int] = Factory(list)
    once: str = Factory(new_id)


async def order(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    """Apply a candidate, or with none collect the diffs. The report shows how that goes."""
    wanted = Order(request.once, request.id, request.apply, despite=request.despite)
    await mesh.send(methods.CANDIDATES_ORDER, wanted, request.mind)
