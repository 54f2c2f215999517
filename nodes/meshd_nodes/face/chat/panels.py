"""The panels at the side. To add one, subclass `Panel` and put it in `screen.PANELS`.

A panel gets its data from `chat.polls.watch(fetch)`, which keeps the last answer through a failure.
"""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Final

from rich.text import Text

from meshd_nodes.face.chat.chat import Chat, fresh_place
from meshd_nodes.face.chat.choices import Choices, Row
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.text import states
from meshd_protocol.conversation.requests import Summary, TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

_NO_ACCESS: Final = (Code.DENIED, Code.UNREACHABLE, Code.NO_DAEMON)
_MARKS: Final[dict[str, str]] = {
    **dict.fromkeys((TurnState.RUNNING, TurnState.STOPPING), "●"),
    **dict.fromkeys((TurnState.FAILED, TurnState.EXHAUSTED, TurnState.INTERRUPTED), "✗"),
}


def failure_row(key: str, failure: MeshError) -> Row:
    return Row(f"{key} failure", Text(one_line(failure.message), "red"), wraps=True)


class Panel(Choices):
    """A list under a `heading`. A subclass gives its `rows`, which are asked for at each redraw."""

    FOCUS_ON_CLICK = False
    heading: ClassVar[str]

    def __init__(self, chat: Chat) -> None:
        super().__init__(self._ask_again)
        self.chat = chat
        self.border_title = self.heading

    def rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def _ask_again(self) -> None:
        self.chat.polls.hurry()
        self.redraw()

    def redraw(self) -> None:
        rows, width = list(self.rows()), self.size.width - 1
        for row in rows:
            if not row.wraps and width > 0:
                row.text.truncate(width, overflow="ellipsis")
        self.can_focus = any(row.choose for row in rows)
        if self.has_focus and not self.can_focus:  # Textual would pass the focus to another list.
            self.screen.set_focus(None)
        self.show(rows)

    def on_resize(self) -> None:
        self.redraw()

    def on_focus(self) -> None:
        if (here := str(self.chat.place)) in self.keys:
            self.highlighted = self.keys.index(here)
        elif self.highlighted is None:
            self.action_first()


class ConversationsPanel(Panel):
    """The conversations of each Mind that this device may use."""

    heading = "Conversations"

    def rows(self) -> Iterator[Row]:
        polls = self.chat.polls
        for mind, poll in polls.conversations.items():
            # Most devices are Minds, and most of those are not this device's to use.
            not_ours = not poll.failure or poll.failure.code in _NO_ACCESS
            if poll.value is None and not_ours and mind != self.chat.place.mind:
                continue
            begin = partial(self._begin, mind)
            heading = Text.assemble(("+ New on ", "dim"), (one_line(polls.name_of(mind)), "bold"))
            yield Row(mind, heading, begin)
            if poll.failure:
                yield failure_row(mind, poll.failure)
            yield from self.paged(polls.windows[mind], poll.value or (), partial(self._row, mind))

    def _begin(self, mind: str) -> None:
        self.chat.open(fresh_place(mind))

    def _row(self, mind: str, summary: Summary) -> Row:
        place = OpenConversation(mind, summary.id)
        is_open = place == self.chat.place
        if is_open and self.chat.view.head.id:
            summary = self.chat.view.head.summary()
        state = states.turn_state(summary)
        mark = _MARKS.get(state, "?" if summary.questions or summary.asks else " ")
        title = one_line(summary.title or summary.id)
        line = Text.assemble((f"{mark} ", states.colour(state)), (title, "bold blue" * is_open))
        return Row(str(place), line, partial(self.chat.open, place))


class DevicesPanel(Panel):
    """This device and its peers, each with its state and its problem if it has one."""

    heading = "Devices"

    def rows(self) -> Iterator[Row]:
        polls = self.chat.polls
        devices, inboxes = polls.devices, polls.inboxes
        if failure := devices.failure or inboxes.failure:
            yield failure_row("devices", failure)
        unasked = {each.peer: each.error.message for each in inboxes.value or () if each.error}
        for index, device in enumerate(devices.value or ()):
            state, colour = ("online", "green") if device.online else ("offline", "red")
            if devices.failure:
                state, colour = "unknown", "dim"
            elif not device.paired:
                state, colour = "not paired", "dim"
            elif not index:
                state = "this device"
            mark = "● " if colour == "green" else "○ "
            line = Text.assemble((mark, colour), one_line(device.name), (f" {state}", "dim"))
            yield Row(device.id, line)
            if colour == "green" and (problem := device.problem or unasked.get(device.name)):
                yield Row(f"{device.id} problem", Text(one_line(problem), "yellow"), wraps=True)
