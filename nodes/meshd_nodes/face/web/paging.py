"""The list that shows its first rows, says what it leaves out, and shows more on request."""

import re
from collections.abc import Callable, Sequence
from typing import Final, TypeVar

from meshd_nodes.face.text.cuts import Window
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.parts import route
from meshd_nodes.face.web.screen import Screen

T = TypeVar("T")
_SHOWN: Final = "-shown"


def lengths(screen: Screen) -> dict[str, str]:
    """The parameters that say how long the page's lists are, for a link that keeps them so."""
    return {name: n for name, n in screen.location.parameters.items() if name.endswith(_SHOWN)}


class Pager:
    """One list of a page. Its length is kept in the address, under its `name`.

    Ask for `limit` rows, and give all that came to `list`. `most` is the highest limit that the
    query takes. A row needs an id, so that it stays in its place when others come.
    """

    def __init__(self, screen: Screen, name: str, first: int = 50, most: int = 1000) -> None:
        self._location, self._name, self._parameter = screen.location, name, name + _SHOWN
        asked = self._location.parameters.get(self._parameter, "")
        self._window = Window(int(asked) if re.fullmatch("[1-9][0-9]{0,8}", asked) else first, most)
        self.shown, self.limit = self._window.shown, self._window.limit

    def list(
        self,
        found: Sequence[T],
        row: Callable[[T], Content],
        *,
        total: int | None = None,
        beyond: Content = None,
        frame: str = "div.list",
    ) -> Content:
        """The rows in their `frame`, and what is left out. With no rows it is None.

        `beyond` is the way on when the list can grow no further: a link, or the words of a command.
        """
        if not found:
            return None
        rows = h(frame, map(row, found[: self.shown]), id=f"{self._name}-list")
        note = self._window.left_out(len(found), total)
        way_on = self._more() if self._window.can_widen else beyond
        return rows, note and h("p.more", h("span", note), way_on, id=f"{self._name}-rest")

    def _more(self) -> Content:
        parameters = {**self._location.parameters, self._parameter: self._window.wider}
        address = route(self._location.page, **parameters)
        return h("a.button", "Show more", href=address, id=f"{self._name}-more", data_more=True)
