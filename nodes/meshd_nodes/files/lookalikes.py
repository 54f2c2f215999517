"""Finding the real name of a missing file, when it only looks like the name that was typed."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Final

from meshd_nodes.files.opening import Cursor, Guard, listable
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import MeshError

_OFFERED: Final = 3
_PLAIN: Final = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)


def real_name_hint(real: str, guard: Guard) -> str:
    """A sentence to append to the news that `real` is missing. Empty if nothing looks like it.

    It names only what `guard` lets pass, and looks only in such folders. It blocks.
    """
    folder, names = real, list[str]()
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):
        folder, name = os.path.split(folder)
        names.insert(0, name)
    found = list(islice(_lookalikes(folder, names, guard), _OFFERED))
    return f" Did you mean {' or '.join(map(_spelled, found))}?" if found else ""


def _lookalikes(folder: str, names: list[str], guard: Guard) -> Iterator[str]:
    """Paths beneath `folder` that look like `names`, or like as many of them as exist."""
    for path in _entries_like(folder, names[0], guard) if names else ():
        with suppress(MeshError):
            guard(path)
            guard(target := os.path.realpath(path))
            yield from list(islice(_lookalikes(target, names[1:], guard), _OFFERED)) or [path]


def _entries_like(folder: str, name: str, guard: Guard) -> list[str]:
    wanted = appearance(name)
    try:
        guard(folder)
        with (
            Cursor() as cursor,
            listable(*cursor.at(folder)) as opened,
            fs.scandir(opened) as found,
        ):
            alike = [each.name for each in found if appearance(each.name) == wanted]
    except (OSError, MeshError):
        return []
    return [os.path.join(folder, each) for each in sorted(alike)]


def appearance(name: str) -> str:
    """The same for names that differ in case, composition, spaces, quotes or unseen characters."""
    if name.isascii() and "`" not in name:
        return " ".join(name.lower().split())
    name = unicodedata.normalize("NFKD", name.translate(_PLAIN)).casefold()
    return " ".join("".join(c for c in name if unicodedata.category(c) != "Cf").split())


def _spelled(path: str) -> str:
    """Escapes show the difference, and can be typed."""
    import json  # Every copy loads this file, and few need it.

    return f"'{path}'" if path.isascii() else f"'{path}' (in JSON, {json.dumps(path)})"
