"""The boxes that take typing. They act on keys in the order typed, and paste only plain text."""

from textual import events
from textual.binding import Binding
from textual.widgets import Input, TextArea

from meshd_protocol.text import one_line, prose


def typeable(text: str) -> str:
    """`text` with escapes spelt out, which the text area would pass on to the terminal."""
    return prose(text.replace("\r\n", "\n").replace("\r", "\n"))


class LineBox(Input):
    async def on_key(self, event: events.Key) -> None:
        await _edit_in_order(self, event)

    def on_paste(self, event: events.Paste) -> None:
        event.text = one_line(" ".join(event.text.splitlines()))


class TextBox(TextArea):
    async def on_key(self, event: events.Key) -> None:
        await _edit_in_order(self, event)

    def on_paste(self, event: events.Paste) -> None:
        event.text = typeable(event.text)


async def _edit_in_order(widget: Input | TextArea, event: events.Key) -> None:
    """Act on Backspace and the like at once. As bindings, they fall behind a burst of typing."""
    for binding in Binding.make_bindings(
        (Input if isinstance(widget, Input) else TextArea).BINDINGS
    ):
        if binding.key == event.key and await widget.app.run_action(binding.action, widget):
            event.prevent_default().stop()
            return
