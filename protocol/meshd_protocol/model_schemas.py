"""Tools' schemas as providers take them. They refuse a whole request for one tool's schema.

Only what the model is told changes. A tool's own server still checks the arguments.
"""

import json
from typing import Any, Final

Json = dict[str, Any]

_BRANCHES: Final = ("anyOf", "oneOf", "allOf")
_NOT_AT_ROOT: Final = frozenset((*_BRANCHES, "$ref", "enum", "const", "not", "if", "then", "else"))
_TYPES: Final = ("object", "array", "string", "integer", "number", "boolean")
_DEEPEST: Final = 5  # A schema may refer to itself.
_LONGEST_NOTE: Final = 2000


def portable(description: str, schema: Json) -> tuple[str, Json]:
    """Those of a tool, with a plain object at the schema's root, which every provider asks for."""
    if schema.get("type") == "object" and "properties" in schema and not _NOT_AT_ROOT & {*schema}:
        return description, schema
    rest = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    rules = {key: value for key, value in schema.items() if key in _NOT_AT_ROOT}
    note = f"\nThe arguments must also fit: {json.dumps(rules)[:_LONGEST_NOTE]}" if rules else ""
    properties, required = _fields(schema, schema, _DEEPEST)
    root = {"type": "object", "properties": properties, "required": required}
    return description + note, rest | root


def simplest(schema: Any, root: Json, depth: int = _DEEPEST) -> Json:
    """The schema with only what the strictest server knows: one type, and its parts."""
    schema = _resolved(schema, root)
    choices = [schema, *_branches(schema, root)]
    kinds = ((each, kind) for each in choices for kind in _list(each.get("type")))
    guess = "object" if "properties" in schema else "array" if "items" in schema else "string"
    chosen, kind = next((pair for pair in kinds if pair[1] in _TYPES), (schema, guess))
    simple: Json = {"type": kind}
    if isinstance(description := schema.get("description"), str):
        simple["description"] = description
    if kind == "array":
        simple["items"] = simplest(chosen.get("items") if depth else {}, root, max(depth - 1, 0))
    elif kind == "object" and depth:
        properties, required = _fields(chosen, root, depth)
        inner = {name: simplest(each, root, depth - 1) for name, each in properties.items()}
        simple |= {"properties": inner, "required": [name for name in required if name in inner]}
    elif kind == "string" and (values := [v for v in _list(chosen.get("enum")) if type(v) is str]):
        simple["enum"] = values
    return simple


def _fields(schema: Json, root: Json, depth: int) -> tuple[Json, list[str]]:
    """The properties of all the schema's branches, and those that are needed whichever is taken."""
    schema = _resolved(schema, root)
    own = schema.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    required = {name for name in _list(schema.get("required")) if isinstance(name, str)}
    for key in _BRANCHES if depth else ():
        found = [_fields(each, root, depth - 1) for each in _list(schema.get(key))]
        for name, each in (pair for more, _ in found for pair in more.items()):
            # Branches are often told apart by a property that has another value in each.
            other = properties.setdefault(name, each)
            if other != each and key != "allOf" and not (isinstance(own, dict) and name in own):
                properties[name] = {"anyOf": [other, each]}
        if needs := [set(names) for _, names in found]:
            required |= set.union(*needs) if key == "allOf" else set.intersection(*needs)
    return properties, sorted(required)


def _branches(schema: Json, root: Json) -> list[Json]:
    return [_resolved(each, root) for key in _BRANCHES for each in _list(schema.get(key))]


def _resolved(schema: Any, root: Json) -> Json:
    """The schema with what its `$ref` points to. Anything that is no schema gives an empty one."""
    if not isinstance(schema, dict):
        return {}
    target: Any = root if isinstance(schema.get("$ref"), str) else None
    for key in schema["$ref"].split("/")[1:] if target else ():
        target = target.get(key) if isinstance(target, dict) else None
    return target | schema if isinstance(target, dict) else schema


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
