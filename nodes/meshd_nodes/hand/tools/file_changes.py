"""What `write_file` and `edit_file` share: one change of a file at a time, as it was approved.

A file's state is a digest of its content. An approver's card carries one, and the change is made
only if the file still has it.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, NamedTuple
from weakref import WeakValueDictionary

import trio

from meshd_nodes.diffs import shortened
from meshd_nodes.files.opening import Cursor, look, open_file, version
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview
from meshd_nodes.hand.threads import write_in_thread
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, size_text

# A list of approvals is one message, which holds the arguments already.
_LONGEST_PREVIEW: Final = 1024 * 1024
ABSENT: Final = "absent"  # The state of a file that does not exist.


class FileContent(NamedTuple):
    content: bytes | None  # None if there is no file, or it cannot be read.
    state: str


class FileChanges:
    """One for each Hand. `load` and both `find`s touch the file, so they are for a thread."""

    def __init__(self, message_limit: int) -> None:
        self.limit = message_limit  # No larger file is read.
        self._locks = WeakValueDictionary[str, trio.Lock]()

    async def in_turn(self, change: Callable[[Any, Run], Any], asked: Any, run: Run) -> Any:
        """Call `change` in a thread, once every earlier change of that file has ended."""
        # Models send several edits of one file at once, and none may undo another.
        async with self._locks.setdefault(run.verdict.path, trio.Lock()):
            return await write_in_thread(change, asked, run)

    def find(self, cursor: Cursor, path: str) -> FileContent:
        """As `load`, but a file that is missing or cannot be read has a state too."""
        try:
            content, _ = self.load(cursor, path)
            return FileContent(content, state_of(content))
        except FileNotFoundError:
            return FileContent(None, ABSENT)
        except (OSError, MeshError):
            unread = look(*cursor.at(path))
            return FileContent(None, str(unread and version(unread)))

    def load(self, cursor: Cursor, path: str) -> tuple[bytes, os.stat_result]:
        descriptor, facts = open_file(*cursor.at(path))
        with open(descriptor, "rb") as file:
            if facts.st_size > self.limit:
                raise MeshError(
                    Code.TOO_LARGE,
                    f"{path} is over {size_text(self.limit)} (limits.message_mib). "
                    "Change it with a command.",
                )
            return file.read(), facts

    def find_for_preview(self, path: str, may_read: bool) -> FileContent:
        """As `find`, but it tells nothing to an approver who may not read the file."""
        if may_read:
            with suppress(OSError, MeshError), Cursor() as cursor:
                return self.find(cursor, path)
        return FileContent(None, "unknown")

    def preview(self, heading: str, hunks: str, state: str) -> Preview:
        return Preview(heading + shortened(hunks, min(_LONGEST_PREVIEW, self.limit // 4)), state)


def require_file_name(path: str) -> None:
    if os.path.basename(path) in ("", ".", ".."):
        raise MeshError(Code.INVALID, f"{path or '.'} names a folder. Add the file's name.")


def diff_heading(path: str) -> str:
    return f"--- {one_line(path)}\n+++ {one_line(path)}\n"


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def state_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_as_shown(run: Run, state: str) -> None:
    """Raise `conflict` unless `state` is the one that the approver's card had."""
    if state != run.approval.file_state:
        raise MeshError(
            Code.CONFLICT,
            f"{run.verdict.path} has changed since this was approved, so nothing was written. "
            "Read it again, and repeat the call.",
        )


def write_result(path: str, content: bytes, old: os.stat_result | None) -> dict[str, Any]:
    # Other hard links keep the old content. They may lie outside the shared folders.
    return {"path": path, "size": len(content), "other_links": old.st_nlink - 1 if old else 0}
