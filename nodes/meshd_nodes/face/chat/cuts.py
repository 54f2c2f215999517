"""Long text in the chat: its start, and a line that says how much follows and what opens it."""

from rich.text import Text

from meshd_nodes.face.text.cuts import cut
from meshd_protocol.text import prose


def long_text(text: str, opens: str, *, lines: int = 12, characters: int = 1000) -> Text:
    """`opens` is the key that shows all, as in a `text_sheet`."""
    start, rest = cut(text, lines, characters)
    return Text.assemble(prose(start), (f" … {rest} ({opens})" if rest else "", "dim"))
