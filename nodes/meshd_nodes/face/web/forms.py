"""Drawing any form of face/forms/ in the page, and sending it.

The browser keeps the draft (static/form.js), and sends it to be drawn and to be submitted. No value
is in the HTML, so a drawing that comes late undoes no typing.
"""

import hashlib
import json
from itertools import groupby
from typing import Final

from attrs import Factory, asdict, evolve, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.forms.fields import Field, Option, Values
from meshd_nodes.face.forms.form import RESUMED, Accepted, Draft, Form, Refused, Which, refilled
from meshd_nodes.face.forms.lookup import Listings
from meshd_nodes.face.forms.table import form_of
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h, render
from meshd_nodes.face.web.page import ActionResult
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.text import printable

_LISTINGS: Final[Listings] = {}
_AS_TYPED: Final = {"autocapitalize": "none", "autocorrect": "off", "spellcheck": "false"}
_KEYS: Final = "Enter goes to the next field, ↓ to the suggestions, and Ctrl Enter sends."


@frozen
class FormRequest:
    which: Which
    draft: Draft | None = None  # With none, one is begun from `given`.
    given: Values = Factory(dict)
    earlier: Draft | None = None  # Or this one is taken up, and gets `given`.
    message: str = ""
    problems: dict[str, str] = Factory(dict)


@frozen
class FormResult(ActionResult):
    """What an action tells form.js. It is in JSON, which carries text that is not UTF-8."""

    form: str = ""


def route(form: str, mind: str, key: str = "") -> str:
    return parts.route(_page_of(form), mind=mind, form=form, key=key)


def link(label: str, form: str, mind: str, key: str = "") -> Content:
    return h("a.button", label, href=route(form, mind, key))


def opened(form: str, mind: str, key: str = "", **given: str) -> ActionResult:
    """The result of an action that opens a form with these values filled in."""
    begin = {"which": asdict(Which(form, mind, key)), "given": given}
    return FormResult(go=route(form, mind, key), form=json.dumps(begin))


def show(screen: Screen, which: Which) -> None:
    """Fill the page with the form's frame, which form.js then has drawn."""
    title, subject = (
        form_of(which, screen.mesh, _LISTINGS).title(which.key),
        json.dumps(asdict(which)),
    )
    back = h("a.back", "← Back", href=_origin(which), id="form-back")
    where = which.mind != "local" and h("p.note", f"On the Mind of {which.mind}")
    form = parts.slot("form", subject, "form.form", novalidate=True, autocomplete="off")
    observer = parts.empty(
        "An observer can change nothing", "For a link: ", h("code", "meshd web link")
    )
    said = parts.slot("form-said", subject, "p.verbatim", role="status")
    trouble = parts.slot("form-trouble", subject, "p.problem", role="alert")
    resumed = parts.slot("form-resumed", subject, "p.note", data_text=RESUMED)
    content = (trouble, resumed, form, said) if screen.operator else observer
    screen.fill("page", parts.sheet(title, back, where, content))


async def draw(_: WebSite, mesh: AsyncMesh, request: FormRequest) -> ActionResult:
    form = form_of(request.which, mesh, _LISTINGS)
    kept = request.draft
    if request.earlier and form.continues(request.earlier, request.given):
        kept, problems = refilled(request.earlier, request.given)
        request = evolve(request, problems=problems)
    draft = kept or await form.begin(request.given)
    html = render(_drawing(form, await form.fields(draft.values), draft.values, request))
    drawn = {
        "html": html,
        "draft": asdict(draft),
        "problems": request.problems,
        "resumed": bool(kept),
    }
    return FormResult(form=json.dumps(drawn))


async def submit(_: WebSite, mesh: AsyncMesh, request: FormRequest) -> ActionResult:
    which = request.which
    form = form_of(which, mesh, _LISTINGS)
    outcome = await form.submit(request.draft or await form.begin(request.given))
    if isinstance(outcome, Refused):
        return FormResult(form=json.dumps({"refused": asdict(outcome)}))
    say = printable(f"{outcome.say} {outcome.warning}".strip())
    return FormResult(say, _next(which, outcome), json.dumps({"warns": bool(outcome.warning)}))


def _page_of(form: str) -> str:
    return {"schedule": "schedules", "note": "notes"}.get(form, "work")


def _origin(which: Which) -> str:
    if which.form in ("mission", "note") and which.key:  # The key names the notes.
        return parts.route("notes", mind=which.mind, id=which.key.partition("/")[0])
    reports = {"amend": "mission", "check": "mission", "apply": "candidates"}
    parameter = {"schedule": "name", **reports}.get(which.form)
    shown = {parameter: which.key} if parameter else {}
    return parts.route(_page_of(which.form), mind=which.mind, **shown)


def _next(which: Which, outcome: Accepted) -> str:
    mind, key = which.mind, outcome.key
    return {
        "conversation": parts.route("chat", mind=mind, id=key),
        "mission": parts.route("work", mind=mind, mission=key),
        "candidates": parts.route("work", mind=mind, candidates=key),
        "schedule": parts.route("schedules", mind=mind, name=key),
        "list": _origin(which),
        "nothing": "",
    }[outcome.opens]


def _drawing(form: Form, fields: list[Field], values: Values, request: FormRequest) -> Content:
    rows: list[Content] = []
    for number, (rare, run) in enumerate(groupby(fields, lambda each: each.rare)):
        group = [*run]
        drawn = [_row(each, request.problems.get(each.name, "")) for each in group]
        if rare:
            summary = h("summary", "More: ", ", ".join(each.label.lower() for each in group))
            is_set = any(values.get(each.name) for each in group)
            drawn = [h("details", summary, h("div", drawn), id=f"form-more-{number}", open=is_set)]
        rows += drawn
    sure = "Discard what you have typed in this form?"
    return (
        rows,
        h(
            "p.problem.verbatim",
            parts.with_commands(request.message),
            id="form-message",
            role="alert",
        ),
        h(
            "div.buttons",
            h("button.danger", "Discard", type="button", id="form-discard", data_confirm=sure),
            h("button.primary", form.verb, id="form-submit"),
            id="form-buttons",
        ),
        h("p.note", _KEYS, id="form-keys"),
    )


def _row(field: Field, problem: str) -> Content:
    id = _id(field.name)
    if field.kind == "heading":
        return h("h2", field.label, id=id)
    if field.kind == "button":
        return h("div.buttons", [_taking(field, each) for each in field.options], id=id)
    if field.kind == "note":
        return h("div.field", h("span", field.label), h("output.verbatim", field.help), id=id)
    suggests = field.kind != "choice" and bool(field.options)
    suggestions = (_taking(field, each, tabindex=-1) for each in field.options)
    return h(
        "div.field",
        h("label", field.label, **{"for": id}),
        _control(
            field, id=id, aria_invalid=bool(problem) and "true", aria_describedby=f"{id}-about"
        ),
        suggests and h("div.suggestions", suggestions, id=f"{id}-suggestions", tabindex=-1),
        h(
            "div",
            h("p.problem.verbatim", parts.with_commands(problem)),
            h("p.note", field.help),
            id=f"{id}-about",
        ),
        id=f"{id}-row",
    )


def _control(field: Field, **attributes: object) -> Content:
    attributes |= {"name": field.name, "data_steers": field.steers or field.kind == "choice"}
    if field.kind == "choice":
        options = (h("option", label, value=value) for value, label in field.options)
        return h("select", options, **attributes)
    attributes |= {"placeholder": field.example or None, **(_AS_TYPED if field.code else {})}
    look = ".code" * field.code
    if field.kind == "text":
        return h(f"textarea{look}", rows=2 if field.code else 3, **attributes)
    return h(f"input{look}", enterkeyhint="next", **attributes)


def _taking(field: Field, option: Option, **attributes: object) -> Content:
    """A button that gives a field a value."""
    takes = json.dumps([field.name, option.value])
    id = _id(f"{field.name} {option.label}")
    return h("button", option.label, type="button", id=id, data_takes=takes, **attributes)


def _id(name: str) -> str:
    return f"field-{hashlib.sha256(ascii(name).encode()).hexdigest()[:12]}"
