"""Changing a TOML text so that it keeps its comments and its form.

It goes statement by statement. Given the whole document, tomlkit moves comments, and puts a new
table where it takes over the dotted keys that follow.
"""

import tomllib
from collections.abc import Iterator
from functools import cache
from typing import Any

import tomlkit

from meshd_nodes.settings.toml_lines import Statement, statements
from meshd_protocol.wire.convert import Location

Table = dict[str, Any]


def rewritten(text: str, wanted: Table) -> str:
    """Change a valid `text` to hold the values `wanted`, and leave the rest as it is written."""
    text = "".join(_revised(text, wanted))
    for path, value in _lacking(tomllib.loads(text), wanted, ()):
        text = _with_added(text, path, value)
    return text


def with_table_renamed(text: str, table: Location, name: str) -> str:
    """Change the last key in the header of `table`, so that it keeps its place and comments."""

    def revised(statement: Statement) -> str:
        if not (statement.is_header and statement.path == table):
            return statement.text
        return f"[{_dotted((*table[:-1], name))}]{statement.text.partition(']')[2]}"

    return "".join(map(revised, statements(text)))


def _revised(text: str, wanted: Table) -> Iterator[str]:
    """Each statement's new text: unwanted ones go, and the keys that stay get their new values."""
    old = tomllib.loads(text)
    dropped = cache(lambda array: _dropped(_at(old, array), _at(wanted, array) or []))
    in_place = cache(lambda array: _have_same_keys(_at(old, array), _at(wanted, array) or []))
    for statement in statements(text):
        path = statement.path
        at = next((at for at, step in enumerate(path) if isinstance(step, int)), 0)
        if at and not in_place(path[:at]):  # A table in an array stays or goes as a whole.
            yield statement.comments if path[at] in dropped(path[:at]) else statement.text
            continue
        before, after = _at(old, path), _at(wanted, path)
        if after is None or (before == [] and _are_tables(after)):
            yield statement.comments
        elif statement.is_header or before == after or not path:
            yield statement.text
        else:
            key, value, rest = statement.parts
            yield key + _changed(value, before, after) + rest


def _changed(written: str, before: Any, after: Any) -> str:
    """The text of a changed value. An array keeps the layout of the items that stay."""
    if not (isinstance(before, list) and isinstance(after, list)):
        return _inline(after)
    array, dropped = tomlkit.array(written), _dropped(before, after)
    for index in sorted(dropped, reverse=True):
        del array[index]
    array.extend(tomlkit.value(_inline(item)) for item in after[len(before) - len(dropped) :])
    return array.as_string()


def _have_same_keys(before: list[Table], after: list[Table]) -> bool:
    """Whether two arrays of flat tables differ in nothing but values."""
    are_flat = not any(isinstance(it, dict | list) for each in before for it in each.values())
    return are_flat and [*map(set, before)] == [*map(set, after)]


def _dropped(before: list[Any], after: list[Any]) -> set[int]:
    """The items to take out of `before`, so that `after` starts with the rest."""
    dropped: set[int] = set()
    for index, item in enumerate(before):
        if after[index - len(dropped) : index - len(dropped) + 1] != [item]:
            dropped.add(index)
    return dropped


def _lacking(present: Table, wanted: Table, table: Location) -> Iterator[tuple[Location, Any]]:
    """The values that are wanted and not present, each with its path."""
    for key, value in wanted.items():
        if isinstance(value, dict) and key in present:
            yield from _lacking(present[key], value, (*table, key))
        elif _are_tables(value):
            yield from (((*table, key), [each]) for each in value[len(present.get(key, [])) :])
        elif isinstance(value, dict) and _are_tables([*value.values()]):
            yield from _lacking({}, value, (*table, key))  # It needs no header of its own.
        elif key not in present:
            yield (*table, key), value


def _with_added(text: str, path: Location, value: Any) -> str:
    """Add a value after the related keys or tables, and before the next table's comments."""
    every, parent = [*statements(text)], path[:-1]
    if _are_tables(value):
        related, new = path, f"\n[[{_dotted(path)}]]\n{_pairs(value[0])}"
    elif isinstance(value, dict):
        related, new = parent or path, f"\n[{_dotted(path)}]\n{_pairs(value)}"
    else:
        for at, each in reversed([*enumerate(every, 1)]):
            if each.path and _starts(each.path, parent) and _starts(parent, each.table):
                return _inserted(
                    every, at, f"{_dotted(path[len(each.table) :])} = {_inline(value)}\n"
                )
        pair = _pairs({path[-1]: value})
        if not parent:
            return pair + text
        related, new = parent, f"\n[{_dotted(parent)}]\n{pair}"
    tables = [each.table for each in every if _starts(each.path, related)]
    ends = [at for at, each in enumerate(every, 1) if each.path and each.table in tables[-1:]]
    return _inserted(every, max(ends, default=len(every)), new)


def _inserted(every: list[Statement], at: int, new: str) -> str:
    before, after = ("".join(each.text for each in part) for part in (every[:at], every[at:]))
    if not before or before.endswith("\n\n"):
        new = new.lstrip("\n")
    return before + new + after


def _at(value: Any, path: Location) -> Any:
    for step in path:
        if isinstance(value, list) and isinstance(step, int):
            value = value[step]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _starts(path: Location, start: Location) -> bool:
    return path[: len(start)] == start


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(it, dict) for it in value)


def _dotted(path: Location) -> str:
    return ".".join(tomlkit.key(str(step)).as_string() for step in path)


def _pairs(table: dict[Any, Any]) -> str:
    return "".join(f"{_dotted((key,))} = {_inline(value)}\n" for key, value in table.items())


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + _pairs(value).rstrip("\n").replace("\n", ", ") + " }" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return str(tomlkit.item(value).as_string())
