"""The projects and teams that a Mind knows by name."""

from collections.abc import Callable
from typing import TypeVar

from meshd_nodes.mind.log.store import Store
from meshd_protocol.errors import Code, MeshError, changed_elsewhere, nearest
from meshd_protocol.wire.convert import decode, encode
from meshd_protocol.workflows.specs import Project, Team

D = TypeVar("D", Project, Team)


def every(store: Store, kind: type[D]) -> list[D]:
    sql = "SELECT record FROM definitions WHERE kind = ? ORDER BY name"
    return [decode(row[0], kind) for row in store.database.read(sql, kind.__name__)]


def named(store: Store, kind: type[D], name: str) -> D:
    """The project or team of that name, in any case. Raises if there is none."""
    known, word = {each.name.lower(): each for each in every(store, kind)}, kind.__name__.lower()
    if found := known.get(name.lower()):
        return found
    hint = nearest(name, known) or f" To add one: meshd {word} add --help"
    raise MeshError(Code.NOT_FOUND, f"There is no {word} '{name:.70}'.{hint}")


async def save(store: Store, record: D) -> D:
    """Store it in place of any of the same name. It is on the disk when this returns."""
    _write(store, record)
    await store.database.synced()
    return record


async def replace(store: Store, before: D | None, record: D, shown: Callable[[D], D]) -> D:
    """Store it in place of `before`, which may have another name, and of nothing else.

    A repeat changes nothing. Records are compared as `shown` gives them, with today's names.
    """
    kind, name = type(record), record.name.lower()
    known, word = {e.name.lower(): shown(e) for e in every(store, kind)}, kind.__name__.lower()
    replaced = known.pop(before.name.lower(), None) if before else None
    if (replaced or known.get(name)) != record:
        if name in known:
            taken = f"Another {word} has the name {record.name}. Edit that one, or choose anew."
            raise MeshError(Code.CONFLICT, taken)
        if before and replaced != shown(before):
            raise changed_elsewhere(f"The {word} {before.name}")
        with store.database.transaction():
            if before:
                _delete(store, kind, before.name)
            _write(store, record)
    await store.database.synced()
    return record


async def remove(store: Store, kind: type[D], name: str) -> D:
    record = named(store, kind, name)
    _delete(store, kind, name)
    await store.database.synced()
    return record


def _write(store: Store, record: D) -> None:
    row = (type(record).__name__, record.name.lower(), encode(record))
    store.database.write("INSERT OR REPLACE INTO definitions VALUES (?, ?, ?)", *row)


def _delete(store: Store, kind: type[D], name: str) -> None:
    sql = "DELETE FROM definitions WHERE kind = ? AND name = ?"
    store.database.write(sql, kind.__name__, name.lower())
