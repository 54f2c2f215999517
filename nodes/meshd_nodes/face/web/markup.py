"""Building HTML in which every plain string is text, with its invisible characters spelt out.

h("a.button", "Open", href=url, aria_current=is_open and "page")
"""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from meshd_protocol.text import one_line, printable


class Html(str):
    """Markup that is safe as it stands."""


Content: TypeAlias = "str | bool | Iterable[Content] | None"


def h(selector: str, /, *children: Content, **attributes: object) -> Html:
    """An element. `selector` is a tag and its classes. False and None are left out everywhere."""
    tag, *classes = selector.split(".")
    written = "".join(
        f' {name.replace("_", "-")}="{"" if value is True else escape(one_line(str(value)))}"'
        for name, value in {"class": " ".join(classes) or None, **attributes}.items()
        if value is not None and value is not False
    )
    end = "" if tag in ("input", "img") else f"</{tag}>"
    return Html(f"<{tag}{written}>{render(children)}{end}")


def render(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(escape(printable(content), quote=False))
    if content is None or isinstance(content, bool):
        return Html()
    return Html("".join(map(render, content)))
