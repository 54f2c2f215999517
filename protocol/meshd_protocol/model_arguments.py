"""Taking a model's arguments as it meant them, where that is plain. The wire stays strict."""

import json
from collections.abc import Mapping
from typing import Any, Final

# What other agents' tools call the same things, which models have learnt.
_SYNONYMS: Final = {
    "path": ("file_path", "filepath", "filePath", "filename", "file", "directory", "dir", "folder"),
    "command": ("cmd",),
    "content": ("contents", "text"),
    "old": ("old_string", "oldString", "old_str", "old_text", "oldText"),
    "new": ("new_string", "newString", "new_str", "new_text", "newText"),
    "all": ("replace_all", "replaceAll"),
    "pattern": ("query", "regex"),
    "name": ("pattern", "glob"),
    "cwd": ("workdir",),
}
_MAPS_TO: Final[dict[str, tuple[type, ...]]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def as_meant(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments under the names and with the types that `schema` declares.

    An optional one that is null, or empty in place of a number or the like, is left out, unless
    it is declared to take null. What has no plain meaning stays as it is, for the tool to refuse.
    """
    declared, required = schema["properties"], schema["required"]
    given = dict(arguments)
    is_closed = schema.get("additionalProperties") is False  # Or an unknown name may be meant.
    for name in (declared.keys() & _SYNONYMS.keys()) - given.keys():
        used = [each for each in _SYNONYMS[name] if each in given and each not in declared]
        if len(used) == 1 and (is_closed or name in required):
            given[name] = given.pop(used[0])
    typed = {name: _typed(value, declared.get(name)) for name, value in given.items()}
    return {
        name: value
        for name, value in typed.items()
        if value is not None or name in required or _takes_null(declared.get(name))
    }


def _takes_null(declared: Any) -> bool:
    """To such a tool null may mean something of its own, such as to clear a field."""
    match declared:
        case {"type": "null"} | {"nullable": True}:
            return True
        case {"type": list(kinds)}:
            return "null" in kinds
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return any(map(_takes_null, choices))
    return False


def _typed(value: Any, declared: Any) -> Any:
    kind = declared.get("type") if isinstance(declared, dict) else None
    if kind == "string":
        return str(value) if type(value) is int else value  # The digits of 1.50 are lost by now.
    if not isinstance(kind, str) or kind not in _MAPS_TO:
        return value
    meant = value
    if isinstance(value, str):
        if (word := value.strip().lower()) in ("", "null", "none"):
            return None
        if kind == "array" and not word.startswith("["):
            return [value]
        try:
            meant = json.loads(word if kind == "boolean" else value)
            json.dumps(meant, allow_nan=False)
        except (ValueError, RecursionError):
            return value
    if kind == "integer" and type(meant) is float and meant.is_integer():
        meant = int(meant)
    if kind == "boolean" and type(meant) is int and meant in (0, 1):
        meant = bool(meant)
    return meant if type(meant) in _MAPS_TO[kind] else value
