"""What waits to reach the model: the queue, input on its way, and the draft's files."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from rich.text import Text

from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.sheet import Sheet, text_sheet
from meshd_protocol.text import one_line

_LINES: Final = 4
_OPENS: Final = " F6 opens"


class _Waiting(NamedTuple):
    state: str
    text: str
    files: list[str]


def _waiting(chat: Chat) -> Iterator[_Waiting]:
    head = chat.view.head
    for each in head.queue:
        state = "held" if each.message in head.held else "joining" if each.interject else "queued"
        yield _Waiting(state, each.text, [*(image.name for image in each.images), *each.files])
    for unsent in chat.unsent:
        if unsent.method != "stop":
            names = [file.name for file in unsent.files]
            yield _Waiting("sending", unsent.text or unsent.method, names)
    for file in chat.draft.extras.files:
        yield _Waiting("attach", file.label, [])


def waiting_lines(chat: Chat, width: int) -> Text:
    """A line for each of the last few. What is cut or left out says how to see it."""
    waiting = [*_waiting(chat)]
    lines = [_line(each, width) for each in waiting[-_LINES:]]
    if len(waiting) > _LINES:
        lines.insert(0, Text(f"{len(waiting) - _LINES} more before these.{_OPENS}", "dim"))
    return Text("\n").join(lines)


def _line(waiting: _Waiting, width: int) -> Text:
    words = " ".join(waiting.text.split(maxsplit=width))[: 2 * width]
    line = Text.assemble((f"{waiting.state:7}  ", "yellow"), one_line(words))
    line.append("".join(one_line(f" [{name}]") for name in waiting.files), "dim")
    if line.cell_len > width:
        line.truncate(max(1, width - len(_OPENS)), overflow="ellipsis")
        line.append(_OPENS, "dim")
    return line


def waiting_sheet(chat: Chat) -> Sheet:
    whole = ("\n".join([f"[{it.state}]", it.text, *it.files]) for it in _waiting(chat))
    return text_sheet(chat, "Queue", "\n\n".join(whole) or "Nothing waits.")
