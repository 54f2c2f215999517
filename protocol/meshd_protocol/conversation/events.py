"""The events of a conversation. On the wire each is one flat map, with its `type`."""

from typing import Any, ClassVar, Final

from attrs import Factory, frozen

from meshd_protocol.conversation.requests import (
    NO_TOKENS,
    Inquiry,
    Mode,
    Question,
    StoredImage,
    Tasks,
    Tokens,
    TurnState,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.wire.convert import structure, unstructure

PLANNED: Final = "planned"  # The model has asked for a call, and no Hand has told of it yet.
UNFINISHED: Final = (PLANNED, "waiting", "queued", "running", "stopping")

EVENTS: Final[dict[str, "type[Event]"]] = {}


@frozen(kw_only=True)
class Event:
    """What all events have. Each subclass sets `type`, which enters it in `EVENTS`.

    An event of a type that this version does not know is read as this, and changes nothing.
    """

    type: ClassVar[str] = ""
    mind: str = ""
    conversation: str = ""
    seq: int = 0
    turn: str = ""  # The id of the input that began the turn.
    message: str = ""  # The id of the input, reply or call that it is about.
    at: float = 0.0

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        EVENTS[cls.type] = cls


@frozen(kw_only=True)
class Created(Event):
    """The first event of every conversation."""

    type = "created"
    mode: Mode
    sender: str
    title: str = ""
    root: str = ""  # For a subtask: the conversation that a person began.
    notes: bool = False  # It is for live notes.
    workflow: str = ""  # The kind of the spec that came with its first input.


@frozen(kw_only=True)
class ModeSet(Event):
    """Later input has this mode, unless it names its own."""

    type = "mode"
    mode: Mode


@frozen(kw_only=True)
class TitleSet(Event):
    """A person has renamed the conversation."""

    type = "title"
    title: str


@frozen(kw_only=True)
class Input(Event):
    """Input was stored and queued, with the settings that its turn will have."""

    type = "input"
    text: str
    sender: str
    sender_name: str
    mode: Mode
    model: str
    tokens: int
    seconds: float
    attached: int = 0  # Bytes.
    interject: bool = False
    compact: bool = False
    chosen: bool = False  # Its sender named the model, which later input then gets too.
    attended: bool = False
    scheduled: bool = False  # It answers no question of the model's, and waits while one is open.
    images: list[StoredImage] = Factory(list)
    files: list[str] = Factory(list)  # The names of the texts among what is `attached`.
    retry: bool = False


@frozen(kw_only=True)
class Dropped(Event):
    """The input `message` was taken out of the queue, and gets no turn."""

    type = "dropped"
    reason: str = ""


@frozen(kw_only=True)
class Taken(Event):
    """The input leaves the queue and joins the turn."""

    type = "taken"


@frozen(kw_only=True)
class Started(Taken):
    """The input leaves the queue and begins a turn."""

    type = "started"


@frozen(kw_only=True)
class Delivered(Event):
    """These inputs have been in a request to the model, so it has seen them."""

    type = "delivered"
    inputs: list[str]


@frozen(kw_only=True)
class Delta(Event):
    """Part of a reply, or of a call's output. It is not stored, and has the latest `seq`."""

    type = "delta"
    text: str
    offset: int = 0  # In characters. It replaces all from there on.
    output: bool = False


@frozen(kw_only=True)
class Retry(Event):
    """The model is asked again. The deltas of this message are void."""

    type = "retry"
    reason: str
    usage: Tokens = NO_TOKENS  # Of the reply that is void.


@frozen
class Planned:
    """A call that a reply asks for, before any Hand has seen it."""

    id: str  # Also the request id of its run.
    tool: str
    device: str = ""  # Empty for the Mind's own tools.
    args: dict[str, Any] = Factory(dict)
    about: str = ""  # What a step of the Mind's own is for. An approval shows the call itself.


@frozen(kw_only=True)
class Reply(Event):
    """A whole reply of the model, with the calls that it asks for. It replaces its deltas."""

    type = "reply"
    text: str = ""
    calls: list[Planned] = Factory(list)
    cut: str = ""  # Why it is not whole: "length", "refused" or "stopped".
    usage: Tokens = NO_TOKENS
    window: int = 0


@frozen(kw_only=True)
class Progress(Event):
    """A call has a new state."""

    type = "tool"
    tool: str
    state: str
    device: str = ""
    reason: str = ""
    stale: bool = False
    exit_code: int | None = None
    subtask: str = ""  # The subtask's own conversation.


@frozen(kw_only=True)
class Result(Progress):
    """What the model is told of a call. A run in the background is still unfinished here."""

    type = "result"
    text: str
    error: Problem | None = None
    usage: Tokens = NO_TOKENS
    images: list[StoredImage] = Factory(list)
    interleaved: str = ""  # For people: a command's stdout and stderr in order, if it has both.


@frozen(kw_only=True)
class Asked(Event):
    """The call `message` waits for a person's answer."""

    type = "approval"
    question: Question


@frozen(kw_only=True)
class Decided(Event):
    """The call `message` no longer waits for an answer.

    With no `allow`, it has stopped waiting for another reason, which its state gives.
    """

    type = "decided"
    allow: bool | None = None
    by: str = ""  # "person", "review" or "auto".
    who: str = ""


@frozen(kw_only=True)
class Inquired(Event):
    """The model asks the person, and its turn ends. The next input or a stop closes that."""

    type = "inquiry"
    inquiry: Inquiry


@frozen(kw_only=True)
class TasksSet(Event):
    """The model has replaced its task list."""

    type = "tasks"
    tasks: Tasks


@frozen(kw_only=True)
class Compacted(Event):
    """From now on the model sees `kept` and `summary` in place of the events up to `through`."""

    type = "compacted"
    through: int
    summary: str
    kept: list[str]
    context: int  # Tokens afterwards, as an estimate.
    tasks: Tasks = Factory(Tasks)  # The model is shown them after the summary.
    usage: Tokens = NO_TOKENS


@frozen(kw_only=True)
class Noted(Event):
    """A remark from the Mind to the people who follow the conversation."""

    type = "notice"
    text: str
    doubts: bool = False  # The reply before it is no answer yet: the model is asked to check.


@frozen(kw_only=True)
class Kept(Event):
    """A file that the model delivered is whole in the Mind's store."""

    type = "artifact"
    id: str
    name: str
    size: int


@frozen(kw_only=True)
class Halted(Event):
    """A running turn is now stopping, and all input in the queue is held."""

    type = "stop"
    interrupted: bool = False  # The Mind went down. Nobody asked for it.
    who: str = ""
    only_turn: bool = False  # It holds no input.


@frozen(kw_only=True)
class Resumed(Event):
    """The input that a stop had held may have its turn."""

    type = "resumed"


@frozen(kw_only=True)
class Ended(Event):
    """A turn is over, with this outcome."""

    type = "ended"
    state: TurnState
    text: str  # The turn's last reply.
    error: Problem | None = None
    spent: Tokens = NO_TOKENS


@frozen(kw_only=True)
class Reachable(Event):
    """From a Face's own client: the Mind has gone out of reach, or is back."""

    type = "link"
    stale: bool


@frozen(kw_only=True)
class Current(Event):
    """All that was stored has been sent. It comes once in a subscription, with the time."""

    type = "current"


def write(event: Event) -> dict[str, Any]:
    """An event as the plain map that is sent and stored."""
    return {"type": event.type, "conversation": event.conversation, "seq": event.seq} | dict(
        unstructure(event)
    )


def read(plain: object) -> Event:
    """The event in a plain map. Raises `MeshError` if it does not fit its type."""
    if not (isinstance(plain, dict) and isinstance(plain.get("type"), str)):
        raise MeshError(Code.INVALID, "The Mind sent an event that has no type.")
    return structure(plain, EVENTS.get(plain["type"], Event))
