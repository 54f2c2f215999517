"""Reading a candidate's diff part by part, in a form for people."""

import re
from typing import Final, NamedTuple

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol import methods
from meshd_protocol.text import size_text
from meshd_protocol.workflows.candidates import ByCandidate

_PART: Final = 128 * 1024
# Each line of a file's content has a mark before it, so none can match.
_NAMES: Final = re.compile(r"^index \w+\.\.\w+.*\n(--- .*\n\+\+\+ .*\n)?", re.MULTILINE)
_HEADING: Final = re.compile(r'^diff --git ("?)a/(.*) \1b/\2$', re.MULTILINE)
_BINARY: Final = re.compile(r"^GIT binary patch\n((?!diff --git ).*\n)*", re.MULTILINE)


class DiffPart(NamedTuple):
    text: str
    note: str  # Which part it is. Empty if it is all.
    next: int  # The offset of the next part, or 0.


async def read_part(mesh: AsyncMesh, mind: str, id: str, number: int, offset: int) -> DiffPart:
    """The part from `offset`, which ends with a line if it can, and without git's bookkeeping."""
    diff = await mesh.send(methods.CANDIDATES_DIFF, ByCandidate(id, number, offset, _PART), mind)
    data, size = diff.patch, offset + len(diff.patch) + diff.more
    if diff.more:
        data = data[: data.rfind(b"\n") + 1] or data
    end = offset + len(data)
    rest = f"{size_text(size - end)} follow this part" if diff.more else "this is the last part"
    note = f"The diff has {size_text(size)}, and {rest}."
    text = _BINARY.sub("binary\n", _NAMES.sub("", data.decode(errors="replace")))
    text = re.sub("(?m)^(new|deleted) file mode 100644$", r"\1 file", text)
    text = _HEADING.sub(r"\n── \1\2\1", text).strip("\n")
    return DiffPart(text, note if offset or diff.more else "", end if diff.more else 0)
