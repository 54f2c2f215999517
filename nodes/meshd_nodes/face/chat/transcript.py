"""The transcript. It is lines and not widgets, and only its end is rendered until one scrolls."""

from bisect import bisect_right
from collections.abc import Callable
from typing import ClassVar, Final, NamedTuple

from rich.style import Style
from rich.text import Text
from textual import events, getters
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from meshd_nodes.face.chat.items import Drawing
from meshd_nodes.face.chat.presses import GuardedApp
from meshd_nodes.face.excerpts import Excerpt
from meshd_nodes.face.view import Item, ToolUse, View

_BATCH: Final = 30  # Items.
_BLANK: Final = Strip([])

Key = tuple[type, str]


class _Drawn(NamedTuple):
    item: Item
    how: tuple[bool, bool]
    lines: list[Strip]


def _key(item: Item) -> Key:
    return type(item), item.id


class Transcript(ScrollView, can_focus=True):
    """Shows a `View`'s items. It follows the end, unless the person has scrolled away.

    An item is rendered again only if it, its folding or the width has changed.
    """

    app = getters.app(GuardedApp)
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "choose(-1)", "Previous call"),
        Binding("down", "choose(1)", "Next call"),
        Binding("enter,space", "fold", "Fold or unfold"),
    ]

    def __init__(self, load_earlier: Callable[[], None], load_later: Callable[[], None]) -> None:
        super().__init__()
        self._load_earlier, self._load_later = load_earlier, load_later
        self._found: Excerpt | None = None
        self._match: Key | None = None
        self._view, self._greeting = View(), Text()
        self._drawing = Drawing(0, dark=True)
        self._drawn: dict[Key, _Drawn] = {}
        self._rows: list[Strip] = []
        self._starts: list[int] = []  # The first row of each item in `_drawn`.
        self._at_end = True
        self._placing = False
        self._all_unfolded = False
        self._toggled: set[Key] = set()
        self._chosen: Key | None = None

    def show(self, view: View, found: Excerpt | None, greeting: Text | None = None) -> None:
        """With `found`, it opens at that match."""
        match = next(map(_key, filter(found.is_match, view.items)), None) if found else None
        if view.head.id != self._view.head.id or (match, not found) != (
            self._match,
            not self._found,
        ):
            self._drawn, self._starts = {}, []
            self._toggled, self._chosen, self._at_end = set(), None, not found
        self._found, self._match = found, match
        self._view, self._greeting = view, self._greeting if greeting is None else greeting
        self._lay_out()

    def to_end(self) -> None:
        self._at_end = not self._goes_on
        self._lay_out()

    def unfold_all(self) -> None:
        self._all_unfolded, self._toggled = not self._all_unfolded, set()
        self._lay_out()

    def action_fold(self) -> None:
        if self._chosen:
            self._toggled ^= {self._chosen}
            self._lay_out()
            self._reveal(self._chosen)

    def action_choose(self, step: int) -> None:
        calls = [key for key in self._drawn if key[0] is ToolUse]
        index = calls.index(self._chosen) + step if self._chosen in calls else len(calls) - 1
        if not 0 <= index < len(calls):
            return self.scroll_relative(y=step, animate=False)
        self._chosen = calls[index]
        self._lay_out()
        self._reveal(calls[index])

    def on_focus(self) -> None:
        self.action_choose(0)

    def on_blur(self) -> None:
        self._chosen = None
        self._lay_out()

    def on_click(self, event: events.Click) -> None:
        if (key := self._calls_in_sight().get(event.y)) and self.app.takes(event):
            self._toggled ^= {key}
            self._lay_out()
            self._reveal(key)

    def on_resize(self) -> None:
        self._lay_out()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._placing and new_value <= self.max_scroll_y:
            self._at_end = new_value == self.max_scroll_y and not self._goes_on
            if new_value < self.size.height or self._goes_on:
                self.call_later(self._lay_out)

    def render_line(self, y: int) -> Strip:
        row = y + self.scroll_offset.y
        line = self._rows[row] if row < len(self._rows) else _BLANK
        if self.text_selection and (span := self.text_selection.get_span(row)):
            start, end = span[0], len(line.text) if span[1] < 0 else span[1]
            text = Text.assemble(*((each.text, each.style or "") for each in line), end="")
            text.stylize(Style(reverse=True), start, end)
            line = Strip(text.render(self.app.console))
        line = line.crop_extend(0, self.size.width, None).apply_style(self.rich_style)
        return line.apply_offsets(0, row)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(row.text.rstrip() for row in self._rows)), "\n"

    @property
    def _goes_on(self) -> bool:
        """Whether the conversation has items after those of the view."""
        return bool(self._found and not self._found.reaches_end)

    def _calls_in_sight(self) -> dict[int, Key]:
        """The visible tool calls, by the line of each one's heading."""
        top = self.scroll_offset.y
        starts = zip(self._drawn, self._starts, strict=True)
        calls = {start - top: key for key, start in starts if key[0] is ToolUse}
        return {y: key for y, key in calls.items() if 0 <= y < self.size.height}

    def _reveal(self, key: Key) -> None:
        start = self._starts[list(self._drawn).index(key)]
        if not self.scroll_offset.y <= start < self.scroll_offset.y + self.size.height:
            self.scroll_to(y=start, animate=False, immediate=True)

    def _lay_out(self) -> None:
        """Draw enough items to fill the window, keeping the line at its top in place."""
        width, dark = self.scrollable_content_region.width, self.app.current_theme.dark
        if width <= 0:
            return
        keys, top, calls = list(self._drawn), self.scroll_offset.y, self._calls_in_sight()
        index = max(0, bisect_right(self._starts, top) - 1)
        anchor, within = (keys[index], top - self._starts[index]) if keys else (self._match, -1)
        if (width, dark) != (self._drawing.width, self._drawing.dark):
            self._drawing, self._drawn = Drawing(width, dark=dark), {}
        items = self._view.items
        count = _BATCH
        if not self._at_end and (start := keys[0] if keys else self._match):
            first = next((n for n, item in enumerate(items) if _key(item) == start), 0)
            count = len(items) - first
        while True:
            self._draw(items[max(0, len(items) - count) :])
            starts = dict(zip(self._drawn, self._starts, strict=True))
            end = max(0, len(self._rows) - self.size.height)
            top = end if self._at_end or anchor not in starts else starts[anchor] + within
            if top >= self.size.height or count >= len(items):
                break
            count += _BATCH
        if top < self.size.height:
            self._load_earlier()
        elif top >= end - self.size.height:
            self._load_later()
        self._placing = True
        self.virtual_size = Size(width, len(self._rows))
        self.scroll_target_y = self.scroll_y = min(top, end)
        self._placing = False
        self.app.changed_lines(self, calls, self._calls_in_sight())
        self.refresh()

    def _draw(self, items: list[Item]) -> None:
        known, self._drawn, self._starts = self._drawn, {}, []
        self._rows = [] if items else self._drawing.lines(self._greeting)
        after_call = False
        for item in items:
            key = _key(item)
            how = (self._all_unfolded != (key in self._toggled), key in (self._chosen, self._match))
            drawn = known.get(key)
            if not drawn or drawn.how != how or (drawn.item is not item and drawn.item != item):
                drawn = _Drawn(item, how, self._drawing.item(item, unfolded=how[0], chosen=how[1]))
            if key in self._drawn or not drawn.lines:
                continue
            is_call = isinstance(item, ToolUse)
            if not (is_call and after_call):
                self._rows.append(_BLANK)
            self._drawn[key], after_call = drawn, is_call
            self._starts.append(len(self._rows))
            self._rows += drawn.lines
        self._rows.append(_BLANK)
