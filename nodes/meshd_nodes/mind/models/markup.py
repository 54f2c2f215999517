"""Reasoning and tool calls that a server has left in a reply's text, in the model's own markup.

Local servers do so when their parser does not fit the model. Markup counts as a call only where a
model makes one: at the end of its reply, outside a code block, and not after it was shown the like.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from meshd_nodes.mind.models.draft import DraftCall
from meshd_nodes.mind.models.encoding import Json
from meshd_nodes.mind.models.records import Prompt

_THOUGHTS: Final = {"<think>": "</think>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_BARE_END: Final = "\n</think>\n"
_OPENERS: Final = ("<tool_call>", "<|tool_call|>", "<|python_tag|>", "[TOOL_CALLS]", "<function=")
_JSON_OPENERS: Final = ('{"', "{\n", "{ ", "[{")  # Only as the whole of a reply.
_OPENER: Final = "|".join(map(re.escape, _OPENERS))
_FENCE_OR_CALL: Final = re.compile(rf"^ *(`{{3,}}|~{{3,}})|^(?:{_OPENER})", re.MULTILINE)
_WRAPPING: Final = re.compile(
    r"(?:[\s;]|</?tool_call>|<\|(?:tool_call|python_tag)\|>|\[TOOL_CALLS]|</function>)*"
)
_NAMED: Final = re.compile(r"<function=([\w.-]+)>\s*|([\w.-]+)\[ARGS]\s*")
_PARAMETER: Final = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
_ARGUMENTS: Final = r"""(?:arguments|parameters)\\*["']|function=|\[TOOL_CALLS]"""
_CODE_BLOCK: Final = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_JSON: Final = json.JSONDecoder(strict=False)  # Models leave line ends in strings.


class Miswritten(Exception):
    """The reply's `text` looks meant as a call, but cannot be taken for one."""

    def __init__(self, text: str) -> None:
        super().__init__("it wrote a tool call as text")
        self.text = text


class TextGate:
    """Passes a reply's text on as it streams, but not reasoning, nor what may become a call."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self._on_text = on_text
        self._passed: list[str] = []
        self._held = ""
        self._thought_ends = ""  # The mark that is waited for.
        self._has_thought = self._is_shut = False

    def await_end_of_thought(self) -> None:
        """Take the text for reasoning from its start. If that never ends, `finish` passes it on."""
        self._thought_ends, self._has_thought = _BARE_END, True

    def add(self, text: str) -> None:
        if self._is_shut:
            return
        self._held += text
        if not self._passed and not self._has_begun():
            return
        text, self._held = self._held, ""
        at_line_start = not self._passed or self._passed[-1].endswith("\n")
        start = 0
        for line in text.split("\n"):
            if line and (start or at_line_start):
                self._is_shut = line.startswith(_OPENERS)
                is_last = start + len(line) == len(text)
                if self._is_shut or (is_last and _may_become(line, *_OPENERS)):
                    text, self._held = text[:start], text[start:]
                    break
            start += len(line) + 1
        if text:
            self._passed.append(text)
            self._on_text(text)

    def finish(self, answer: str) -> None:
        """Pass on what was held back of `answer`, the reply's text without its markup."""
        passed = "".join(self._passed)
        if answer.startswith(passed) and (rest := answer[len(passed) :]):
            self._on_text(rest)

    def _has_begun(self) -> bool:
        """Drop the reasoning from what is held. True once that is the start of plain text."""
        start = self._held.lstrip()
        if not self._has_thought:
            self._thought_ends = _end_of_thought(start)
            self._has_thought = bool(self._thought_ends)
        if mark := self._thought_ends:
            if mark not in self._held:
                self._held = self._held[-len(mark) :]
                return False
            self._thought_ends, start = "", self._held.partition(mark)[2].lstrip()
        if self._has_thought:
            self._held = start
        self._is_shut = start.startswith(_JSON_OPENERS + _OPENERS)
        return not (self._is_shut or _may_become(start, *_THOUGHTS, *_JSON_OPENERS, *_OPENERS))


def without_reasoning(text: str, prompt: Prompt) -> str:
    """The text after the reasoning that it starts with, if any."""
    if mark := _end_of_thought(text.lstrip()):
        return text.partition(mark)[2].lstrip()
    # Some templates write the opening tag themselves, so that the reply has only the closing one.
    thought, mark, answer = text.partition(_BARE_END)
    is_quoted = not mark or "<think>" in thought or thought.count("```") % 2
    return text if is_quoted or _was_shown(prompt, "</think>") else answer.lstrip()


def starts_in_thought(text: str, prompt: Prompt) -> bool:
    """Whether the text starts with reasoning that has no opening tag."""
    return not _end_of_thought(text.lstrip()) and without_reasoning(text, prompt) != text


def split_calls(text: str, prompt: Prompt) -> tuple[str, list[DraftCall]]:
    """The text before the calls that it ends with, and those. Raises Miswritten."""
    block = _CODE_BLOCK.fullmatch(text.strip())
    start = 0 if block else _start_of_calls(text)
    if start is None:
        return text, []
    markup = (block[1] if block else text[start:]).strip()
    schemas = {tool.name: tool.schema for tool in prompt.tools}
    named = set(re.findall(_naming(r"([\w.-]+)"), markup))
    names = {name for groups in named for name in groups} & schemas.keys()
    any_name = f"(?:{'|'.join(map(re.escape, names))})"
    if not names or _was_shown(prompt, _naming(any_name), _ARGUMENTS):
        return text, []
    try:
        calls = list(_calls(markup, schemas))
    except (ValueError, RecursionError):
        is_meant = markup.startswith(_OPENERS) or re.match(r'\W*name"\s*:', markup)
        if is_meant and re.search(r'"(arguments|parameters)"|<parameter=', markup):
            raise Miswritten(text) from None
        return text, []
    if block:  # Some models make every call so, but it may as well be an example.
        raise Miswritten(text)
    return text[:start].rstrip(), calls


def _end_of_thought(text: str) -> str:
    return next((end for start, end in _THOUGHTS.items() if text.startswith(start)), "")


def _may_become(text: str, *marks: str) -> bool:
    return any(mark.startswith(text) for mark in marks)


def _naming(name: str) -> str:
    """A pattern for where a call names its tool, in any markup, also if quotes are escaped."""
    return rf"""(?:name\\*["']\s*:\s*\\*["']|function=){name}(?![\w.-])|\[TOOL_CALLS]{name}\b"""


def _was_shown(prompt: Prompt, *patterns: str) -> bool:
    """Whether a person, a file or a tool has shown all those in one text, which may be quoted."""
    texts = [prompt.system]
    for message in prompt.messages:
        if message.role == "user":
            texts += [message.text, *(result.text for result in message.results)]
    return any(all(re.search(pattern, text) for pattern in patterns) for text in texts)


def _start_of_calls(text: str) -> int | None:
    if text.lstrip().startswith(_JSON_OPENERS + _OPENERS):
        return 0
    fence = ""
    for found in _FENCE_OR_CALL.finditer(text):
        if not (found[1] or fence):
            return found.start()
        if found[1] and found[1].startswith(fence):
            fence = "" if fence else found[1]
    return None


def _calls(markup: str, schemas: dict[str, Json]) -> Iterator[DraftCall]:
    """The calls that `markup` consists of. Raises ValueError if it holds anything else."""
    at = 0
    while (wrapping := _WRAPPING.match(markup, at)) and (at := wrapping.end()) < len(markup):
        if not (named := _NAMED.match(markup, at)):
            value, at = _JSON.raw_decode(markup, at)
            for each in value if isinstance(value, list) else [value]:
                yield _json_call(each, schemas)
            continue
        name, at = named[1] or named[2], named.end()
        arguments: Json = {}
        if markup.startswith("{", at):
            arguments, at = _JSON.raw_decode(markup, at)
        while parameter := _PARAMETER.match(markup, at):
            schema = schemas.get(name, {}).get("properties", {}).get(parameter[1])
            arguments[parameter[1]], at = _typed(parameter[2], schema), parameter.end()
        if named[1] and not markup.startswith("</function>", at):
            raise ValueError("It may lack arguments.")
        yield _json_call({"name": name, "arguments": arguments}, schemas)


def _json_call(value: Any, schemas: dict[str, Json]) -> DraftCall:
    match value:
        case {"function": dict(inner)}:
            return _json_call(inner, schemas)
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            # With a description it is the tool's definition, which a model may be asked for.
            if name in schemas and "description" not in value:
                return DraftCall("", name, [given if isinstance(given, str) else json.dumps(given)])
    raise ValueError("It is no call.")


def _typed(text: str, schema: object) -> Any:
    """A parameter's value. That markup quotes no string, so only the schema tells the type."""
    if schema is None or (isinstance(schema, dict) and schema.get("type") == "string"):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text
