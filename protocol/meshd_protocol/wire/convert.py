"""The one strict converter between plain values and frozen records.

cattrs coerces by default: "false" becomes True, and a number becomes that many zero bytes. Here a
value has the declared type or is refused.
"""

from collections.abc import Callable, Iterator
from enum import EnumType
from functools import cache, partial
from types import NoneType
from typing import Any, Final, Literal, TypeVar, get_args, get_origin

import attrs
from cattrs import (
    AttributeValidationNote,
    BaseValidationError,
    Converter,
    ForbiddenExtraKeysError,
    IterableValidationError,
    IterableValidationNote,
)

from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.wire.codec import pack, unpack

T = TypeVar("T")
Location = tuple[str | int, ...]
Hook = Callable[[Any, Any], Any]

_UNFIT: Final = (BaseValidationError, TypeError, ValueError)
_KINDS: Final[dict[type, str]] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    bytes: "bytes",
    list: "a list",
    dict: "a table of keys and values",
    type(None): "empty",
}


class ShapeError(MeshError):
    """A value does not fit its record. `location` leads to the part that is wrong."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(Code.INVALID, message)
        self.location = location


def _exactly(value: Any, kind: type) -> Any:
    if type(value) is kind:
        return value
    if kind is float and type(value) is int:
        return float(value)
    if isinstance(kind, EnumType):  # A StrEnum comes here too, as a kind of str.
        return _one_of(kind)(value, kind)
    found = _KINDS.get(type(value)) or f"a {type(value).__name__}"
    raise TypeError(f"must be {_KINDS[kind]}, not {found}.")


def _whole_number(value: Any, _: type) -> Any:
    if type(value) is int and -(2**63) <= value < 2**63:  # What SQLite and the system can take.
        return value
    _exactly(value, int)
    raise ValueError("is out of range.")


def _as_it_is(value: Any, _: Any = None) -> Any:
    return value


@cache
def _one_of(declared: Any) -> Hook:
    choices = {choice: choice for choice in get_args(declared) or declared}  # Literal or Enum.

    def hook(value: Any, _: Any) -> Any:
        try:
            return choices[value]
        except (KeyError, TypeError):
            hint = nearest(str(value), map(str, choices))
            raise ValueError(f"cannot be {value!r:.60}.{hint}") from None

    return hook


def _optional(declared: Any, converter: Converter) -> Hook:
    (kind,) = set(declared.__args__) - {NoneType}
    hook = converter.get_structure_hook(kind)
    return lambda value, _: None if value is None else hook(value, kind)


def _a_list(declared: Any, converter: Converter) -> Hook:
    (kind,) = declared.__args__
    of_item = converter.get_structure_hook(kind)

    def hook(value: Any, _: Any) -> list[Any]:
        items: list[Any] = []
        _exactly(value, list)
        try:
            for each in value:
                items.append(of_item(each, kind))
        except _UNFIT as error:
            raise _at(len(items), error, kind) from None
        return items

    return hook


def _a_dict(declared: Any, converter: Converter) -> Hook:
    keys, kind = declared.__args__
    of_key, of_item = map(converter.get_structure_hook, declared.__args__)

    def hook(value: Any, _: Any) -> dict[Any, Any]:
        items = {}
        for key, each in _exactly(value, dict).items():
            try:
                items[of_key(key, keys)] = of_item(each, kind)
            except _UNFIT as error:
                raise _at(key, error, kind) from None
        return items

    return hook


def _at(place: Any, error: Exception, declared: Any) -> Exception:
    """Only the first wrong item counts. cattrs would keep an exception for each of a million."""
    error.add_note(IterableValidationNote("", place, declared))
    return IterableValidationError("", [error], declared)


def _a_record(declared: Any, converter: Converter) -> Hook:
    hook: Any = converter.gen_structure_attrs_fromdict(declared)
    return lambda value, _: hook(value if type(value) is dict else _exactly(value, dict), declared)


def _strict(*, forbid_extra_keys: bool) -> Converter:
    """Hooks find their inner hooks once, since each lookup would cost as much as the check."""
    converter = Converter(forbid_extra_keys=forbid_extra_keys, omit_if_default=True)
    # By class: cattrs has its own hooks for these classes, which outrank any predicate.
    for kind in (str, int, float, bool, bytes):
        converter.register_structure_hook(kind, _whole_number if kind is int else _exactly)
    factory: Any = converter.register_structure_hook_factory
    for origin, make in ((Literal, _one_of), (list, _a_list), (dict, _a_dict)):
        factory(partial(_is, origin), make)
    factory(lambda declared: get_args(declared)[1:] == (NoneType,), _optional)
    factory(attrs.has, _a_record)
    converter.register_unstructure_hook_func(lambda declared: declared is Any, _as_it_is)
    return converter


def _is(generic: object, declared: object) -> bool:
    return generic is get_origin(declared)


_OPEN: Final = _strict(forbid_extra_keys=False)
_CLOSED: Final = _strict(forbid_extra_keys=True)


def structure(value: object, record: type[T], *, closed: bool = False) -> T:
    """Build `record` from plain values, or raise `ShapeError`.

    Unknown keys are ignored, since a newer peer may send more. With `closed` they are refused.
    """
    try:
        return (_CLOSED if closed else _OPEN).structure(value, record)
    except (BaseValidationError, TypeError) as error:
        # A misspelt key also leaves the right one missing. The spelling is the cause.
        location, cause = min(_causes(error, ()), key=lambda found: isinstance(found[1], KeyError))
        raise _explain(location, cause) from None


def unstructure(record: object) -> Any:
    """A record as plain values, without the fields that hold their default."""
    return _OPEN.unstructure(record)


def encode(record: object) -> bytes:
    """A record as msgpack."""
    return pack(unstructure(record))


def decode(data: bytes | memoryview, record: type[T]) -> T:
    """The record in a msgpack message. Raises `MeshError` if it does not fit."""
    return structure(unpack(data), record)


def _causes(error: BaseException, location: Location) -> Iterator[tuple[Location, BaseException]]:
    for note in getattr(error, "__notes__", ()):
        if isinstance(note, AttributeValidationNote):
            location += (note.name,)
        elif isinstance(note, IterableValidationNote):
            location += (note.index,)
    if isinstance(error, BaseValidationError):
        for inner in error.exceptions:
            yield from _causes(inner, location)
    else:
        yield location, error


def _explain(location: Location, cause: BaseException) -> ShapeError:
    if isinstance(cause, ForbiddenExtraKeysError):
        key = min(map(str, cause.extra_fields))
        hint = nearest(key, attrs.fields_dict(cause.cl))
        return ShapeError((*location, key), f"Unknown key '{key:.100}'.{hint}")
    name = next((f"'{step}'" for step in reversed(location) if isinstance(step, str)), "The value")
    if isinstance(cause, KeyError):
        return ShapeError(location, f"{name} is missing.")
    if isinstance(cause, ShapeError):  # From a record's own check of its fields.
        return ShapeError(location + cause.location, cause.message)
    return ShapeError(location, f"{name} {cause}")


def require(holds: object, field: str, complaint: str) -> None:
    """For `__attrs_post_init__`: refuse a field whose type is right and whose value is not."""
    if not holds:
        raise refusal(field, complaint)


def refusal(field: str, complaint: str) -> ShapeError:
    """The error that `require` raises, for a check that is costly to spell out each time."""
    return ShapeError((field,), f"'{field}' {complaint}.")
