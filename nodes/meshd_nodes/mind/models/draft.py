"""What each of the three API formats provides, and the reply that is built up while it streams."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Final

from attrs import Factory, define, evolve, frozen

from meshd_nodes.mind.models.encoding import Json, valid_arguments
from meshd_nodes.mind.models.failures import Transient
from meshd_nodes.mind.models.records import (
    Message,
    ModelReply,
    Prompt,
    Reasoning,
    Stop,
    ToolCall,
    Usage,
)
from meshd_nodes.mind.models.settings import ModelSettings

_BYTES_PER_TOKEN: Final = 3


@define
class DraftCall:
    """A tool call whose arguments are still arriving, in `pieces`."""

    id: str = ""
    name: str = ""
    pieces: list[str] = Factory(list)

    @property
    def is_whole(self) -> bool:
        return valid_arguments(ToolCall(self.id, self.name, "".join(self.pieces))) is not None


class ReplyDraft(ABC):
    """A reply that is still arriving. Each format has a subclass that reads its events.

    The subclass calls `say` for text, and fills in `calls`, `usage` and `stop`.
    """

    def __init__(self, source: str, on_text: Callable[[str], object]) -> None:
        self._source = source
        self._on_text = on_text
        self.text: list[str] = []
        self.length = 0  # Characters of text so far.
        self.calls: list[DraftCall] = []
        self.usage = Usage()
        self.started_in_thought = False  # Its text began with unmarked reasoning. `reply` sets it.
        self.stop: Stop | None = None  # None until the server has said that the reply is whole.

    @abstractmethod
    def read(self, event: Json) -> None:
        """Take in one event. Raises ErrorEvent or Transient if it reports a failure."""

    @abstractmethod
    def reasoning(self) -> Iterator[tuple[Json, int, int]]:
        """Each block of reasoning, with the number of characters and of calls before it."""

    def expect_thought(self) -> None:  # noqa: B027
        """Stream no text until a thought has ended, in a format that can have one in its text."""

    def say(self, text: str) -> None:
        """Add text to the reply, and pass it to `on_text`."""
        self.text.append(text)
        self.length += len(text)
        self._on_text(_well_formed(text))

    def reply(self, prompt: Prompt, request_size: int, max_output: int) -> ModelReply:
        """The finished reply, once the stream has ended. Raises Transient if it is not whole."""
        if self.stop is None:
            raise Transient("its reply was cut off")
        if self.stop == "done" and self.calls and 0 < max_output <= self.usage.output:
            self.stop = "length"  # Some servers report any reply with a call as finished.
        text = _well_formed("".join(self.text))
        reasoning = [
            Reasoning(self._source, json.dumps(block), *place) for block, *place in self.reasoning()
        ]
        size = len(text) + sum(len(piece) for call in self.calls for piece in call.pieces)
        for image in prompt.images:  # It counts by its pixels, and not by its base64.
            request_size += image.tokens * _BYTES_PER_TOKEN - image.size * 4 // 3
        usage = evolve(
            self.usage,
            input=self.usage.input or request_size // _BYTES_PER_TOKEN,
            output=self.usage.output or size // _BYTES_PER_TOKEN + 1,
        )
        calls = list(self._finished_calls(prompt))
        return ModelReply(Message("assistant", text, calls, reasoning=reasoning), usage, self.stop)

    def _finished_calls(self, prompt: Prompt) -> Iterator[ToolCall]:
        """The calls that are safe to make, each with an id that no other call has."""
        calls = self.calls
        if not calls or self.stop == "refused":
            return
        if self.stop == "length":  # The last may look whole: some servers close its brackets.
            calls = [call for call in calls[:-1] if call.is_whole]
        taken = {"", *(call.id for message in prompt.messages for call in message.calls)}
        for call in calls:
            if not call.name:
                raise Transient("it sent a tool call with no name")
            call_id = f"call_{secrets.token_hex(12)}" if call.id in taken else call.id
            taken.add(call_id)
            arguments = "".join(call.pieces).strip() or "{}"
            yield ToolCall(*map(_well_formed, (call_id, call.name, arguments)))


@frozen
class Format:
    """One API for models: where a request goes, how it is written, and how its reply is read."""

    path: str  # After the base URL.
    body: Callable[[ModelSettings, Prompt], bytes]
    draft: Callable[[str, Callable[[str], object]], ReplyDraft]


def _well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which JSON allows and UTF-8 does not."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
