"""The pieces that pages are made of."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Final
from urllib.parse import urlencode

from meshd_nodes.face.text import states
from meshd_nodes.face.text.cuts import cut
from meshd_nodes.face.web.markup import Content, Html, h
from meshd_nodes.face.web.prose import plain
from meshd_protocol.messages.links import Problem

_MOST_SENT: Final = 1024 * 1024  # Characters of one text.


def route(page: str, /, **parameters: object) -> str:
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
    return h(f"span.badge.{states.tone(state)}", dotted(states.word(state), detail))


def run_badge(state: str, exit_code: int | None) -> Html:
    return badge(state, f"exit {exit_code}" if exit_code else "")


def moment(seconds: float, *, exact: bool = False) -> Html:
    """A time, which the browser writes out in its own time zone. An `exact` one has seconds."""
    return h("time", data_at=round(seconds) if math.isfinite(seconds) else 0, data_exact=exact)


def with_commands(text: str) -> Content:
    """One of meshd's own messages, with the commands and names that it quotes set as code."""
    pieces = re.split(r"`([^`\n]+)`", text)
    return [h("code", piece) if number % 2 else piece for number, piece in enumerate(pieces)]


def problem(cause: Problem | str | None) -> Content:
    message = cause.message if isinstance(cause, Problem) else cause
    return message and h("p.problem", with_commands(message))


def empty(headline: str, *more: Content) -> Html:
    return h("div.empty", h("p.headline", headline), h("p", more))


def facts(*pairs: tuple[str, Content]) -> Html:
    return h("dl.facts", [(h("dt", name), h("dd", value)) for name, value in pairs if value])


def verbatim(text: str) -> Html:
    return h("span.verbatim", plain(text))


def block(text: str) -> Html:
    return h("pre", h("code", plain(text)))


def long_text(
    text: str,
    draw: Callable[[str], Content] = verbatim,
    *,
    lines: int = 12,
    characters: int = 1000,
    elsewhere: str = "",
) -> Content:
    """`text` as `draw` shows it. If it is long, its start, which says what follows and opens.

    Even opened it ends after a million characters, and then says so, and `elsewhere` to get all.
    """
    start, rest = cut(text, lines, characters)
    if not rest:
        return draw(text)
    most, beyond = cut(text, _MOST_SENT, _MOST_SENT)
    labels = h("span.closed", f"Show {rest}"), h("span.opened", "Show less")
    end = beyond and h("p.note", f"The page leaves out {beyond}. {elsewhere}")
    return h("div.long", h("div", draw(start)), h("details", h("summary", labels), draw(most), end))


def arguments(args: dict[str, Any]) -> Content:
    """A call's arguments, for a record of it. An approval shows them whole."""
    return long_text(as_json(args), block, lines=16, characters=2000)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=repr)


def dotted(*words: Content) -> Content:
    """The words that are not empty, with a dot between each two."""
    return [(" · " if index else "", word) for index, word in enumerate(filter(None, words))]
