"""Drawing any form of face/forms/ in the terminal, and sending it."""

from functools import partial
from typing import Any, ClassVar, Final

import anyio
from attrs import evolve
from rich.text import Text
from textual.actions import SkipAction
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.form_rows import FieldRow
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.forms.fields import Field, Values
from meshd_nodes.face.forms.form import RESUMED, Accepted, Draft, Form, Refused, Which, refilled
from meshd_nodes.face.forms.lookup import Listings
from meshd_nodes.face.forms.table import FORMS, form_of
from meshd_nodes.face.text.values import local_zone
from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line, printable

_PAUSE: Final = 0.2  # Without typing, after which the fields follow it.
_RETRY: Final = 2.0


def go_to(app: App[Any], chat: Chat, mind: str, conversation: str) -> None:
    """Open a conversation, and close all dialogues."""

    def close_all() -> None:
        while isinstance(app.screen, ModalScreen):
            app.pop_screen()

    chat.open(OpenConversation(mind, conversation))
    app.call_later(close_all)


class FormScreen(Modal[Accepted]):
    """A form whose draft is on the disk until it is accepted. `given` is filled in."""

    DEFAULT_CSS = """
    FormScreen { align: center middle; }
    FormScreen > Vertical {
        width: 100; max-width: 96%; height: 90%; padding: 0 1; border: round $primary;
    }
    FormScreen FieldRow { margin-bottom: 1; }
    FormScreen.-short FieldRow { margin-bottom: 0; }
    FormScreen #about { height: 3; color: $text-muted; border-top: solid $foreground 15%; }
    FormScreen #told { max-height: 50%; overflow-y: auto; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("ctrl+s", "submit", "Send the form"),
        ("ctrl+o", "suggest", "Choose a suggestion"),
        # With priority, or the keys that follow at once would go to the field before.
        Binding("tab", "app.focus_next", "Next field", priority=True),
        Binding("shift+tab", "app.focus_previous", "Previous field", priority=True),
        Binding("enter", "leave_line", "Next field", priority=True),
        Binding("ctrl+r", "discard", "Discard the draft", priority=True),
    ]
    single_keys = ("ctrl+s", "ctrl+r")

    def __init__(self, chat: Chat, which: Which, given: Values | None = None) -> None:
        super().__init__()
        self._chat, self._which, self._given = chat, which, given or {}
        self._draft: Draft | None = None
        self._problems: dict[str, str] = {}
        earlier = chat.storage.form_draft(which)
        if earlier and FORMS[which.form].continues(earlier, self._given):
            self._draft, self._problems = refilled(earlier, self._given)
        self._kept = self._draft
        self._listings: Listings = {}
        self._rows: dict[str, FieldRow] = {}
        self._list = VerticalScroll(can_focus=False)
        self._about, self._told = Static(id="about"), Static("Loading…", id="told")
        self._due = anyio.Event()
        self._sending = self._discarding = False

    def compose(self) -> ComposeResult:
        frame, verb = Vertical(self._list, self._told, self._about), FORMS[self._which.form].verb
        frame.border_title = Text(one_line(FORMS[self._which.form].title(self._which.key)))
        frame.border_subtitle = f"^S {verb.lower()} · Tab next · ^R discard · Esc close"
        yield frame

    def on_mount(self) -> None:
        self.run_worker(self._follow_typing())
        self.set_interval(_PAUSE, self._keep)

    def on_unmount(self) -> None:
        self._keep()

    def on_descendant_focus(self) -> None:
        self._show_about()

    def action_leave_line(self) -> None:
        if len(self._rows) == 1 or not isinstance(self.focused, Input):
            raise SkipAction
        self.focus_next()

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_suggest(self) -> None:
        if not ((row := self._focused_row()) and row.field.kind in ("line", "text")):
            return
        if len(options := row.field.options) == 1:
            self._take(row, options[0].value)
        elif options:
            self.app.push_screen(SuggestionChoice(row.field), partial(self._take, row))

    def action_discard(self) -> None:
        if self._discarding:
            self._draft = self._kept = None
            self._chat.storage.save_form_draft(self._which, None)
            self.dismiss()
        else:
            self._discarding = True
            self._tell("Discard what you have typed? Press Ctrl-R again.", "bold yellow")

    def action_submit(self) -> None:
        if self._draft and not self._sending:
            self._sending = True
            self.run_worker(self._submit())

    async def _submit(self) -> None:
        for row in self._rows.values():  # The last keys may not have been passed on yet.
            row.take_value()
        if not (sent := self._draft):
            return None
        self._chat.storage.save_form_draft(self._which, sent)
        self._tell("Sending…", "dim")
        try:
            outcome = await self._form().submit(sent)
        except MeshError as error:
            outcome = Refused(sent, error.message)
        if isinstance(outcome, Refused):
            await self._refuse(outcome, sent)
        elif outcome.opens == "nothing":
            self._tell(outcome.say)
        else:
            return self._accept(outcome)
        self._sending = False

    async def _refuse(self, refused: Refused, sent: Draft) -> None:
        typed = (self._draft or sent).values
        since = {name: text for name, text in typed.items() if text != sent.values.get(name)}
        self._draft = evolve(refused.draft, values=refused.draft.values | since)
        self._problems = dict(refused.problems)
        self._tell(refused.message, "red")
        for name, row in self._rows.items():
            row.put(self._draft.values.get(name, ""))
            row.show(row.field, self._problems.get(name, ""))
        if wrong := next((row for name, row in self._rows.items() if name in self._problems), None):
            wrong.control.focus(scroll_visible=False)
            self.call_after_refresh(wrong.scroll_visible, animate=False)
        self._due.set()

    def _accept(self, outcome: Accepted) -> None:
        app, self._draft, self._kept = self.app, None, None
        self._chat.storage.save_form_draft(self._which, None)
        self._chat.polls.hurry()
        if outcome.say:
            app.notify(one_line(outcome.say), markup=False)
        if outcome.warning:
            app.notify(one_line(outcome.warning), severity="warning", timeout=60, markup=False)
        if outcome.opens in ("schedule", "list"):
            self.dismiss(outcome)
        else:
            go_to(app, self._chat, self._which.mind, outcome.key)

    async def _follow_typing(self) -> None:
        greeting = RESUMED if self._draft else ""
        failed = True  # What is told is then about the drawing, and goes with the next.
        while True:
            self._due = anyio.Event()
            try:
                await self._draw()
            except MeshError as error:
                self._tell(error.message, "red")
                failed = True
                await anyio.sleep(_RETRY)
                continue
            if failed:
                self._tell(greeting, "dim")
                failed = False
            await self._due.wait()
            await anyio.sleep(_PAUSE)

    async def _draw(self) -> None:
        form = self._form()
        if not self._draft:
            self._draft = await form.begin({"zone": local_zone(), **self._given})
            self._kept = self._draft
        fields, values = await form.fields(self._draft.values), self._values()
        with self.app.batch_update():
            await self._show(fields, values)
        self._show_about()

    async def _show(self, fields: list[Field], values: Values) -> None:
        """Rows that stay keep their cursors. A button leads to the fields that it adds."""
        focused = self._focused_row()
        goes_to_new = not self._rows or (focused and focused.field.kind == "button")
        for name in self._rows.keys() - {each.name for each in fields}:
            await self._rows.pop(name).remove()
        for index, field in enumerate(fields):
            if not (row := self._rows.get(field.name)):
                row = FieldRow(field, values.get(field.name, ""), self._set)
                await self._list.mount(row, before=index if self._list.children[index:] else None)
                self._rows[field.name] = row
                if goes_to_new and row.control.can_focus:
                    self.set_focus(row.control)
                    goes_to_new = False
            row.show(field, self._problems.get(field.name, ""))
        self._rows = {each.name: self._rows[each.name] for each in fields}

    def _form(self) -> Form:
        return form_of(self._which, self._chat.mesh(), self._listings)

    def _values(self) -> Values:
        return self._draft.values if self._draft else {}

    def _set(self, field: Field, value: str) -> None:
        if not self._draft:
            return
        self._draft = evolve(self._draft, values=self._draft.values | {field.name: value})
        if self._discarding:
            self._discarding = False
            self._tell("")
        if self._problems.pop(field.name, "") or field.steers or field.kind in ("choice", "button"):
            self._due.set()

    def _take(self, row: FieldRow, value: str | None) -> None:
        if value is not None:
            row.put(value)
            self._set(row.field, value)

    def _keep(self) -> None:
        if self._draft != self._kept:
            self._kept = self._draft
            self._chat.storage.save_form_draft(self._which, self._draft)

    def _focused_row(self) -> FieldRow | None:
        around = self.focused.ancestors if self.focused else []
        return next((each for each in around if isinstance(each, FieldRow)), None)

    def _show_about(self) -> None:
        if row := self._focused_row():
            field = row.field
            names = ", ".join(each.label for each in field.options) * (field.kind != "button")
            offer = (
                "Enter opens the choices." if field.kind == "choice" else names and f"^O {names}"
            )
            self._about.update(Text("\n".join(map(one_line, filter(None, (offer, field.help))))))

    def _tell(self, text: str, style: str = "") -> None:
        self._told.update(Text(printable(text), style))
        self._told.display = bool(text)


class SuggestionChoice(Modal[str]):
    """Returns the value of the chosen suggestion."""

    DEFAULT_CSS = """
    SuggestionChoice { align: center middle; }
    SuggestionChoice OptionList, SuggestionChoice OptionList:focus {
        width: 50; border: round $primary;
    }
    """

    def __init__(self, field: Field) -> None:
        super().__init__()
        self._field = field

    def compose(self) -> ComposeResult:
        choices = Choices()
        choices.border_title = self._field.label
        choices.show(
            Row(value, Text(one_line(label)), partial(self._choose, value))
            for value, label in self._field.options
        )
        choices.highlighted = 0
        yield choices

    def _choose(self, value: str) -> None:
        self.dismiss(value)
