"""What the three formats share in writing the body of a request.

Each message is encoded once, and keeps its bytes. Encoding the whole history again for every
request would cost more than the rest of a step.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

from attrs import evolve

from meshd_nodes.mind.models.records import ContentPart, Image, Message, ToolCall, ToolResult
from meshd_protocol.errors import MeshError

Json = dict[str, Any]
_STALE: Final = "stale reasoning"  # In a message's encodings: it goes without its reasoning.


def request_body(
    fields: Json,
    name: str,
    first: list[Json],
    messages: Sequence[Message],
    source: str,
    translate: Callable[[Message], list[Json]],
) -> bytes:
    """A JSON object of `fields` and one more, `name`: a list of `first` and then the `messages`.

    `translate` is called only for a message that has no encoding under `source` yet.
    """
    parts = [_encode(first)[1:-1]]
    for message in _alternating(messages):
        if (part := message.encodings.get(source)) is None:
            sent = evolve(message, reasoning=[]) if _STALE in message.encodings else message
            part = message.encodings[source] = _encode(translate(sent))[1:-1]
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
    """A result as text that also tells of a failure, for a format that has no flag for one."""
    return f"Error: {result.text}" if result.failed else result.text or "(empty)"


def content_blocks(
    parts: Iterable[ContentPart], text_type: str, image_block: Callable[[Image], Json]
) -> list[Json]:
    """Text and images as a format's blocks. Providers refuse a blank text."""
    return [
        image_block(part) if isinstance(part, Image) else {"type": text_type, "text": part.text}
        for part in parts
        if isinstance(part, Image) or part.text.strip()
    ]


def argument_text(call: ToolCall) -> str:
    """A call's arguments, or `{}` if they are not valid: a server could refuse the history."""
    return call.arguments if valid_arguments(call) else "{}"


def call_name(call: ToolCall) -> str:
    """A call's name as providers accept it. A model can make up one such as `functions.run`."""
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
    """Drop empty messages, and join those that follow each other from one side.

    Providers refuse the first, and many chat templates the second.
    """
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
