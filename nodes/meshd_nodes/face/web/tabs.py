"""The tabs. On a phone the first few stand in the bar, and the rest under "More"."""

from typing import Final

from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.pages import PAGES
from meshd_nodes.face.web.parts import route, slot

_IN_THE_BAR: Final = 4
_DOTS: Final = "M4 11h2v2H4zM11 11h2v2h-2zM18 11h2v2h-2z"


def tabs(current: str) -> Content:
    links = [_tab(name, current) for name in PAGES]
    more = h("button", _icon(_DOTS), h("span", "More"), id="tab-more", popovertarget="more-pages")
    return links[:_IN_THE_BAR], more, h("div", links[_IN_THE_BAR:], id="more-pages", popover=True)


def _tab(name: str, current: str) -> Content:
    return h(
        "a",
        _icon(PAGES[name].icon),
        h("span", PAGES[name].title),
        slot(f"{name}-badge", selector="span.count"),
        id=f"tab-{name}",
        href=route(name),
        aria_current=name == current and "page",
    )


def _icon(path: str) -> Content:
    return h("svg", h("path", d=path), viewBox="0 0 24 24", aria_hidden="true")
