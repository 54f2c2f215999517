"""One field of a form as a row of widgets."""

from collections.abc import Callable
from typing import Final

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widget import Widget
from textual.widgets import Button, Input, Select, Static, TextArea

from meshd_nodes.face.chat.text_boxes import LineBox, TextBox, typeable
from meshd_nodes.face.forms.fields import Field
from meshd_protocol.text import one_line, printable

_WITHOUT_LABEL: Final = ("button", "heading")


class FieldRow(Horizontal):
    """A label, a control and the field's problem. Only a person's change calls `on_value`."""

    DEFAULT_CSS = """
    FieldRow, FieldRow > Vertical { height: auto; }
    FieldRow > .label { width: 21; color: $text-muted; }
    FieldRow:focus-within > .label { color: $primary; text-style: bold; }
    FieldRow TextArea { height: auto; min-height: 2; max-height: 10; padding: 0; }
    FieldRow .heading { text-style: bold; margin-top: 1; }
    FieldRow .problem { color: $text-error; }
    """

    def __init__(self, field: Field, value: str, on_value: Callable[[Field, str], None]) -> None:
        super().__init__()
        self.field = field
        self._on_value = on_value
        self._shown = self._as_shown(value)
        self.control = self._control()
        self._problem = Static(classes="problem")
        self._problem.display = False

    def compose(self) -> ComposeResult:
        if self.field.kind not in _WITHOUT_LABEL:
            yield Static(Text(one_line(self.field.label)), classes="label")
        yield Vertical(self.control, self._problem)

    def show(self, field: Field, problem: str) -> None:
        """Follow a new drawing of the field, and leave what is typed alone."""
        before, self.field, control = self.field, field, self.control
        self._problem.update(Text(printable(problem)))
        self._problem.display = bool(problem)
        if field == before:
            return
        if isinstance(control, Select):
            with control.prevent(Select.Changed):
                control.set_options(self._options())
                control.value = self._chosen()
        elif isinstance(control, Button):
            control.label = one_line(field.options[0].label)
        elif isinstance(control, Input):
            control.placeholder = field.example
        elif isinstance(control, Static):
            control.update(self._words())

    def put(self, value: str) -> None:
        """Show a value that was not typed here."""
        shown, control = self._as_shown(value), self.control
        if shown == self._shown:
            return
        self._shown = shown
        if isinstance(control, Select):
            control.value = self._chosen()
        elif isinstance(control, Input):
            control.value, control.cursor_position = shown, len(shown)
        elif isinstance(control, TextArea):
            control.text = shown
            control.move_cursor(control.document.end)

    def take_value(self) -> None:
        """Pass on what the control holds, if a person has changed it."""
        control, text = self.control, self._shown
        if isinstance(control, TextArea):
            text = control.text
        elif isinstance(control, Input | Select):
            text = str(control.value)
        if text != self._shown:
            self._shown = text
            self._on_value(self.field, text)

    def on_input_changed(self) -> None:
        self.take_value()

    def on_text_area_changed(self) -> None:
        self.take_value()

    def on_select_changed(self) -> None:
        self.take_value()

    def on_button_pressed(self) -> None:
        self._on_value(self.field, self.field.options[0].value)

    def _control(self) -> Widget:
        field, shown = self.field, self._shown
        if field.kind == "choice":
            return Select(self._options(), value=self._chosen(), allow_blank=False, compact=True)
        if field.kind == "button":
            return Button(one_line(field.options[0].label), compact=True)
        if field.kind == "line":
            return LineBox(shown, field.example, compact=True, select_on_focus=False)
        if field.kind == "text":
            area = TextBox(
                shown, placeholder=field.example, compact=True, highlight_cursor_line=False
            )
            area.move_cursor(area.document.end)
            return area
        return Static(self._words(), classes=field.kind)

    def _as_shown(self, value: str) -> str:
        if self.field.kind == "line":
            return one_line(value)
        return typeable(value) if self.field.kind == "text" else value

    def _words(self) -> Text:
        return Text(printable(self.field.help if self.field.kind == "note" else self.field.label))

    def _options(self) -> list[tuple[Text, str]]:
        return [(Text(one_line(label)), value) for value, label in self.field.options]

    def _chosen(self) -> str:
        options = self.field.options
        return self._shown if self._shown in dict(options) else options[0].value
