"""A list to choose from, whose rows may come, go and move while a person aims at one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rich.text import Text
from textual import events, getters
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from meshd_nodes.face.chat.presses import GuardedApp, Lines
from meshd_nodes.face.text.cuts import Window

T = TypeVar("T")


class Row(NamedTuple):
    """One line of a list. Without `choose`, the cursor passes over it."""

    key: str  # The cursor stays on it when rows move.
    text: Text
    choose: Callable[[], object] | None = None
    wraps: bool = False
    stays: bool = False  # Choosing it does not leave the list.


class _Option(Option):
    """Carries its row, since the list may change before a selection is handled."""

    def __init__(self, row: Row) -> None:
        super().__init__(row.text, disabled=not row.choose)
        self.row = row


class Choices(OptionList):
    """A list of `Row`s that ignores a click on a line that has just changed."""

    app = getters.app(GuardedApp)

    def __init__(self, reload: Callable[[], object] = lambda: None) -> None:
        """`reload` fetches and shows the rows again, once the person has asked for more."""
        super().__init__(markup=False)
        self._reload = reload
        self.keys: list[str] = []
        self._drawn: object = None

    def show(self, rows: Iterable[Row]) -> None:
        """Replace the rows. The cursor stays with its row, and the list does not scroll."""
        rows = list(rows)
        drawn = [(row.key, row.text.markup) for row in rows]
        if drawn == self._drawn:
            return
        at = None if self.highlighted is None else self.keys[self.highlighted]
        before, scrolled = self._keys_in_sight(), self.scroll_y
        self._drawn, self.keys = drawn, [row.key for row in rows]
        self.set_options(map(_Option, rows))
        self.highlighted = self.keys.index(at) if at in self.keys else None
        self.scroll_target_y = self.scroll_y = scrolled
        self.app.changed_lines(self, before, self._keys_in_sight())

    def paged(
        self, window: Window, found: Sequence[T], row: Callable[[T], Row], total: int | None = None
    ) -> Iterator[Row]:
        """The rows that `window` shows of `found`, and one that says what is left out, for more."""

        def more() -> None:
            window.shown = window.wider
            self.highlighted = (self.highlighted or 1) - 1  # The new rows come below the cursor.
            self._reload()

        yield from map(row, found[: window.shown])
        if note := window.left_out(len(found), total):
            line = Text(f"  {note} {'More…' if window.can_widen else ''}", "dim")
            choose = more if window.can_widen else None
            yield Row(f"more {id(window)}", line, choose, wraps=True, stays=True)

    def on_click(self, event: events.Click) -> None:
        self.app.takes(event)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if isinstance(event.option, _Option) and event.option.row.choose:
            if event.option.row.stays:
                event.stop()
            event.option.row.choose()

    def _keys_in_sight(self) -> Lines:
        """The key of the row on each visible line, found by its style as for a click."""
        styles = ((y, each.style) for y in range(self.size.height) for each in self.render_line(y))
        metas = ((y, style.meta) for y, style in styles if style)
        return {y: self.keys[meta["option"]] for y, meta in metas if "option" in meta}
