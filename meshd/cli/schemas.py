"""What a tool's JSON Schema lets an argument be. A schema may hold anything, loops included."""

from typing import Any, Final

_NAMES: Final = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def types_of(argument: Any, root: dict[str, Any]) -> list[str]:
    """The JSON types that `argument`, a part of the schema `root`, allows. Empty if unsaid."""
    found, forms, seen = [], [argument], set()
    for form in forms:
        if not isinstance(form, dict) or id(form) in seen:
            continue
        seen.add(id(form))
        choices = [form["const"]] if "const" in form else _listed(form, "enum")
        found += _listed(form, "type") or [_NAMES.get(type(choice)) for choice in choices]
        forms += (part for word in ("anyOf", "oneOf", "allOf") for part in _listed(form, word))
        if str(reference := form.get("$ref")).startswith("#/"):
            target: Any = root
            for step in str(reference).split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            forms.append(target)
    return [*dict.fromkeys(name for name in found if isinstance(name, str))]


def _listed(form: dict[str, Any], word: str) -> list[Any]:
    value = form.get(word, [])
    return value if isinstance(value, list) else [value]
