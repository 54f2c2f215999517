"""The card that shows one pending call. It never takes the focus, so typing cannot answer it."""

import time
from typing import Final

from rich.text import Text
from textual import events, getters
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.timer import Timer
from textual.widgets import Button, Static

from meshd_nodes.face.chat.presses import MOMENT, GuardedApp
from meshd_nodes.face.pending import ALLOW, ALLOW_FOR_AN_HOUR, DENY, PendingCall
from meshd_nodes.face.text import approvals
from meshd_nodes.face.text.card_changes import CardChanges
from meshd_protocol.text import one_line

_DIFF_COLOURS: Final = {"+": "green", "-": "red", "@": "cyan"}
DECISIONS: Final = {"allow": ALLOW, "hour": ALLOW_FOR_AN_HOUR, "deny": DENY}  # By button.
_BUTTONS: Final = {"allow": "^Y Allow", "hour": "^T Allow for 1 h", "deny": "^R Refuse"}


class _DecisionButton(Button, can_focus=False):
    app = getters.app(GuardedApp)

    def on_mount(self) -> None:
        self.active_effect_duration = 0  # During that effect, a click would be dropped in silence.

    def on_click(self, event: events.Click) -> None:
        self.app.takes(event)


class CardWidget(Vertical):
    """Shows one of the pending calls, with a button for each decision.

    A press counts only once the card has been in sight, unchanged, for a moment.
    """

    app = getters.app(GuardedApp)

    def __init__(self) -> None:
        super().__init__()
        self.call: PendingCall | None = None
        self.body = VerticalScroll(can_focus=False)
        self._whole = Static()
        self._hint = Static(id="more")
        self._changes = CardChanges()
        self._since = 0.0
        self._settling: Timer | None = None

    def compose(self) -> ComposeResult:
        with self.body:
            yield self._whole
        with Horizontal():
            for name, label in _BUTTONS.items():
                yield _DecisionButton(
                    label, id=name, compact=True, action=f"screen.answer('{name}')"
                )
            yield self._hint

    def on_mount(self) -> None:
        self.watch(self.body, "virtual_size", self._say_what_is_hidden)
        self.watch(self.body, "scroll_y", self._say_what_is_hidden)

    def on_resize(self) -> None:
        self.call_after_refresh(self._say_what_is_hidden)

    def on_show(self) -> None:
        self.give_time()

    @property
    def ready(self) -> bool:
        """Whether a press would count now."""
        return self.call is not None and time.monotonic() - self._since > MOMENT

    @property
    def cramped(self) -> bool:
        """Whether some of the call is out of sight, and the card could be larger."""
        return self.body.max_scroll_y > 0 and not self.screen.has_class("-reviewing")

    def give_time(self) -> None:
        """Ignore presses for a moment, since the call or more of it has just come into sight."""
        self._since = time.monotonic()
        self.add_class("-settling")
        if self._settling:
            self._settling.stop()
        self._settling = self.set_timer(MOMENT, lambda: self.remove_class("-settling"))

    def takes_press(self) -> bool:
        """Whether the latest press counts.

        Each press begins the wait anew, so a key that is held or drummed answers only one call.
        """
        settled = self.app.pressed_at - self._since > MOMENT
        self.give_time()
        if not settled:
            self.app.ignore("too soon. Read the call, then press once")
        return settled

    def show(self, calls: list[PendingCall]) -> None:
        """Show the first of `calls`, unless the one that is being read is still among them."""
        shown = self.call and self.call.key
        # The one being read stays, whatever else comes.
        kept = (call for call in calls if call.key == shown and call.answerable)
        self.call = call = next(kept, calls[0] if calls else None)
        self.display = bool(call)
        self.border_subtitle = f"{len(calls) - 1} more waiting" if len(calls) > 1 else ""
        if (call and call.key) == shown:
            return
        self.screen.remove_class("-reviewing")
        if call:
            self.give_time()
            self.border_title = "Approve?" if call.question else "Approve? From outside this chat"
            changed = Text(self._changes.notice(call), "bold red")
            self._whole.update(Text("\n").join(filter(None, (changed, _text(call)))))
            self.body.scroll_home(animate=False)
            for button in self.query(Button):
                button.display = DECISIONS[str(button.id)] in call.decisions

    def _say_what_is_hidden(self) -> None:
        below = round(self.body.max_scroll_y - self.body.scroll_y)
        self._hint.update(
            f"PgDn: {below} more {'lines' if below > 1 else 'line'}" if below > 0 else ""
        )


def _text(call: PendingCall) -> Text:
    facts = approvals.facts(call)
    if call.note:
        facts.append(one_line(call.note))
    if not call.answerable:
        facts.append(one_line(f"This device is not an approver there. Answer it on {call.peer}."))
    told = Text("\n".join(facts), "dim")
    told.highlight_words(["NOT SANDBOXED", "ONLINE", "MAY WRITE .git"], "not dim bold red")
    is_diff = call.pending.call.tool in ("write_file", "edit_file")
    lines = [
        Text.assemble(
            ("│ ", "dim"), (line.expandtabs(4), _DIFF_COLOURS.get(line[:1], "") if is_diff else "")
        )
        for line in approvals.content(call)
    ]
    if arguments := approvals.exact_arguments(call):
        lines.append(Text(arguments, "dim"))
    return Text("\n").join([Text(approvals.headline(call), "bold"), told, *lines])
