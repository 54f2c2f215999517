"""The chat's one screen: it shows a `Chat`, and turns keys into its methods."""

from typing import ClassVar, Final

from rich.text import Text
from textual import events
from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widgets import Static

from meshd_nodes.face.chat import status
from meshd_nodes.face.chat.approval import DECISIONS, CardWidget
from meshd_nodes.face.chat.artifacts import ArtifactsPanel
from meshd_nodes.face.chat.attachments import AttachForm
from meshd_nodes.face.chat.changes import changes_sheet
from meshd_nodes.face.chat.chat import Chat, fresh_place
from meshd_nodes.face.chat.composer import Composer
from meshd_nodes.face.chat.models import ModelChoice
from meshd_nodes.face.chat.modes import ModeChoice
from meshd_nodes.face.chat.panels import ConversationsPanel, DevicesPanel, Panel
from meshd_nodes.face.chat.schedules import SchedulesPanel
from meshd_nodes.face.chat.search import SearchScreen
from meshd_nodes.face.chat.text_boxes import typeable
from meshd_nodes.face.chat.transcript import Transcript
from meshd_nodes.face.chat.waiting import waiting_lines, waiting_sheet

PANELS: Final[tuple[type[Panel], ...]] = (
    ConversationsPanel,
    DevicesPanel,
    SchedulesPanel,
    ArtifactsPanel,
)
_SAVE_INTERVAL: Final = 0.3


class StatusLine(Static):
    """A line of text that is redrawn only if the text differs."""

    _markup: str | None = None

    def show(self, text: Text, *, hide_if_empty: bool = False) -> None:
        if text.markup != self._markup:
            self._markup = text.markup
            self.update(Text.assemble(text))  # Only the colours of spans follow the theme.
            self.display = bool(text) or not hide_if_empty


class ChatScreen(Screen[None]):
    """Lays out the widgets, and redraws them from the `Chat` once for each burst of changes."""

    AUTO_FOCUS = "Composer"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, action, description, priority=True)
        for key, action, description in (
            ("escape", "escape", "Stop the turn"),
            ("ctrl+c", "interrupt", "Copy, or stop, or quit"),
            ("ctrl+y", "answer('allow')", "Allow the call"),
            ("ctrl+t", "answer('hour')", "Allow such calls for an hour"),
            ("ctrl+r", "answer('deny')", "Refuse the call"),
            ("ctrl+g", "resume", "Resume the queue"),
            ("ctrl+l", "panels", "Conversations and devices"),
            ("ctrl+f", "search", "Search conversations"),
            ("ctrl+n", "new", "New conversation"),
            ("ctrl+o", "unfold", "Fold or unfold all calls"),
            ("f3", "changes", "Show or undo the turn's changes"),
            ("shift+tab", "mode", "Choose the mode"),
            ("f2", "model", "Choose the model"),
            ("f4", "attach", "Attach a file"),
            ("f5", "retry", "Retry a turn that ended early"),
            ("f6", "queue", "Show the whole queue"),
            ("ctrl+end", "end", "Go to the conversation's end"),
            ("pageup", "page(-1)", "Scroll up"),
            ("pagedown", "page(1)", "Scroll down"),
        )
    ]

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self.chat = chat
        self.transcript = Transcript(chat.follower.load_earlier, chat.follower.load_later)
        self.card = CardWidget()
        self.composer = Composer()
        self._panels = [panel(chat) for panel in PANELS]
        names = ("title", "trouble", "tasks", "queue", "state", "usage", "keys")
        self._lines = {name: StatusLine(id=name) for name in names}
        self._due: set[str] = set()
        self._list_focus_due = False  # A list that was asked for takes no focus until it has rows.
        self._draft = ""  # As the chat and the composer last agreed on it.
        chat.on_change = lambda: self._redraw_soon("all")
        chat.on_token = lambda: self._redraw_soon("transcript")

    def compose(self) -> ComposeResult:
        lines = self._lines
        yield Vertical(*self._panels, id="panels")
        with Vertical(id="main"):
            yield from (
                lines["title"],
                self.transcript,
                self.card,
                lines["trouble"],
                lines["tasks"],
                lines["queue"],
            )
            yield Horizontal(lines["state"], lines["usage"], id="status")
            yield from (self.composer, lines["keys"])

    def on_mount(self) -> None:
        self._show_draft()
        self.set_interval(_SAVE_INTERVAL, self.chat.draft.save)
        self.set_interval(1, lambda: self._lines["state"].show(status.state(self.chat)))
        self.app.theme_changed_signal.subscribe(self, lambda _: self.chat.on_change())
        self.watch(self, "focused", self.chat.on_change)
        self.watch(self._lines["keys"], "virtual_size", self.chat.on_change)

    def on_screen_resume(self) -> None:
        self.card.give_time()

    def on_text_area_changed(self) -> None:
        if self._list_focus_due and self.composer.text != self._draft:  # They have typed on.
            self._back_to_composer()
        self._take_draft()

    def on_option_list_option_selected(self) -> None:
        self._back_to_composer()

    def on_key(self, event: events.Key) -> None:
        if event.character and event.is_printable and self.focused in (self.transcript, None):
            self._back_to_composer()
            self.composer.insert(event.character.strip())

    def action_send(self, interject: bool) -> None:
        self._take_draft()
        self.chat.send(interject=interject)
        self._show_draft()
        self.transcript.to_end()

    def action_take_back(self) -> None:
        self.chat.take_back()

    def action_attach(self) -> None:
        self.app.push_screen(AttachForm(self.chat))

    def action_retry(self) -> None:
        self.chat.retry()
        self.transcript.to_end()

    def action_queue(self) -> None:
        self.app.push_screen(waiting_sheet(self.chat))

    def action_end(self) -> None:
        self.chat.follower.leave_match()
        self.transcript.to_end()

    def action_resume(self) -> None:
        self.chat.resume()

    def action_new(self) -> None:
        self.chat.open(fresh_place(self.chat.place.mind))
        self._back_to_composer()

    def action_search(self) -> None:
        self._back_to_composer()
        self.app.push_screen(SearchScreen(self.chat))

    def action_unfold(self) -> None:
        self.transcript.unfold_all()

    def action_mode(self) -> None:
        head = self.chat.view.head
        choice = ModeChoice(head.mode if head.id else self.chat.draft.extras.mode)
        self.app.push_screen(choice, lambda mode: self.chat.set_mode(mode) if mode else None)

    def action_model(self) -> None:
        chat, current = self.chat, self.chat.draft.extras.model or self.chat.view.head.model
        chat.choose_model(
            lambda models: self.app.push_screen(ModelChoice(models, current), chat.set_model)
        )

    def action_changes(self) -> None:
        if self.chat.place.conversation:
            self.app.push_screen(changes_sheet(self.chat))
        else:
            self.chat.complain("This conversation has had no turn yet.")

    def action_panels(self) -> None:
        if isinstance(self.focused, Panel) or self._list_focus_due:
            return self._back_to_composer()
        self.add_class("-listing")
        self._list_focus_due = True
        self._focus_list_if_due()

    def action_escape(self) -> None:
        if self.has_class("-reviewing"):
            self.remove_class("-reviewing")
        elif self.focused is self.composer:
            self.chat.complain("")
            self.chat.stop()
        self._back_to_composer()

    def action_interrupt(self) -> None:
        if text := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(text)
            self.clear_selection()
        elif self.chat.busy and not self.chat.follower.failure:
            self.chat.stop()
        else:
            self.app.exit()

    def action_page(self, step: int) -> None:
        if isinstance(self.focused, Panel):
            raise SkipAction
        card, transcript = self.card, self.transcript
        if card.call and card.cramped and step > 0 and transcript.is_vertical_scroll_end:
            self.add_class("-reviewing")
        else:
            scrolled = card.body if self.has_class("-reviewing") else transcript
            scrolled.scroll_relative(y=step * max(1, scrolled.size.height - 2), animate=False)

    def action_answer(self, how: str) -> None:
        call, decision = self.card.call, DECISIONS[how]
        if not call:
            raise SkipAction
        if self.has_class("-listing", "-narrow"):
            self._back_to_composer()
            self.card.give_time()
        elif decision.allow and self.card.cramped:
            self.add_class("-reviewing")
            self.card.give_time()
        elif decision in call.decisions and self.card.takes_press():
            self.chat.decide(call, decision)

    def _focus_list_if_due(self) -> None:
        if self._list_focus_due and self._panels[0].can_focus:
            self._list_focus_due = False
            self.set_focus(self._panels[0])

    def _back_to_composer(self) -> None:
        self._list_focus_due = False
        self.remove_class("-listing")
        self._show_draft()
        self.set_focus(self.composer)

    def _take_draft(self) -> None:
        """Copy what was typed to the chat, unless the chat has changed the draft itself."""
        if self.chat.draft.text == self._draft != self.composer.text:
            was_empty = not self._draft
            self.chat.draft.text = self._draft = self.composer.text
            if was_empty or not self._draft:
                self.chat.on_change()

    def _show_draft(self) -> None:
        """Copy the draft to the composer, if the chat has changed it."""
        if self.chat.draft.text != self._draft:
            self.chat.draft.text = self._draft = typeable(self.chat.draft.text)
            self.composer.set_text(self._draft)

    def _redraw_soon(self, what: str) -> None:
        if not self._due:
            self.call_later(self._redraw)
        self._due.add(what)

    def _redraw(self) -> None:
        chat, lines, due, self._due = self.chat, self._lines, self._due, set()
        if "all" not in due:
            return self.transcript.show(chat.follower.shown, chat.follower.found)
        self._show_draft()
        self.transcript.show(chat.follower.shown, chat.follower.found, status.greeting(chat))
        self.card.show(chat.pending)
        for panel in self._panels:
            panel.redraw()
        self._focus_list_if_due()
        if self.focused in (self.composer, self.transcript) and not self._list_focus_due:
            self.remove_class("-listing")  # The list was left by a click or by Tab.
        focus = "" if self.focused is self.composer else "panel"
        focus = "transcript" if self.focused is self.transcript else focus
        width = lines["keys"].size.width or self.size.width - 2
        lines["title"].show(status.title(chat))
        lines["trouble"].show(status.trouble(chat), hide_if_empty=True)
        lines["tasks"].show(status.tasks(chat), hide_if_empty=True)
        lines["queue"].show(waiting_lines(chat, width - 2), hide_if_empty=True)
        lines["state"].show(status.state(chat))
        lines["usage"].show(status.usage(chat))
        lines["keys"].show(status.keys(chat, focus, width))
