"""Request bodies, joined from parts that are each encoded once.

An SDK walks and encodes the whole history again for every request, which costs more than the rest
of a step.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

from attrs import evolve

from meshd_nodes.mind.models.records import Message, ToolCall, ToolResult
from meshd_protocol.errors import MeshError

Json = dict[str, Any]
_STALE: Final = "stale reasoning"


def request_body(
    fields: Json,
    name: str,
    first: list[Json],
    messages: Sequence[Message],
    form: str,
    translate: Callable[[Message], list[Json]],
) -> bytes:
    """`fields`, with `first` and then `messages` under `name`. `form` names the translation."""
    parts = [_encode(first)[1:-1]]
    for message in _alternating(messages):
        if (part := message.encodings.get(form)) is None:
            sent = evolve(message, reasoning=[]) if _STALE in message.encodings else message
            part = message.encodings[form] = _encode(translate(sent))[1:-1]
        parts.append(part)
    return b"%b,%b:[%b]}" % (_encode(fields)[:-1], _encode(name), b",".join(filter(None, parts)))


def withhold_reasoning(messages: Iterable[Message]) -> bool:
    """Send these without their reasoning from now on. False if that changes nothing."""
    stale = [each for each in messages if each.reasoning and _STALE not in each.encodings]
    for message in stale:
        message.encodings.clear()
        message.encodings[_STALE] = b""
    return bool(stale)


def result_text(result: ToolResult) -> str:
    """For a format with no flag for a failure."""
    return f"Error: {result.text}" if result.failed else result.text or "(empty)"


def argument_text(call: ToolCall) -> str:
    """A server that parses the history would refuse it for ever after one bad call."""
    return call.arguments if valid_arguments(call) else "{}"


def call_name(call: ToolCall) -> str:
    """A model can make up a name, such as `functions.run`, that no provider takes in a history."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call.name[:64])


def valid_arguments(call: ToolCall) -> Json | None:
    try:
        return call.parsed()
    except MeshError:
        return None


def _encode(value: object) -> bytes:
    # Providers refuse half a surrogate pair, such as a file name that is not UTF-8 leaves.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _alternating(messages: Iterable[Message]) -> list[Message]:
    """Providers refuse an empty message, and many chat templates two in a row from one side."""
    kept: list[Message] = []
    for message in messages:
        if message.is_empty:
            continue
        if kept and kept[-1].role == message.role and kept[-1].content and not message.results:
            before = kept.pop()
            content = [*before.content, *message.content]
            message = evolve(message, content=content, results=before.results, reasoning=[])
        kept.append(message)
    return kept
