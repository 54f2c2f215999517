"""What every Face shows of a conversation: `apply(view, event)`, with no I/O and no clock.

    view = View()
    for event in events:  # See `client/events.py`.
        view = apply(view, event)
        redraw(view.changed)

`view.head` has the state, the queue, the approvals that wait and the tokens used.
"""

from collections.abc import Iterator
from typing import Any, Final, Literal, TypeVar

from attrs import Factory, evolve, frozen

from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import PLANNED, Event
from meshd_protocol.conversation.requests import Inquiry, StoredImage, Tasks, Tokens, TurnState
from meshd_protocol.conversation.state import Head, Snapshot, advance
from meshd_protocol.crypto.digests import summary
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import shown_state
from meshd_protocol.text import NEXT_TRY, one_line, size_text
from meshd_protocol.workflows.candidates import Ordered
from meshd_protocol.workflows.notes import Corrected, Summarised, Transcribed
from meshd_protocol.workflows.teams import Reported, effects_text

_PAGE: Final = 128  # Items are kept in pages, so that an event copies one page and not all.
_OUTPUT_KEPT: Final = 32 * 1024
_SUMMARY: Final = 300  # Characters.
_ASIDE: Final = (events.Input, events.Dropped, events.ModeSet, events.TitleSet)  # From a turn.
_SHOWN_OTHERWISE: Final = ("set_tasks", "ask_user")  # As a `TaskChange` and a `ModelQuestion`.


@frozen
class Item:
    """One entry of the transcript. Its class and `id` identify it."""

    id: str
    turn: str


@frozen
class Said(Item):
    """A person's input. It is `delivered` once a model has had it."""

    text: str
    sender_name: str
    attached: int = 0
    delivered: bool = False
    images: tuple[StoredImage, ...] = ()
    files: tuple[str, ...] = ()  # The names of the texts among what is `attached`.

    @property
    def attached_text(self) -> str:
        """What came with it apart from images, in words, or nothing."""
        if not self.attached:
            return ""
        size = size_text(self.attached)
        return f"attached {', '.join(self.files)}, {size}" if self.files else f"attached {size}"


@frozen
class ModelAnswer(Item):
    """A model's reply in words.

    A `void` one was never finished. It is in `View.changed` once, to be taken off the screen.
    """

    text: str = ""
    state: Literal["streaming", "whole", "cut", "void"] = "streaming"


@frozen
class ToolUse(Item):
    """One call of a tool, from when the model asks for it to its result."""

    tool: str
    device: str
    args: dict[str, Any]
    state: str = PLANNED
    stale: bool = False
    reason: str = ""
    exit_code: int | None = None
    error: Problem | None = None
    output: str = ""  # The end of it, while it runs.
    output_start: int = 0
    result: str | None = None  # What the model was told.
    interleaved: str = ""  # A command's stdout and stderr in their order, if it had both.
    decided: str = ""
    subtask: str = ""
    about: str = ""
    images: tuple[StoredImage, ...] = ()
    effects: str = ""  # What an agent of a team did. That it has replied is no success yet.

    @property
    def shown_state(self) -> str:
        if self.effects and self.state == "succeeded":
            return self.effects
        return shown_state(self.state, self.stale)

    @property
    def prints(self) -> bool:
        """Whether its output is a command's, which is meant for a terminal."""
        return self.tool in ("run", "start_run", "check_run")

    @property
    def summary(self) -> str:
        """One line that says what the call is about."""
        if self.about:
            return f"({_shortened(self.about)})"
        values = (self.args.get("task"), *self.args.values())
        words = (value for value in values if isinstance(value, str))
        return summary(Call("-", "", self.args)) or _shortened(next(words, ""))


def _shortened(text: str) -> str:
    return one_line(text[:_SUMMARY] + "…" * (len(text) > _SUMMARY))


@frozen
class Notice(Item):
    """A remark of the Mind's own, such as a change of mode."""

    text: str


@frozen
class Pause(Notice):
    """Tells why the model is asked again in a while. It replaces the one of the try before."""


@frozen
class Doubt(Notice):
    """Tells that the answer before it was sent back, for the model to check."""


@frozen
class Delivery(Notice):
    """Tells of an artifact. A Face with links shows `what` as one, in place of `text`."""

    what: str
    artifact: str


@frozen
class TaskChange(Item):
    """The model has replaced its task list. A Face that can redraw shows `head.tasks` instead."""

    tasks: Tasks
    before: Tasks


@frozen
class ModelQuestion(Item):
    """What the model has asked the person. It is open while it is `head.inquiry`."""

    inquiry: Inquiry


@frozen
class Ending(Item):
    """How a turn ended, and what it cost."""

    state: TurnState
    error: Problem | None
    spent: Tokens


def image_line(image: StoredImage) -> str:
    """What stands for an image where it cannot be shown."""
    return one_line(f"[image: {image.name}, {image.width}x{image.height}, {size_text(image.size)}]")


Kind = TypeVar("Kind", bound=Item)


@frozen
class View:
    """A conversation as far as its events have been applied: its transcript and its `head`.

    It is immutable, and shares its unchanged items with the view before it.
    """

    head: Head = Factory(Head)
    after: int = 0  # The transcript leaves out the events up to this one.
    current: bool = False  # It has caught up with the Mind.
    stale: bool = False  # The Mind is out of reach.
    changed: tuple[Item, ...] = ()  # By the last event.
    draft: ModelAnswer | None = None
    pages: tuple[tuple[Item, ...], ...] = ()
    input: events.Input | None = None  # Of the latest turn, unless that began before `after`.
    since: float = 0.0  # When that turn last moved on, by the Mind's clock.
    orders: tuple[str, ...] = ()  # The ids of input that is no task, such as to apply a candidate.

    @property
    def items(self) -> list[Item]:
        whole = [item for page in self.pages for item in page]
        return [*whole, self.draft] if self.draft else whole

    def find(self, kind: type[Kind], id: str) -> Kind | None:
        """The latest item of that class and id."""
        found = (item for _, _, item in _backwards(self.pages) if item.id == id)
        return next((item for item in found if isinstance(item, kind)), None)


def apply(view: View, event: Event) -> View:
    """The view after one more event. A stored event that it has had already changes nothing."""
    match event:
        case Snapshot():
            return View(event.head, after=event.seq, since=event.head.updated)
        case events.Reachable():
            return evolve(view, stale=event.stale, current=False, changed=())
        case events.Current():
            return evolve(view, current=True, changed=())
        case events.Delta(output=True):
            use = view.find(ToolUse, event.message)
            return _with(view, updated=[_more_output(use, event)] if use else [])
        case events.Delta():
            same = view.draft and view.draft.id == event.message
            before = view.draft.text[: event.offset] if view.draft and same else ""
            draft = ModelAnswer(event.message, event.turn, before + event.text)
            return evolve(view, draft=draft, changed=(draft,))
    if event.seq <= view.head.seq:
        return evolve(view, changed=())
    if isinstance(event, Summarised | Corrected):
        view = _without_last_answer(view)  # Each summary of live notes stands for the one before.
    updated = _updated(view, event)
    after = _with(view, [] if updated else _added(view.head, event), updated)
    since = view.since if isinstance(event, _ASIDE) else event.at
    after = evolve(after, head=advance(view.head, event), since=since)
    if isinstance(event, events.Started):
        begun = (each for each in view.head.queue if each.message == event.message)
        after = evolve(after, input=next(begun, None))
    if isinstance(event, Ordered):
        after = evolve(after, orders=(*view.orders, event.message))
    if view.draft and isinstance(event, events.Reply | events.Retry | events.Ended):
        kept = isinstance(event, events.Reply) and event.text and event.message == view.draft.id
        void = () if kept else (evolve(view.draft, state="void"),)
        return evolve(after, draft=None, changed=void + after.changed)
    return after


def _added(head: Head, event: Event) -> list[Item]:
    """The new items that an event brings."""
    id, turn = event.message, event.turn
    match event:
        case events.Taken():
            taken = [each for each in head.queue if each.message == id and not each.compact]
            chosen = (f"The model is {each.model}." for each in taken if each.chosen)
            said = [_said(each, turn) for each in taken]
            return [*said, *(Notice(str(event.seq), turn, text) for text in chosen)]
        case events.Reply():
            uses = [
                ToolUse(c.id, turn, c.tool, c.device, c.args, about=c.about)
                for c in event.calls
                if c.device or c.tool not in _SHOWN_OTHERWISE
            ]
            answer = ModelAnswer(id, turn, event.text, "cut" if event.cut else "whole")
            return [answer, *uses] if event.text else [*uses]
        case events.Ended():
            return [Ending(turn, turn, event.state, event.error, event.spent)]
        case events.TasksSet():
            return [TaskChange(id, turn, event.tasks, head.tasks)]
        case events.Inquired():
            return [ModelQuestion(id, turn, event.inquiry)]
        case events.Halted(interrupted=False) if head.inquiry:
            text = "The question was withdrawn."
        case events.Retry() if NEXT_TRY in event.reason:
            return [Pause(id, turn, _asking_again(event))]
        case events.Retry():
            text = _asking_again(event)
        case events.Compacted():
            text = f"Earlier steps were summarised. About {event.context:,} tokens remain in use."
        case events.ModeSet():
            text = f"The mode is now {event.mode}."
        case events.Kept(name=name, size=size):
            what = one_line(f"{name} ({size_text(size)})")
            text = one_line(f"Delivered {what}: meshd artifacts get {event.id}")
            return [Delivery(str(event.seq), turn, text, what, event.id)]
        case events.Noted(doubts=True):
            return [Doubt(str(event.seq), turn, event.text)]
        case events.Noted():
            text = event.text
        case _:
            return []
    return [Notice(str(event.seq), turn, text)]


def _asking_again(retry: events.Retry) -> str:
    return f"Asking the model again: {retry.reason}"


def _said(input: events.Input, turn: str) -> Said:
    said = Said(input.message, turn, input.text, input.sender_name, input.attached)
    return evolve(said, images=(*input.images,), files=(*input.files,))


def _updated(view: View, event: Event) -> list[Item]:
    """New versions of the earlier items that an event is about."""
    if isinstance(event, events.Delivered):
        said = (view.find(Said, id) for id in event.inputs)
        return [evolve(each, delivered=True) for each in said if each]
    if isinstance(event, events.Retry) and NEXT_TRY in event.reason:
        pause = view.find(Pause, event.message)
        return [evolve(pause, text=_asking_again(event))] if pause else []
    if isinstance(event, Transcribed) and (dictated := view.find(Said, event.message)):
        return [evolve(dictated, text=event.text or "[silence]")]
    if isinstance(event, Corrected) and (note := view.find(Said, event.message)):
        return [evolve(note, text=event.text or "[removed]")]
    if isinstance(event, Reported) and (agent := view.find(ToolUse, event.message)):
        return [evolve(agent, effects=effects_text(event.effects))]
    if not isinstance(event, events.Progress | events.Decided):
        return []
    if not (use := view.find(ToolUse, event.message)):
        return []  # It is a subtask's, or from before the snapshot.
    if isinstance(event, events.Decided):
        if event.allow is None:
            return []
        who = event.who if event.by == "person" else f"{event.by} mode"
        return [evolve(use, decided=f"{'approved' if event.allow else 'denied'} by {who}")]
    use = evolve(use, state=event.state, stale=event.stale, reason=event.reason)
    use = evolve(use, exit_code=event.exit_code, subtask=event.subtask or use.subtask)
    if isinstance(event, events.Result):
        use = evolve(use, result=event.text, error=event.error, output="", output_start=0)
        use = evolve(use, images=(*event.images,), interleaved=event.interleaved)
    return [use]


def _more_output(use: ToolUse, delta: events.Delta) -> ToolUse:
    joins = use.output_start <= delta.offset <= use.output_start + len(use.output)
    before = use.output[: delta.offset - use.output_start] if joins else ""
    output = (before + delta.text)[-_OUTPUT_KEPT:]
    return evolve(use, output=output, output_start=delta.offset + len(delta.text) - len(output))


def _with(view: View, added: list[Item] | None = None, updated: list[Item] | None = None) -> View:
    pages = list(view.pages)
    for new in updated or ():
        page, index = next(
            (page, index)
            for page, index, old in _backwards(view.pages)
            if old.id == new.id and type(old) is type(new)
        )
        pages[page] = (*pages[page][:index], new, *pages[page][index + 1 :])
    for new in added or ():
        if not pages or len(pages[-1]) == _PAGE:
            pages.append(())
        pages[-1] += (new,)
    return evolve(view, pages=tuple(pages), changed=(*(updated or ()), *(added or ())))


def _without_last_answer(view: View) -> View:
    pages = list(view.pages)
    for page, index, item in _backwards(view.pages):
        if isinstance(item, ModelAnswer):
            pages[page] = pages[page][:index] + pages[page][index + 1 :]
            break
    return evolve(view, pages=tuple(pages))


def _backwards(pages: tuple[tuple[Item, ...], ...]) -> Iterator[tuple[int, int, Item]]:
    for page in reversed(range(len(pages))):
        for index in reversed(range(len(pages[page]))):
            yield page, index, pages[page][index]
