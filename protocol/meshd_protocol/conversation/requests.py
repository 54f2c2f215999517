"""What Faces ask of a Mind, and the states of a turn."""

from enum import StrEnum
from typing import Any, Final, Literal, get_args

from attrs import Factory, frozen

from meshd_protocol.messages.approvals import Pending, Source
from meshd_protocol.messages.links import require_id
from meshd_protocol.wire.convert import require

Mode = Literal["strict", "normal", "review", "auto"]
MODES: Final[tuple[Mode, ...]] = get_args(Mode)  # From the tightest to the loosest.


def loosens(mode: Mode, current: Mode) -> bool:
    """Whether `mode` asks a person less often than `current`."""
    return MODES.index(mode) > MODES.index(current)


class TurnState(StrEnum):
    """Where a turn stands. It moves only along `NEXT_TURN`."""

    IDLE = "idle"  # Before a conversation's first turn.
    RUNNING = "running"
    STOPPING = "stopping"
    DONE = "done"
    FAILED = "failed"
    EXHAUSTED = "exhausted"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"


_ENDINGS: Final = {TurnState.DONE, TurnState.FAILED, TurnState.EXHAUSTED}
_HALTS: Final = {TurnState.STOPPED, TurnState.INTERRUPTED}

# A conversation's state is that of its latest turn.
NEXT_TURN: Final = {
    TurnState.RUNNING: {TurnState.STOPPING, *_ENDINGS},
    TurnState.STOPPING: _HALTS,
    **{state: {TurnState.RUNNING} for state in (TurnState.IDLE, *_ENDINGS, *_HALTS)},
}


@frozen
class Tokens:
    """How many tokens a model has read and written, in one request or as a sum."""

    input: int = 0  # With the part that was cached.
    output: int = 0
    cached: int = 0
    cost: float = 0.0  # In US dollars.
    priced: int = 0  # The tokens that `cost` is for: those whose price was known.

    @property
    def text(self) -> str:
        """For a person: the tokens that were charged, and the cost if any of it is known."""
        return ", ".join(filter(None, (f"{self.charged:,} tokens", self.cost_text)))

    @property
    def cost_text(self) -> str:
        """Empty if no price was known, and with "at least" if only some were."""
        if not self.priced:
            return ""
        least = "at least " if self.priced < self.input + self.output else ""
        digits = 2 if self.cost >= 0.1 or not self.cost else 4 if self.cost >= 0.001 else 6
        return f"{least}${self.cost:,.{digits}f}"

    @property
    def charged(self) -> int:
        """What counts against a budget."""
        return self.input - self.cached + self.output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cost + other.cost,
            self.priced + other.priced,
        )


NO_TOKENS: Final = Tokens()


@frozen
class Question:
    """A call that waits for a person, with all that a Face needs to show it and to sign."""

    conversation: str
    device: str  # The Hand, as the Mind calls it.
    hand: str
    epoch: str  # The Hand's, in hexadecimal.
    pending: Pending
    unsent: bool = False  # The mode is `strict`, and the Hand has not seen the call.
    note: str = ""  # Why the mode did not answer it.
    purpose: str = ""  # What it is for, or which agent makes it. No model has written this.
    own_step: bool = False  # A workflow has chosen the call, and no model.
    title: str = ""  # Of the conversation. Only in `Questions`.

    @property
    def id(self) -> str:
        return self.pending.call.id

    def source(self, mind: str) -> Source:
        return Source(mind, self.conversation, self.title, self.purpose, self.own_step)


@frozen
class Inquiry:
    """A model's question to the person. The next input is its answer."""

    text: str
    options: list[str] = Factory(list)


@frozen
class Tasks:
    """A model's list of its work. The first of `to_do` is the present task."""

    done: list[str] = Factory(list)
    to_do: list[str] = Factory(list)


@frozen
class Summary:
    """A conversation as a row of a list."""

    id: str
    title: str
    state: TurnState
    mode: Mode
    created: float
    updated: float
    queued: int
    questions: int
    spent: Tokens
    asks: bool = False  # The model's question to the person is open.
    notes: bool = False  # It holds live notes.
    not_applied: bool = False  # It is `failed` only in that a candidate was not applied.


@frozen
class ListConversations:
    """Asks for a page of conversations, the latest first, without subtasks."""

    limit: int = 50
    before: float | None = None  # The `updated` of the last one on the page before.

    def __attrs_post_init__(self) -> None:
        require(0 < self.limit <= 10000, "limit", "must be between 1 and 10000")


@frozen
class Conversations:
    """The reply to `ListConversations`."""

    conversations: list[Summary]


@frozen
class Create:
    """Starts an empty conversation. The same `id` gives the same one."""

    id: str
    title: str = ""
    mode: Mode | None = None

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class Send:
    """Input for a conversation, or with none for a new one. The same `id` is stored only once."""

    id: str
    text: str
    conversation: str = ""
    attachment: str = ""
    interject: bool = False  # Join the running turn at its next step, instead of waiting.
    mode: Mode | None = None
    tokens: int | None = None
    seconds: float | None = None
    scheduled: bool = False  # No person sent it just now, so it does not change which is `last`.
    model: str = ""  # One of the Mind's, for this input and later ones.
    attended: bool = False  # A person is there, whom the model may ask a question.
    retry: bool = False  # It takes up the last turn, and asks for nothing new.

    def __attrs_post_init__(self) -> None:
        require_id(self.id)
        require(self.text.strip(), "text", "is empty. Say what you want")
        for field, budget in (("tokens", self.tokens), ("seconds", self.seconds)):
            require(budget is None or budget > 0, field, "must be above 0")
            require(budget is None or budget < 2**62, field, "is out of range")


@frozen
class NamedModel:
    """A model that a Mind has, by the name that `Send.model` takes."""

    name: str
    window: int


@frozen
class NamedModels:
    """A Mind's models, the default first."""

    models: list[NamedModel] = Factory(list)


@frozen
class File:
    """A file that goes with input: an image, or UTF-8 text."""

    name: str
    data: bytes


@frozen
class ReadFiles:
    """Asks for the files of the input `id`."""

    conversation: str
    id: str


@frozen
class Files:
    """The reply to `ReadFiles`."""

    files: list[File]


@frozen
class SendFiles:
    """Input with files. It is no field of `Send`, since an older Mind would ignore that."""

    send: Send
    files: list[File]

    def __attrs_post_init__(self) -> None:
        require(len(self.files) <= 1000, "files", "must be at most 1000")


@frozen
class StoredImage:
    """An image of an input or a result, as the Mind keeps it and a model sees it."""

    id: str
    name: str
    width: int
    height: int
    size: int


@frozen
class ReadImage:
    """Asks for a `StoredImage` of a conversation."""

    conversation: str
    id: str


@frozen
class ImageData:
    """The reply to `ReadImage`."""

    type: Literal["image/png", "image/jpeg"]
    data: bytes


@frozen
class Compact:
    """Asks to summarise a conversation's context. It is queued like input, as a turn of its own."""

    id: str
    conversation: str

    def __attrs_post_init__(self) -> None:
        require_id(self.id)


@frozen
class Saved:
    """Says that input is stored, and where to subscribe to follow its turn."""

    conversation: str
    seq: int  # Of the input's event.


@frozen
class ByConversation:
    """A request that only names a conversation."""

    conversation: str


@frozen
class StopTurn:
    """Stops a conversation's turn and background runs, and holds its queue."""

    conversation: str
    turn: str = ""  # If given, a stop that comes after this turn does nothing.


@frozen
class Drop:
    """Takes the input `id` out of a conversation's queue."""

    conversation: str
    id: str


@frozen
class SetMode:
    """Sets the mode of a conversation's later input."""

    conversation: str
    mode: Mode


@frozen
class SetTitle:
    """Renames a conversation."""

    conversation: str
    title: str

    def __attrs_post_init__(self) -> None:
        require(self.title.strip(), "title", "is empty. Give the conversation a name")


@frozen
class Subscribe:
    """Asks for a conversation's events as a stream: those that are stored, and then new ones."""

    conversation: str
    after: int = 0  # Events with a higher sequence number are sent.
    last: int | None = None  # Start with a snapshot from this far before the end, or `after`.
    follow: bool = True  # False: reply once all that is stored has been sent.
    through: int | None = None  # Reply after this event, to fetch an earlier page.

    def __attrs_post_init__(self) -> None:
        for name in ("after", "last", "through"):
            require(0 <= (getattr(self, name) or 0) < 2**62, name, "is out of range")


@frozen
class Search:
    """Asks for the conversations that have all these words, or for one's messages that do."""

    words: str
    conversation: str = ""
    limit: int = 20

    def __attrs_post_init__(self) -> None:
        require(0 < self.limit <= 1000, "limit", "must be between 1 and 1000")


@frozen
class Match:
    """One event that a search has found."""

    conversation: str
    title: str
    seq: int
    at: float
    excerpt: str
    notes: bool = False  # The conversation is a set of notes.


@frozen
class Matches:
    """The reply to `Search`."""

    matches: list[Match]


@frozen
class Questions:
    """The calls of all conversations that wait for a person."""

    questions: list[Question] = Factory(list)


@frozen
class Signed:
    """Brings a Mind a person's answer to a question, signed by the device that sends it."""

    id: str
    approval: dict[str, Any]  # Plain here, because unknown fields in it are refused.
    basis: str | None = None  # Of the question that was shown.


@frozen
class AnswerQuestion:
    """A person's answer, for their own daemon to sign as it was shown and send to the Mind."""

    question: Question
    allow: bool
    mind: str = "local"
    lasts: float = 0.0
    via: str = "cli"


@frozen
class ReachPeer:
    """Asks a client's own daemon to reply once it has a link to `peer`."""

    peer: str
    wait: bool = False  # For as long as it takes, instead of for one dial.
