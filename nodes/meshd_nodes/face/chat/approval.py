"""The card that shows one waiting call. It never takes the focus, so typing cannot answer it."""

import time
from typing import Final

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Button, Static

from meshd_nodes.face import describing
from meshd_nodes.face.chat.asks import Ask
from meshd_protocol.text import one_line

_TIME_TO_SEE: Final = 0.4  # A key pressed twice must not answer the next call too.
_DIFF_COLOURS: Final = {"+": "green", "-": "red", "@": "cyan"}
_BUTTONS: Final = {"allow": "^Y Allow", "hour": "^T Allow for 1 h", "deny": "^R Refuse"}


class Card(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self.ask: Ask | None = None
        self.body = VerticalScroll(can_focus=False)
        self._whole = Static()
        self._hint = Static(id="more")
        self._since = 0.0

    def compose(self) -> ComposeResult:
        with self.body:
            yield self._whole
        with Horizontal():
            for name, label in _BUTTONS.items():
                button = Button(label, id=name, compact=True, action=f"screen.answer('{name}')")
                button.can_focus = False
                yield button
            yield self._hint

    def on_mount(self) -> None:
        self.watch(self.body, "virtual_size", self._say_what_is_hidden)
        self.watch(self.body, "scroll_y", self._say_what_is_hidden)

    def on_resize(self) -> None:
        self.call_after_refresh(self._say_what_is_hidden)

    @property
    def ready(self) -> bool:
        return self.ask is not None and time.monotonic() - self._since > _TIME_TO_SEE

    @property
    def cramped(self) -> bool:
        """Some of the call is out of sight, and the card could be larger."""
        return self.body.max_scroll_y > 0 and not self.screen.has_class("-reviewing")

    def give_time(self) -> None:
        """More of the call has just come into sight."""
        self._since = time.monotonic()

    def show(self, asks: list[Ask]) -> None:
        shown = self.ask and self.ask.key
        # The one being read stays, whatever else comes.
        kept = (ask for ask in asks if ask.key == shown and ask.answerable)
        self.ask = ask = next(kept, asks[0] if asks else None)
        self.display = bool(ask)
        self.border_subtitle = f"{len(asks) - 1} more waiting" if len(asks) > 1 else ""
        if (ask and ask.key) == shown:
            return
        self.screen.remove_class("-reviewing")
        if ask:
            self.give_time()
            self.border_title = "Approve?" if ask.question else "Approve? From outside this chat"
            self._whole.update(_text(ask))
            self.body.scroll_home(animate=False)
            for button in self.query(Button):
                button.display = ask.answerable and (button.id != "hour" or ask.may_last)

    def _say_what_is_hidden(self) -> None:
        below = round(self.body.max_scroll_y - self.body.scroll_y)
        self._hint.update(f"PgDn: {below} more line{'s' * (below > 1)}" if below > 0 else "")


def _text(ask: Ask) -> Text:
    call = ask.call()
    facts = describing.facts(call)
    if ask.question and ask.question.note:
        facts.append(one_line(ask.question.note))
    if not ask.answerable:
        facts.append(one_line(f"This device is not an approver there. Answer it on {ask.peer}."))
    told = Text("\n".join(facts), "dim")
    told.highlight_words(["NOT SANDBOXED", "ONLINE", "MAY WRITE .git"], "not dim bold red")
    is_diff = call["tool"] in ("write_file", "edit_file")
    lines = [
        Text.assemble(
            ("│ ", "dim"), (line.expandtabs(4), _DIFF_COLOURS.get(line[:1], "") if is_diff else "")
        )
        for line in describing.content(call)
    ]
    if ask.mind != "local" and call["preview"]:
        lines.append(Text(describing.exact_arguments(call), "dim"))
    return Text("\n").join([Text(describing.headline(call), "bold"), told, *lines])
