"""Where servers that claim one API disagree about a request, and how to write it for each.

No name or URL tells which server is behind it, but its refusal does. So a request is first written
in the usual way. A refusal that a row of `_QUIRKS` knows has it sent again with that row's change,
and so is every later request to that model.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Final

from meshd_nodes.mind.models.encoding import Json
from meshd_protocol.model_schemas import simplest


class QuirkLearnt(Exception):
    """The request was refused, and will be written differently next time."""


def _rename_max_tokens(body: Json) -> None:
    if "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")


def _drop_stream_options(body: Json) -> None:
    body.pop("stream_options", None)


def _answer_results(body: Json) -> None:
    """Put an assistant's message between a tool's result and the user's next words."""
    messages = body.get("messages", [])
    for at in reversed(range(1, len(messages))):
        if (messages[at - 1]["role"], messages[at]["role"]) == ("tool", "user"):
            messages.insert(at, {"role": "assistant", "content": "I have the results."})


def _shorten_ids(body: Json) -> None:
    """Give each call an id of nine letters and digits."""
    for item in (*body.get("messages", ()), *body.get("input", ())):
        calls = ((call, "id") for call in item.get("tool_calls", ()))
        for holder, key in ((item, "tool_call_id"), (item, "call_id"), *calls):
            if key in holder and not re.fullmatch("[a-zA-Z0-9]{9}", holder[key]):
                holder[key] = hashlib.sha256(holder[key].encode()).hexdigest()[:9]


def _add_reasoning(body: Json) -> None:
    """Fill in the reasoning that another model's messages lack. Some refuse an empty one."""
    for message in _replies(body):
        message["reasoning_content"] = message.get("reasoning_content") or " "


def _drop_reasoning(body: Json) -> None:
    for message in _replies(body):
        for name in ("reasoning_content", "reasoning", "reasoning_details"):
            message.pop(name, None)


def _simplify_schemas(body: Json) -> None:
    for tool in body.get("tools", ()):
        function = tool.get("function", tool)
        key = "parameters" if "parameters" in function else "input_schema"
        function[key] = simplest(function[key], function[key])


def _replies(body: Json) -> Iterator[Json]:
    return (each for each in body.get("messages", ()) if each["role"] == "assistant")


_UNKNOWN: Final = "(unsupported|not permitted|extra_forbidden|unrecognized|unknown)"
_QUIRKS: Final[dict[Callable[[Json], None], str]] = {
    # Azure, and OpenAI's reasoning models behind a proxy.
    _rename_max_tokens: r"use .{0,3}max_completion_tokens",
    # Mistral, and older versions of Azure's API.
    _drop_stream_options: rf"stream_options.{{0,80}}{_UNKNOWN}|{_UNKNOWN}.{{0,80}}stream_options",
    # Mistral, and its models' templates in vLLM and llama-server.
    _answer_results: r"role 'user' after role 'tool'|roles must alternate",
    # The same. OpenAI refuses the long ids of some others.
    _shorten_ids: r"tool call id.{0,200}length (of )?9|(\]\.id|call_id)'.{0,20}too long",
    # DeepSeek and Kimi, while they think.
    _add_reasoning: r"reasoning_content.{0,60}(passed back|missing)|missing .?reasoning_content",
    # Groq.
    _drop_reasoning: rf"reasoning(_content|_details)?\W.{{0,40}}{_UNKNOWN}"
    rf"|{_UNKNOWN}.{{0,80}}reasoning_content",
    # Gemini, OpenAI, Anthropic, llama-server and Ollama.
    _simplify_schemas: r"function_declarations|invalid schema for function|input_schema"
    r"|schema conversion failed|failed to parse grammar|tools\S{0,12}function\.parameters",
}


class Quirks:
    """What one model's refusals and replies have shown, for as long as the daemon runs."""

    def __init__(self) -> None:
        self.known: frozenset[Callable[[Json], None]] = frozenset()
        self.starts_in_thought = False  # Its template opens the reasoning, and the reply ends it.

    def mend(self, body: bytes) -> bytes:
        """The body of a request, as this model takes it."""
        if not self.known:
            return body
        request = json.loads(body)
        for change in filter(self.known.__contains__, _QUIRKS):
            change(request)
        return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()

    def learn(self, refusal: object, tried: frozenset[object]) -> None:
        """Raise QuirkLearnt if the refusal asks for a change that was not among those `tried`."""
        said = json.dumps(refusal, default=str)[:20_000]
        asked = {change for change, sign in _QUIRKS.items() if re.search(sign, said, re.IGNORECASE)}
        if asked - tried:
            self.known |= asked
            raise QuirkLearnt
