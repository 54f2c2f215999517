"""The pieces that pages are made of."""

import json
import math
from collections.abc import Iterable
from typing import Any, Final
from urllib.parse import urlencode

from meshd_nodes.face.web.markup import Content, Html, h
from meshd_protocol.messages.links import Problem

_ARGUMENTS_SHOWN: Final = 4000
_TONES: Final = {
    **dict.fromkeys(("succeeded", "done", "online", "active", "complete", "passed"), "good"),
    **dict.fromkeys(("running", "stopping", "queued", "planned", "working"), "busy"),
    **dict.fromkeys(("waiting", "stale", "held", "exhausted", "interrupted"), "warn"),
    **dict.fromkeys(("outdated", "unfinished"), "warn"),
    **dict.fromkeys(("failed", "timed_out", "lost", "rejected", "expired", "unreachable"), "bad"),
}


def route(page: str, **parameters: object) -> str:
    """The address of a page, without the parameters that are empty."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"#/{page}?{query}" if query else f"#/{page}"


def slot(id: str, subject: str = "", selector: str = "div", **attributes: object) -> Html:
    """A place for `Screen.fill`. It keeps what it holds for as long as its subject is the same."""
    return h(selector, id=id, data_slot=subject, **attributes)


def live(id: str, subject: str = "", selector: str = "div") -> Content:
    """A slot, under a place for the failure of whatever fills it."""
    return slot(f"{id}-problem", subject, role="alert"), slot(id, subject, selector)


def sheet(title: str, *content: Content) -> Html:
    """The frame of an ordinary page."""
    return h(
        "div.scroller", h("div.sheet", h("h1", title), content), id=f"sheet-{title}", tabindex=-1
    )


def doing(action: str, **arguments: object) -> dict[str, Any]:
    """The attributes of a control that runs one of the pages' actions."""
    return {"data_do": action, "data_with": json.dumps(arguments)}


def button(label: str, action: str, kind: str = "", /, **arguments: object) -> Html:
    return h(f"button.{kind}", label, type="button", **doing(action, **arguments))


def asking_button(
    label: str, question: str, action: str, kind: str = "", /, **arguments: object
) -> Html:
    """A button for what cannot be undone. Its action runs once the person agrees to `question`."""
    attributes = doing(action, **arguments)
    return h(f"button.{kind}", label, type="button", data_confirm=question, **attributes)


def options(choices: Iterable[str], chosen: str) -> Content:
    return [h("option", each, value=each, selected=each == chosen) for each in choices]


def badge(state: str, detail: str = "") -> Html:
    text = state.replace("_", " ") + (f" · {detail}" if detail else "")
    return h(f"span.badge.{_TONES.get(state, 'plain')}", text)


def run_badge(state: str, exit_code: int | None) -> Html:
    return badge(state, f"exit {exit_code}" if exit_code else "")


def moment(seconds: float) -> Html:
    """A time, which the browser writes out in its own time zone."""
    return h("time", data_at=round(seconds) if math.isfinite(seconds) else 0)


def problem(cause: Problem | str | None) -> Content:
    message = cause.message if isinstance(cause, Problem) else cause
    return message and h("p.problem", message)


def empty(headline: str, *more: Content) -> Html:
    return h("div.empty", h("p.headline", headline), h("p", more))


def facts(*pairs: tuple[str, Content]) -> Html:
    return h("dl.facts", [(h("dt", name), h("dd", value)) for name, value in pairs if value])


def arguments(args: dict[str, Any]) -> Html:
    """The start of a call's arguments, for a record of it. An approval shows them whole."""
    text = as_json(args)
    if (excess := len(text) - _ARGUMENTS_SHOWN) > 0:
        text = f"{text[:_ARGUMENTS_SHOWN]}\n… and {excess:,} more characters"
    return h("pre.arguments", h("code", text), tabindex=0)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=repr)


def dotted(*words: Content) -> Content:
    """The words that are not empty, with a dot between each two."""
    return [(" · " if index else "", word) for index, word in enumerate(filter(None, words))]
