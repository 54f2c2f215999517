"""Where a conversation stands after an event. The Mind and its Faces both use `advance`."""

from typing import Any, Final

from attrs import Factory, evolve, frozen

from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import PLANNED, UNFINISHED, Event, Input
from meshd_protocol.conversation.requests import (
    NO_TOKENS,
    Inquiry,
    Mode,
    Question,
    Summary,
    Tasks,
    Tokens,
    TurnState,
)

NOT_APPLIED: Final = "Not applied."  # It begins the error of an order that has changed nothing.
_TITLE_LENGTH: Final = 80


@frozen
class OpenCall:
    """A call that has no result yet, or whose run goes on."""

    id: str
    turn: str
    tool: str
    device: str = ""
    state: str = PLANNED
    answered: bool = False


@frozen
class Head:
    """All that a conversation's events add up to, up to `seq`, apart from their text."""

    id: str = ""
    seq: int = 0
    title: str = ""
    mode: Mode = "normal"
    creator: str = ""
    root: str = ""
    created: float = 0.0
    updated: float = 0.0
    turn: str = ""
    state: TurnState = TurnState.IDLE
    interrupted: bool = False  # Why the turn is stopping.
    queue: list[Input] = Factory(list)
    held: list[str] = Factory(list)  # Input that a stop found in the queue.
    undelivered: list[str] = Factory(list)  # Input of a turn that no model has seen yet.
    calls: list[OpenCall] = Factory(list)
    questions: list[Question] = Factory(list)
    spent: Tokens = NO_TOKENS
    context: int = 0  # Tokens in the model's window.
    window: int = 0
    model: str = ""  # The last one that was chosen. Until then, input gets the Mind's default.
    tasks: Tasks = Factory(Tasks)
    inquiry: Inquiry | None = None  # While it is open.
    notes: bool = False  # Each input is a live note.
    not_applied: bool = False
    workflow: str = ""  # As `Created` has it.

    @property
    def in_turn(self) -> bool:
        return self.state in (TurnState.RUNNING, TurnState.STOPPING)

    @property
    def ready(self) -> list[Input]:
        """The queued input that no stop holds, and that waits for no answer."""
        free = (each for each in self.queue if each.message not in self.held)
        return [each for each in free if not (each.scheduled and self.inquiry)]

    def summary(self) -> Summary:
        facts = (self.id, self.title, self.state, self.mode, self.created, self.updated)
        counts = (len(self.queue), len(self.questions), self.spent)
        return Summary(*facts, *counts, bool(self.inquiry), self.notes, self.not_applied)


@frozen(kw_only=True)
class Snapshot(Event):
    """Stands for all events up to its `seq`. It is not stored as one."""

    type = "snapshot"
    head: Head


def advance(head: Head, event: Event) -> Head:
    """The head after `event`. One that is not new and stored, such as a delta, changes nothing."""
    if isinstance(event, Snapshot):
        return event.head
    if event.seq <= head.seq:
        return head
    return evolve(head, seq=event.seq, updated=event.at, **_changes(head, event))


def title_from(text: str) -> str:
    """A conversation's title: the start of its first input, on one line."""
    line = " ".join(text[: 10 * _TITLE_LENGTH].split())
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1] + "…"


def _changes(head: Head, event: Event) -> dict[str, Any]:
    id = event.message
    match event:
        case events.Created(mode=mode, title=title, root=root):
            origin = {"id": event.conversation, "creator": event.sender, "created": event.at}
            use = {"notes": event.notes, "workflow": event.workflow}
            return {**origin, **use, "mode": mode, "title": title, "root": root}
        case events.ModeSet():
            return {"mode": event.mode}
        case events.TitleSet():
            return {"title": event.title}
        case Input():
            return {
                "queue": [*head.queue, event],
                "title": head.title or title_from(event.text),
                "model": event.model if event.chosen else head.model,
            }
        case events.Dropped():
            return _dequeued(head, id)
        case events.Taken():
            taken = _dequeued(head, id)
            compacts = any(each.compact for each in head.queue if each.message == id)
            if not (compacts or head.notes):
                taken |= {"undelivered": [*head.undelivered, id], "inquiry": None}
            if isinstance(event, events.Started):
                afresh = {"interrupted": False, "not_applied": False}
                return {**taken, **afresh, "turn": id, "state": TurnState.RUNNING}
            return taken
        case events.Delivered():
            return {"undelivered": [each for each in head.undelivered if each not in event.inputs]}
        case events.Reply(usage=usage):
            calls = [OpenCall(each.id, event.turn, each.tool, each.device) for each in event.calls]
            size = {"context": usage.input + usage.output, "window": event.window}
            return {"calls": head.calls + calls, "spent": head.spent + usage} | (
                size if usage.input else {}
            )
        case events.Result():
            return {"calls": _progressed(head, event), "spent": head.spent + event.usage}
        case events.Retry():
            return {"spent": head.spent + event.usage}
        case events.Progress():
            return {"calls": _progressed(head, event)}
        case events.Asked():
            return {"questions": [*head.questions, event.question]}
        case events.Decided():
            return {"questions": [each for each in head.questions if each.id != id]}
        case events.Inquired():
            return {"inquiry": event.inquiry}
        case events.TasksSet():
            return {"tasks": event.tasks}
        case events.Compacted():
            return {"context": event.context, "spent": head.spent + event.usage}
        case events.Halted():
            inquiry = head.inquiry if event.interrupted else None
            ids = head.held if event.only_turn else [each.message for each in head.queue]
            held = {"held": ids, "inquiry": inquiry}
            if head.state is TurnState.RUNNING:
                return {**held, "state": TurnState.STOPPING, "interrupted": event.interrupted}
            return held
        case events.Resumed():
            return {"held": []}
        case events.Ended():
            refused = bool(event.error and event.error.message.startswith(NOT_APPLIED))
            return {"state": event.state, "not_applied": refused}
    return {}


def _dequeued(head: Head, id: str) -> dict[str, Any]:
    return {
        "queue": [each for each in head.queue if each.message != id],
        "held": [each for each in head.held if each != id],
    }


def _progressed(head: Head, event: events.Progress) -> list[OpenCall]:
    answers = isinstance(event, events.Result)
    calls = (
        evolve(call, state=event.state, answered=call.answered or answers)
        if call.id == event.message
        else call
        for call in head.calls
    )
    return [call for call in calls if call.state in UNFINISHED or not call.answered]
