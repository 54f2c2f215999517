"""Anthropic's Messages API."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from meshd_nodes.mind.models.draft import DraftCall, Format, ReplyDraft
from meshd_nodes.mind.models.encoding import (
    Json,
    call_name,
    content_blocks,
    request_body,
    valid_arguments,
)
from meshd_nodes.mind.models.failures import gave_up
from meshd_nodes.mind.models.records import (
    Image,
    Message,
    Prompt,
    Stop,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from meshd_nodes.mind.models.settings import ModelSettings

_MAX_OUTPUT: Final = 8192  # The API wants a figure, and every model takes this one.
_CACHE: Final = {"type": "ephemeral"}
_STOPS: Final[dict[str, Stop]] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "done",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
}


def _body(settings: ModelSettings, prompt: Prompt) -> bytes:
    fields: Json = {
        "model": settings.name,
        "max_tokens": settings.max_output or _MAX_OUTPUT,
        "stream": True,
        "cache_control": _CACHE,  # Up to the last message, for the next step.
    }
    if settings.thinking:
        fields["thinking"] = {"type": "adaptive"}
    if prompt.system.strip():  # Cached by itself too, for other conversations.
        fields["system"] = [{"type": "text", "text": prompt.system, "cache_control": _CACHE}]
    if prompt.tools:
        fields["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in prompt.tools
        ]
    translate = partial(_translate, settings.source)
    return request_body(fields, "messages", [], prompt.messages, settings.source, translate)


def _translate(source: str, message: Message) -> list[Json]:
    """One message as this API has it: results, text, calls and reasoning are its blocks."""
    content: list[Json] = [
        {
            "type": "tool_result",
            "tool_use_id": _valid_id(result.call_id),
            "content": _result_content(result),
            "is_error": result.failed,
        }
        for result in message.results
    ]
    if message.images:
        content += content_blocks(message.content, "text", _image_block)
        return [{"role": message.role, "content": content}]
    text = calls = 0
    for block in message.reasoning:  # Each goes back in the place where it came.
        if block.source == source:
            content += _blocks(
                message.text[text : block.text_before], message.calls[calls : block.calls_before]
            )
            content.append(json.loads(block.block))
            text, calls = block.text_before, block.calls_before
    content += _blocks(message.text[text:], message.calls[calls:])
    while content[-1]["type"].endswith("thinking"):  # Not accepted as the last block.
        content.pop()
    return [{"role": message.role, "content": content}]


def _result_content(result: ToolResult) -> str | list[Json]:
    if result.images:
        return content_blocks([Text(result.text), *result.images], "text", _image_block)
    return result.text if result.text.strip() else "(empty)"


def _image_block(image: Image) -> Json:
    kind, data = image.encoded()
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _blocks(text: str, calls: list[ToolCall]) -> Iterator[Json]:
    if text.strip():
        yield {"type": "text", "text": text}
    for call in calls:
        arguments = valid_arguments(call) or {}
        yield {
            "type": "tool_use",
            "id": _valid_id(call.id),
            "name": call_name(call),
            "input": arguments,
        }


def _valid_id(call_id: str) -> str:
    """An id that this API accepts, also for a call that another provider made."""
    if re.fullmatch(r"[\w-]+", call_id, re.ASCII):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:24]


class MessagesDraft(ReplyDraft):
    """Reads the events of a message, whose blocks each have an index."""

    def __init__(self, source: str, on_text: Callable[[str], object]) -> None:
        super().__init__(source, on_text)
        self._calls: dict[int, DraftCall] = {}
        self._inputs: dict[int, Json] = {}
        self._thoughts: dict[int, tuple[Json, int, int]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}
        self._reason = ""

    def read(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._count(event["message"].get("usage") or {})
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "content_block_stop" if whole := self._inputs.get(event["index"]):
                call = self._calls[event["index"]]
                call.pieces = call.pieces or [json.dumps(whole)]
            case "message_delta":
                self._count(event.get("usage") or {})
                self._reason = event["delta"].get("stop_reason") or self._reason
            case "message_stop" if self._reason:
                if self._reason not in _STOPS:
                    raise gave_up(self._reason)
                self.stop = _STOPS[self._reason]

    def reasoning(self) -> Iterator[tuple[Json, int, int]]:
        for index, (start, text_before, calls_before) in self._thoughts.items():
            block = dict(start)
            for name in ("thinking", "signature"):
                if pieces := self._pieces[index, name]:
                    block[name] = block.get(name, "") + "".join(pieces)
            if block.get("signature") or block.get("data") or self.stop == "done":
                yield block, text_before, calls_before

    def _start(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text" if block.get("text"):
                self.say(block["text"])
            case "tool_use":
                self._calls[index] = DraftCall(block["id"], block["name"])
                self._inputs[index] = block.get("input") or {}
                self.calls.append(self._calls[index])
            case "thinking" | "redacted_thinking":
                self._thoughts[index] = block, self.length, len(self.calls)

    def _add(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self.say(delta["text"])
            case "input_json_delta" if delta["partial_json"] and index in self._calls:
                self._calls[index].pieces.append(delta["partial_json"])
            case "thinking_delta" | "signature_delta":
                name = delta["type"].removesuffix("_delta")
                self._pieces[index, name].append(delta[name])

    def _count(self, usage: Json) -> None:
        """Update the usage. The counts are running totals, and `input_tokens` omits the cache."""
        self._counts |= {name: count for name, count in usage.items() if isinstance(count, int)}
        fresh, written, read, output = (
            self._counts.get(f"{name}_tokens", 0)
            for name in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        self.usage = Usage(fresh + written + read, output, read, written)


MESSAGES: Final = Format("/v1/messages", _body, MessagesDraft)
