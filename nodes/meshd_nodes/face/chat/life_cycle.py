"""The dialogues that rename and delete the open conversation."""

from textual.app import ComposeResult
from textual.widgets import Input

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.presses import Modal
from meshd_nodes.face.chat.sheet import Key, Sheet
from meshd_nodes.face.chat.text_boxes import LineBox
from meshd_nodes.face.text import storage as text
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.text import one_line


class TitleForm(Modal[str]):
    """A dialogue that returns an edited title."""

    DEFAULT_CSS = """
    TitleForm { align: center middle; }
    TitleForm Input { width: 90; max-width: 96%; }
    """

    def __init__(self, current: str) -> None:
        super().__init__()
        self._current = one_line(current)

    def compose(self) -> ComposeResult:
        field = LineBox(self._current)
        field.border_title, field.border_subtitle = "Title", "Enter save · Esc close"
        yield field

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


def deletion_sheet(chat: Chat) -> Sheet:
    """Of a conversation that has begun."""
    place, which = chat.place, ByConversation(chat.place.conversation)
    left: list[str] = []
    gone = False

    async def read(mesh: AsyncMesh) -> str:
        if gone:
            return "\n\n".join(left)
        held = await mesh.send(methods.MIND_HOLDINGS, which, place.mind)
        left[:] = text.aftermath(held)
        return "\n\n".join([text.question(held), *left])

    async def delete(mesh: AsyncMesh) -> str:
        nonlocal gone
        await mesh.send(methods.MIND_DELETE, which, place.mind)
        gone = True
        chat.leave_deleted(place)
        return "It is deleted."

    key = Key("delete", delete, lambda: "Delete it for good?")
    return Sheet(chat, "Delete conversation", read, {"d": key})
