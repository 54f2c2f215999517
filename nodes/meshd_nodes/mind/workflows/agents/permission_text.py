"""What an agent asks to do, in lines for the person who decides."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, Final

from meshd_nodes.diffs import diff
from meshd_protocol.text import one_line, printable, well_formed

_LONGEST: Final = 256 * 1024


def in_words(call: dict[str, Any]) -> str:
    """`call` is a tool call of the Agent Client Protocol. Empty if it is too long to show whole."""
    title = one_line(call.get("title") or "It does not say what.")
    details = (line for label, value in _parts(call) for line in _lines(f"{label}:", value))
    lines, length = [], -1
    for line in chain([title], details):
        # Indents count, so this also ends the recursion, at some 500 levels.
        if (length := length + 1 + len(line)) > _LONGEST:
            return ""
        lines.append(line)
    return "\n".join(lines)


def _parts(call: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for label, key in (("Kind", "kind"), ("Tool", "name"), ("Input", "rawInput")):
        if key in call:
            yield label, call[key]
    for place in call.get("locations", ()):
        line = f", line {place['line']}" if "line" in place else ""
        yield "File", place["path"] + line
    for part in call.get("content", ()):
        if part["type"] == "diff":
            old, new = (well_formed(part.get(key, "")).encode() for key in ("oldText", "newText"))
            verb = "Change" if "oldText" in part else "Write"
            yield f"{verb} {one_line(part['path'])}", diff(old, new).removesuffix("\n")
        elif part.get("content", {}).get("type") == "text":
            yield "It says", part["content"]["text"]
        else:
            yield "Attached", part


def _lines(label: str, value: object, indent: str = "  ") -> Iterator[str]:
    """What lies within a value is indented, and a text's lines are marked: none poses as a name."""
    if value and isinstance(value, dict):
        yield label
        for key, inner in value.items():
            yield from _lines(f"{indent}{_word(key)}:", inner, indent + "  ")
    elif value and isinstance(value, list):
        yield label
        for inner in value:
            yield from _lines(f"{indent}-", inner, indent + "  ")
    elif isinstance(value, str) and "\n" in value:
        yield label
        yield from (f"{indent}> {line}" for line in printable(value).split("\n"))
    else:
        yield f"{label} {_word(value)}"


def _word(value: object) -> str:
    """A text is in quotes only where its ends would not be seen."""
    is_plain = isinstance(value, str) and value and value == value.strip()
    return one_line(str(value) if is_plain else json.dumps(value, ensure_ascii=False))
