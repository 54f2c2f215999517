"""OpenAI's Responses API. Its reasoning models take tools through no other."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from meshd_nodes.mind.models.draft import DraftCall, Format, ReplyDraft
from meshd_nodes.mind.models.encoding import (
    Json,
    argument_text,
    call_name,
    content_blocks,
    request_body,
    result_text,
)
from meshd_nodes.mind.models.failures import ErrorEvent
from meshd_nodes.mind.models.records import Image, Message, Prompt, Text, ToolResult, Usage
from meshd_nodes.mind.models.settings import ModelSettings


def _body(settings: ModelSettings, prompt: Prompt) -> bytes:
    # OpenAI keeps nothing, and hands over its reasoning encrypted.
    fields: Json = {"model": settings.name, "stream": True, "store": False}
    if prompt.system:
        fields["instructions"] = prompt.system
    if settings.max_output:
        fields["max_output_tokens"] = settings.max_output
    if prompt.tools:
        fields["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": False,  # Strict would make every argument required.
            }
            for tool in prompt.tools
        ]
    translate = partial(_translate, settings.source)
    return request_body(fields, "input", [], prompt.messages, settings.source, translate)


def _translate(source: str, message: Message) -> list[Json]:
    """One message as this API has it: each result, text, call and reasoning is an item."""
    results = [
        {"type": "function_call_output", "call_id": result.call_id, "output": _output(result)}
        for result in message.results
    ]
    calls = [
        {
            "type": "function_call",
            "call_id": c.id,
            "name": call_name(c),
            "arguments": argument_text(c),
        }
        for c in message.calls
    ]
    items: list[Json] = []
    length = 0
    for block in message.reasoning:
        if block.source == source:  # Reasoning is valid only among the items that came with it.
            item = json.loads(block.block)
            if item["type"] == "message":
                text, length = message.text[length : block.text_before], block.text_before
                item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
            elif item["type"] == "function_call" and calls:
                item |= calls.pop(0)
            elif item["type"] != "reasoning":
                continue
            items.append(item)
    if any(isinstance(part, Image) for part in message.content):
        content = content_blocks(message.content, "input_text", _image_block)
        items.append({"type": "message", "role": message.role, "content": content})
    elif text := message.text[length:]:
        items.append({"type": "message", "role": message.role, "content": text})
    items += calls
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return [*results, *items]


def _output(result: ToolResult) -> str | list[Json]:
    if not result.images:
        return result_text(result)
    return content_blocks([Text(result_text(result)), *result.images], "input_text", _image_block)


def _image_block(image: Image) -> Json:
    return {"type": "input_image", "image_url": image.url(), "detail": "auto"}


class ResponsesDraft(ReplyDraft):
    """Reads the events of a response: its text as it comes, and each item once it is done."""

    def __init__(self, source: str, on_text: Callable[[str], object]) -> None:
        super().__init__(source, on_text)
        self._items: list[tuple[Json, int, int]] = []

    def read(self, event: Json) -> None:
        match event["type"]:
            case "response.output_text.delta" | "response.refusal.delta":
                self.say(event["delta"])
            case "response.output_item.done":
                self._keep(event["item"])
            case "response.completed":
                self._count(event["response"].get("usage") or {})
                self.stop = "done"
            case "response.incomplete":
                self._count(event["response"].get("usage") or {})
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                self.stop = "refused" if reason == "content_filter" else "length"
            case "response.failed":
                raise ErrorEvent(event["response"].get("error"))
            case "error":
                raise ErrorEvent(event)

    def reasoning(self) -> Iterator[tuple[Json, int, int]]:
        return iter(self._items if self.stop == "done" else ())

    def _keep(self, item: Json) -> None:
        """Keep a finished item, to send it back. Its text or arguments are kept in the Message."""
        if item["type"] == "function_call":
            self.calls.append(DraftCall(item["call_id"], item["name"], [item["arguments"]]))
        if item["type"] != "reasoning":
            kept = ("type", "id", "role", "status", "phase")
            item = {name: item[name] for name in kept if item.get(name)}
        self._items.append((item, self.length, len(self.calls)))

    def _count(self, usage: Json) -> None:
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        counts = usage.get("input_tokens"), usage.get("output_tokens"), cached
        self.usage = Usage(*(int(count or 0) for count in counts))


RESPONSES: Final = Format("/responses", _body, ResponsesDraft)
