"""Checking a call's arguments against the JSON Schema that a server gave for its tool."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from meshd_protocol.errors import Code, MeshError, nearest

Schema = dict[str, Any]


def validate(tool: str, schema: Schema, args: dict[str, Any]) -> None:
    """Raise `invalid` unless `args` fit the schema and have no key that it does not know."""
    try:
        json.dumps(args, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        complaint = "They must be JSON values: no bytes, no invalid text, only finite numbers."
    else:
        try:
            complaint = next(_unknown_keys(args, [schema], schema), "") or _misfit(schema, args)
        except Exception as error:  # The schema is anything that the server chose to send.
            raise MeshError(
                Code.FAILED, f"{tool} has a schema that cannot be used ({error!s:.200})."
            ) from None
    if complaint:
        raise MeshError(Code.INVALID, f"Wrong arguments for {tool}: {complaint}")


def _misfit(schema: Schema, args: dict[str, Any]) -> str:
    # With a registry of our own, a reference to a URL fails instead of being fetched.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if not (error := best_match(validator.iter_errors(args))):
        return ""
    where = ".".join(map(str, error.absolute_path))
    message = error.message if len(error.message) < 300 else f"…{error.message[-200:]}"
    return f"'{where:.100}': {message}." if where else f"{message}."


def _unknown_keys(value: Any, schemas: list[Any], root: Schema) -> Iterator[str]:
    """A complaint for each key that the schema does not name.

    JSON Schema lets any key pass by default, so a misspelt one would be dropped in silence.
    """
    if not isinstance(value, list | dict):
        return
    forms = [form for schema in schemas for form in _forms(schema, root)]
    if isinstance(value, list):
        for item in value:
            yield from _unknown_keys(item, [form.get("items") for form in forms], root)
        return
    known = {key for form in forms for key in form.get("properties", ())}
    wild = ("additionalProperties", "patternProperties", "unevaluatedProperties")
    takes_more = any(form.get(word, False) is not False for form in forms for word in wild)
    free_form = not known and schemas != [root]
    for key, inner in value.items():
        if key in known:
            described = [form.get("properties", {}).get(key) for form in forms]
        elif takes_more or free_form:
            described = [form.get("additionalProperties") for form in forms]
        else:
            yield f"Unknown key '{key:.100}'.{nearest(key, known)}"
            continue
        yield from _unknown_keys(inner, described, root)


def _forms(schema: Any, root: Schema) -> Iterator[Schema]:
    """The schema, and all others that describe the same value."""
    if not isinstance(schema, dict):
        return
    yield schema
    parts = [part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())]
    parts += schema.get("then"), schema.get("else")
    if "$ref" in schema:
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        parts.append(resolver.lookup(schema["$ref"]).contents)
    for part in parts:
        yield from _forms(part, root)
