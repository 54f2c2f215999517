"""The text box in which a person writes input."""

from typing import Final

from textual import events

from meshd_nodes.face.chat.text_boxes import TextBox, typeable

_NEW_LINE: Final = ("ctrl+j", "shift+enter", "alt+enter")


class Composer(TextBox):
    """Enter sends, Ctrl-S interjects, and Up in an empty box takes back the last queued input."""

    def __init__(self) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False

    def set_text(self, text: str) -> None:
        self.text = typeable(text)
        self.move_cursor(self.document.end)

    async def on_key(self, event: events.Key) -> None:
        """Handle the keys that send. As bindings with priority, they would overtake typing."""
        if event.key in _NEW_LINE:
            self.insert("\n", maintain_selection_offset=False)
        elif event.key in ("enter", "ctrl+s"):
            await self.run_action(f"screen.send({event.key != 'enter'})")
        elif event.key == "up" and not self.text:
            await self.run_action("screen.take_back")
        else:
            return
        event.prevent_default()
        event.stop()
