"""What a turn waits for and for how long, and what to send to try it again."""

import hashlib
import time
from typing import Final

from meshd_nodes.face.view import ToolUse, View
from meshd_protocol.conversation.events import Current, Event
from meshd_protocol.conversation.requests import Send, TurnState
from meshd_protocol.text import one_line

_UNFINISHED: Final = (TurnState.FAILED, TurnState.INTERRUPTED, TurnState.STOPPED)
_GO_ON: Final = "Go on from where you left off."
_WORTH_COUNTING: Final = 2  # Seconds.


class MindClock:
    """The time on a Mind, whose clock may differ from this device's."""

    def __init__(self) -> None:
        self._lead = time.time() - time.monotonic()

    def note(self, event: Event) -> None:
        if isinstance(event, Current) and event.at:
            self._lead = event.at - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._lead


def waiting(view: View, now: float) -> str:
    """What a running turn waits for, and since when by the Mind's `now`. Empty if for a person."""
    if not view.head.in_turn or view.head.questions:
        return ""
    minutes, seconds = divmod(waited := int(now - view.since), 60)
    length = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    return one_line(_awaited(view)) + (f" · {length}" if waited >= _WORTH_COUNTING else "")


def _awaited(view: View) -> str:
    head = view.head
    if calls := [call for call in head.calls if not call.answered]:
        first = calls[0].tool + (f" on {calls[0].device}" if calls[0].device else "")
        if (use := view.find(ToolUse, calls[0].id)) and use.stale:
            return f"Waiting for {use.device}, which is out of reach"
        if use and use.subtask:
            first = use.about or str(use.args.get("agent", first))
        more = f" and {len(calls) - 1} more" if calls[1:] else ""
        return f"Waiting for {first}{more}{' to stop' * (head.state is TurnState.STOPPING)}"
    if head.state is TurnState.STOPPING:
        return "Waiting for the turn to stop"
    model = (view.input.model if view.input else head.model) or "the model"
    if view.input and view.input.compact:
        return f"Waiting for {model} to summarise"
    return f"Waiting for {model} to {'finish' if view.draft else 'answer'}"


def retry(view: View) -> Send | None:
    """The input that takes up the last turn, if that ended early and nothing is to follow it.

    It repeats the person's words only if no tool was called, since none should be called twice.
    Its id comes from the turn's, so it counts once, however often it is sent.
    """
    head, input = view.head, view.input
    if head.state not in _UNFINISHED or head.ready or head.root:
        return None
    if head.notes or head.turn in view.orders or (input and input.compact):
        return None  # Words would be taken as a new note or a new task.
    has_worked = any(isinstance(each, ToolUse) and each.turn == head.turn for each in view.items)
    id = f"retry-{hashlib.sha256(head.turn.encode(errors='replace')).hexdigest()[:24]}"
    text = input.text if input and not has_worked else _GO_ON
    return Send(id, text, head.id, attended=True, retry=True)
