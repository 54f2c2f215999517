"""A press counts only for the control that it was meant for.

A key that acts counts once, however it is doubled or held. A click counts only if its place has
shown the same control for a moment. An ignored press is always told.
"""

import math
import time
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Final, NamedTuple, TypeVar

from textual import events
from textual.app import App
from textual.binding import BindingType
from textual.geometry import Region
from textual.screen import ModalScreen, Screen
from textual.widget import Widget

T = TypeVar("T")
Lines = Mapping[int, object]  # What each line in sight stands for, from the top of its widget.
MOMENT: Final = 0.8  # Longer than a slow double press, and than the wait before a key repeats.
_HELD: Final = 0.12  # A terminal tells a held key from presses only by its rate.
_SINGLE_KEYS: Final = ("enter", "escape", "ctrl+c")  # Each changes what the next one would do.
_TOLD_FOR: Final = 2.0


class Modal(ModalScreen[T]):
    """A dialogue that Esc closes."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "Close")]
    single_keys: Collection[str] = ()  # Its own keys that count once.


class _SingleKey(NamedTuple):
    key: str
    counted: float
    seen: float


class GuardedApp(App[None]):
    """An application that drops doubled keys, and knows when each place last changed.

    It sees screens, buttons and lists move. A widget whose lines change calls `changed_lines`, and
    asks `takes` before it acts on a click.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pressed_at = 0.0  # When the latest key or mouse button went down.
        self._single: _SingleKey | None = None
        self._places: dict[Widget, Region] = {}
        self._changes: dict[Region, float] = {}
        self._told = -math.inf

    def on_load(self) -> None:
        self.screen_change_signal.subscribe(self, self._note_screen, immediate=True)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            self.pressed_at = event.time
            if self._repeats(event):
                return self.ignore("pressed twice")
        elif isinstance(event, events.Paste):
            self._single = None
        await super().on_event(event)

    def changed(self, region: Region) -> None:
        """Note that this part of the screen now stands for something else."""
        now = time.monotonic()
        self._changes = {each: at for each, at in self._changes.items() if now - at < 10 * MOMENT}
        self._changes[region] = now

    def changed_lines(self, widget: Widget, before: Lines, after: Lines) -> None:
        x, top, width, _ = widget.content_region
        for y in before.keys() | after.keys():
            if before.get(y) != after.get(y):
                self.changed(Region(x, top + y, width, 1))

    def settled(self, x: int, y: int, when: float) -> bool:
        """Whether, at the time `when`, this cell had not changed for a moment."""
        changes = (at for region, at in self._changes.items() if region.contains(x, y))
        return when - max(changes, default=-math.inf) > MOMENT

    def takes(self, click: events.Click) -> bool:
        """Whether a click counts. If not, the widget's base classes do not get it either."""
        if self.settled(click.screen_x, click.screen_y, self.pressed_at):
            return True
        click.prevent_default().stop()
        self.ignore("this has just changed")
        return False

    def ignore(self, why: str) -> None:
        """Tell the person that a press was ignored, unless that has just been told."""
        if time.monotonic() - self._told > _TOLD_FOR:
            self._told = time.monotonic()
            self.notify(f"Ignored: {why}", severity="warning", timeout=_TOLD_FOR)

    def _repeats(self, event: events.Key | events.MouseDown) -> bool:
        key, now, last = (
            event.key if isinstance(event, events.Key) else "",
            event.time,
            self._single,
        )
        if last and last.key == key and (now - last.counted < MOMENT or now - last.seen < _HELD):
            self._single = last._replace(seen=now)
            return True
        own = self.screen.single_keys if isinstance(self.screen, Modal) else ()
        self._single = _SingleKey(key, now, now) if key in (*_SINGLE_KEYS, *own) else None
        return False

    def _note_screen(self, screen: Screen[Any]) -> None:
        self.changed(self.size.region)
        screen.screen_layout_refresh_signal.unsubscribe(self)
        screen.screen_layout_refresh_signal.subscribe(self, self._note_places, immediate=True)

    def _note_places(self, screen: Screen[Any]) -> None:
        if screen.is_active:
            places = {each: each.region for each in screen.query("Button, Choices")}
            for _, region in places.items() ^ self._places.items():
                self.changed(region)
            self._places = places
