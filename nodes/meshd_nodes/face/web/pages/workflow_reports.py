"""One mission's report, and one task's candidates side by side."""

from typing import Any, Final

from meshd_nodes.face.changes import review_all
from meshd_nodes.face.text.workflows import (
    apply_question,
    candidate_size,
    candidate_title,
    diff_text,
    file_size,
    mission_checks,
    place_text,
    unfinished_apply,
)
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.pages.approvals import diff_lines
from meshd_nodes.face.web.pages.changes import files_of
from meshd_nodes.face.web.prose import plain
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.workflows.candidates import ByCandidate, Candidate
from meshd_protocol.workflows.missions import Change, CheckOutcome

_RESUMABLE: Final = ("paused", "interrupted", "unfinished")
_WAITS: Final = "A call waits for approval in its conversation."


async def mission_page(screen: Screen, mind: str, id: str, diff: dict[object, Content]) -> Content:
    """`diff` keeps the mission's diff, so that the Hands are asked only after a new step."""
    mission = await screen.mesh.send(methods.MISSION_SHOW, ByConversation(id), mind)
    if (step := (mission.state, *mission.changes[-1:])) not in diff:
        shown = await review_all(screen.mesh, mind, mission.id)
        diff.clear()
        diff[step] = parts.problem(shown) if isinstance(shown, str) else files_of(screen, shown)
    to = {"mind": mind, "id": mission.id}
    buttons = (
        mission.state == "running" and parts.button("Pause", "work.pause", **to),
        mission.state in _RESUMABLE and parts.button("Resume", "work.amend", **to),
    )
    about = parts.dotted(
        place_text(mission.place), mission_checks(mission), _conversation_link(mind, mission.id)
    )
    outcome = h(
        "div.card",
        h("div.standing", parts.badge(mission.state), h("span", about)),
        bool(mission.questions) and h("p", _WAITS),
        parts.problem(mission.error),
        mission.claim and h("p.note", "The model's last words, which are no evidence:"),
        mission.claim and h("pre.output", plain(mission.claim), tabindex=0),
        screen.operator and h("div.buttons", buttons),
        id="outcome",
    )
    requirements = (h("div.item", h("span.verbatim", plain(text))) for text in mission.requirements)
    earlier = mission.earlier_changes
    return (
        outcome,
        h("h2", "Requirements"),
        h("div.list", requirements, id="requirements"),
        screen.operator and _adding("text", "Another requirement", to),
        h("h2", "Checks"),
        h("div.list", map(_check, mission.checks), id="checks"),
        screen.operator and _adding("check", "Another check", to),
        h("h2", "Diff"),
        diff[step],
        h("h2", "Changes"),
        earlier > 0 and h("p.note", f"{earlier} earlier ones are in its conversation."),
        h("div.list", map(_change, mission.changes)) if mission.changes else h("p.note", "None."),
    )


async def trial_page(screen: Screen, mind: str, id: str, diffs: dict[int, Content]) -> Content:
    """The candidates of one task. A saved diff never changes, so `diffs` keeps each."""
    trial = await screen.mesh.send(methods.CANDIDATES_SHOW, ByConversation(id), mind)
    to, cards = {"mind": mind, "id": trial.id}, []
    for each in trial.candidates:
        if each.files and (number := each.number) not in diffs:
            which = ByCandidate(trial.id, number)
            text = diff_text((await screen.mesh.send(methods.CANDIDATES_DIFF, which, mind)).patch)
            lines = h("code", diff_lines(text.removesuffix("\n").split("\n")))
            diffs[number] = h("pre.preview.output", lines, tabindex=0)
        sure = apply_question(each.number)
        apply = parts.asking_button("Apply", sure, "work.order", **to, apply=each.number)
        may_apply = screen.operator and bool(each.files)
        cards.append(_candidate(each, diffs.get(each.number), may_apply and apply))
    at_rest = trial.state not in ("running", "stopping")
    left = (
        screen.operator
        and at_rest
        and any(each.scratch or each.applying for each in trial.candidates)
    )
    collect = left and parts.button("Save the diffs that are left", "work.order", **to)
    about = h("span", parts.dotted(trial.title, _conversation_link(mind, trial.id)))
    standing = h("div.standing", parts.badge(trial.state), about, collect)
    return standing, bool(trial.questions) and h("p", _WAITS), h("div.cards", cards)


def _candidate(candidate: Candidate, diff: Content, apply: Content) -> Content:
    files = ((file_size(each), h("code", each.path)) for each in candidate.files or ())
    state = parts.badge(candidate.state, "applied" if candidate.applied else "")
    return h(
        "div.card",
        h("header", h("h2", candidate_title(candidate)), state),
        h("p.note", candidate_size(candidate)),
        parts.facts(*files),
        bool(candidate.checks) and h("div.list", map(_check, candidate.checks)),
        parts.problem(candidate.problem),
        bool(candidate.applying) and h("p.note", unfinished_apply(candidate)),
        candidate.report and h("p.verbatim", plain(candidate.report)),
        diff,
        h("div.buttons", apply),
        id=f"candidate-{candidate.number}",
    )


def _check(check: CheckOutcome) -> Content:
    line = h("code.what", check.command), parts.badge(check.standing)
    if not check.text:
        return h("div.item", line)
    output = h("div", h("pre.output", plain(check.text), tabindex=0))
    return h("details", h("summary.item", line), output)


def _change(change: Change) -> Content:
    what = h("code.what", f"{change.device}: {change.tool} {change.summary}")
    return h("div.item", what, parts.run_badge(change.state, change.exit_code))


def _adding(name: str, label: str, to: dict[str, Any]) -> Content:
    field = h("input", name=name, required=True, placeholder=label, aria_label=label)
    doing = parts.doing("work.amend", **to)
    return h("form.filters.task", field, h("button", "Add"), id=f"adding-{name}", **doing)


def _conversation_link(mind: str, id: str) -> Content:
    return h("a", "Open its conversation", href=parts.route("chat", mind=mind, id=id))
