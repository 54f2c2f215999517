"""What is sent to a model and what comes back, in a form that is the same for every provider."""

import json
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias

from attrs import Factory, field, frozen

from meshd_protocol.conversation.requests import ImageData
from meshd_protocol.errors import Code, MeshError

# "length": the reply ran out of room, and a call that was cut off is left out.
# "refused": the provider's filter ended it, and it has no calls.
Stop = Literal["done", "length", "refused"]

PIXELS_PER_TOKEN: Final = 750  # Anthropic's figure. Most others count fewer tokens.
_TOKENS_AROUND_AN_IMAGE: Final = 85


@frozen
class ToolSpec:
    """A tool as a model is told of it. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


@frozen
class ToolCall:
    """A model's request to use a tool."""

    id: str  # Distinct from the others in its message and in the prompt that led to it.
    name: str
    arguments: str  # JSON as the model wrote it, which may be wrong.

    def parsed(self) -> dict[str, Any]:
        """Return the arguments, or raise a MeshError whose text tells the model what is wrong."""
        try:
            value = json.loads(self.arguments)
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Python reads more.
        except (ValueError, RecursionError) as error:
            raise MeshError(Code.INVALID, f"The arguments are not valid JSON: {error}.") from None
        if not isinstance(value, dict):
            raise MeshError(Code.INVALID, "The arguments must be a JSON object.")
        return value


@frozen
class Image:
    """A picture in a message or a result. Its bytes are loaded only to be sent."""

    id: str
    name: str
    pixels: int
    size: int
    load: Callable[[], ImageData] = field(eq=False)

    @property
    def tokens(self) -> int:
        """An estimate."""
        return _TOKENS_AROUND_AN_IMAGE + self.pixels // PIXELS_PER_TOKEN

    def encoded(self) -> tuple[str, str]:
        """Its media type, and its bytes in base64."""
        loaded = self.load()
        return loaded.type, b64encode(loaded.data).decode()

    def url(self) -> str:
        return "data:{};base64,{}".format(*self.encoded())


@frozen
class ToolResult:
    """What the model is told of the outcome of one ToolCall."""

    call_id: str
    text: str
    failed: bool = False
    images: list[Image] = Factory(list)


@frozen
class Reasoning:
    """A thinking block or a signature. Only the model that made it gets it back, unchanged."""

    source: str  # The `ModelSettings.source` of that model.
    block: str  # JSON.
    text_before: int = 0  # Its place among the characters and the calls of its message.
    calls_before: int = 0


@frozen
class Text:
    """A paragraph or more of a message's content."""

    text: str


# One piece of a message's content. Each of the three `*_format.py` files translates every kind.
ContentPart: TypeAlias = Text | Image


def _as_parts(content: str | list[ContentPart]) -> list[ContentPart]:
    if isinstance(content, str):
        return [Text(content)] if content else []
    return content


@frozen
class Message:
    """What one side says in one step. `content` is a list of parts; a string stands for one Text.

    An assistant's calls must each have a result in the user messages that come next. Pass the same
    objects from step to step: each is encoded once, however often it is sent.
    """

    role: Literal["user", "assistant"]
    content: list[ContentPart] = field(factory=list, converter=_as_parts)
    calls: list[ToolCall] = Factory(list)  # An assistant's.
    results: list[ToolResult] = Factory(list)  # A user's. They come before its content.
    reasoning: list[Reasoning] = Factory(list)

    @cached_property
    def text(self) -> str:
        """The text of the content, with an empty line between one part and the next."""
        return "\n\n".join(part.text for part in self.content if isinstance(part, Text))

    @cached_property
    def images(self) -> list[Image]:
        """Those of its results, and then those of its content."""
        own = (part for part in self.content if isinstance(part, Image))
        return [*(image for result in self.results for image in result.images), *own]

    @cached_property
    def is_empty(self) -> bool:
        """Whether it has nothing to send but white space and reasoning."""
        return not (self.calls or self.results or self.images or self.text.strip())

    @cached_property
    def size(self) -> int:
        """Its length in characters, without the reasoning and the images."""
        texts = (*(call.arguments for call in self.calls), *(each.text for each in self.results))
        return len(self.text) + sum(map(len, texts))

    @cached_property
    def encodings(self) -> dict[str, bytes]:
        """Its part of a request's body, for each model that it was sent to. See `encoding.py`."""
        return {}

    def stored(self) -> "StoredMessage":
        """The form in which a conversation's log keeps an assistant's message."""
        return StoredMessage(self.role, self.text, self.calls, self.reasoning)


@frozen
class StoredMessage:
    """An assistant's message in a conversation's log. These fields are a stored format."""

    role: Literal["user", "assistant"]
    text: str = ""
    calls: list[ToolCall] = Factory(list)
    reasoning: list[Reasoning] = Factory(list)

    def message(self) -> Message:
        return Message(self.role, self.text, self.calls, reasoning=self.reasoning)


@frozen
class Prompt:
    """All that one request shows the model.

    Providers cache the start that is the same as last time: tools, system, then messages.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    is_correction: bool = False  # It ends by sending back a reply that had a call as text.


@frozen
class Usage:
    """The tokens that one request used."""

    input: int = 0  # The whole prompt, with the part that was cached.
    output: int = 0
    cached: int = 0
    written: int = 0  # The part of the prompt that was put in the cache.
    cost: float | None = None  # In US dollars, if it is known.

    @property
    def total(self) -> int:
        return self.input + self.output


@frozen
class ModelReply:
    """A model's whole answer to one prompt, and why it ended."""

    message: Message
    usage: Usage  # Estimated from the sizes if the server gives none.
    stop: Stop = "done"


class ContextOverflow(MeshError):
    """The prompt does not fit. `window` is the size that the server named, or else 0."""

    def __init__(self, message: str, window: int = 0) -> None:
        super().__init__(Code.CONTEXT_FULL, message)
        self.window = window
