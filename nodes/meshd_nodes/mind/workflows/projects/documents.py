"""Searching a project's documents where they are, so that no index is ever out of date."""

import posixpath
import re
from collections.abc import Awaitable, Callable
from math import log
from typing import Any, Final

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.workflows.projects import Passage, Passages
from meshd_protocol.workflows.specs import Project

_MOST_WORDS: Final = 8
_LINES_A_WORD: Final = 500
_SHOWN: Final = 20


async def search(project: Project, text: str, read: Callable[..., Awaitable[Any]]) -> Passages:
    """The lines of the documents that best match the words. `read` calls a tool on their Hand.

    A line counts for its words and for those of its file. A rare word counts for more.
    """
    words = list(dict.fromkeys(re.findall(r"\w+", text.lower())))
    if not 0 < len(words) <= _MOST_WORDS:
        raise MeshError(Code.INVALID, f"Give 1 to {_MOST_WORDS} words to search for.")
    # A match's path starts at the first shared folder, and a passage's at the project's.
    base, root = [
        (await read("list_dir", path=f, limit=1))["path"] for f in (".", project.place.folder)
    ]
    lines: dict[Passage, float] = {}
    files: dict[str, float] = {}
    partial = False
    for word in words:  # Each by itself, or a common word would crowd out a rare one.
        hits: set[Passage] = set()
        for name in project.documents:
            how = {"pattern": word, "literal": True, "ignore_case": True, "limit": _LINES_A_WORD}
            found = await read("grep", path=posixpath.join(project.place.folder, name), **how)
            partial = partial or bool(found["truncated"] or found["skipped_count"])
            for match in found["matches"]:
                path = posixpath.relpath(posixpath.join(base, match["path"]), root)
                hits.add(Passage(well_formed(path), match["line"], well_formed(match["text"])))
        weight = 1 / log(2 + len(hits))
        for hit in hits:
            lines[hit] = lines.get(hit, 0) + weight
        for path in {hit.path for hit in hits}:
            files[path] = files.get(path, 0) + weight
    best = sorted(lines, key=lambda hit: (-lines[hit] - files[hit.path], hit.path, hit.line))
    return Passages(best[:_SHOWN], partial)
