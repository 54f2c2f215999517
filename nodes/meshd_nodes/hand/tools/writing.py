"""The `write_file` and `edit_file` tools, and what an approver sees of them."""

import os
from base64 import b64decode
from contextlib import suppress
from functools import partial
from typing import Any, Final
from weakref import WeakValueDictionary

import trio

from meshd_nodes.diffs import diff
from meshd_nodes.files.opening import Cursor, look, open_file
from meshd_nodes.files.replacing import replace
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.threads import read_in_thread, write_in_thread
from meshd_nodes.hand.tools.editing import as_bytes, edited
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, size_text
from meshd_protocol.tools import EditFile, WriteFile

# A list of approvals is one message, which holds the arguments already.
_LONGEST_PREVIEW: Final = 256 * 1024


class Writer:
    def __init__(self, message_limit: int) -> None:
        self._limit = message_limit
        self._turns = WeakValueDictionary[str, trio.Lock]()

    async def perform(self, asked: WriteFile | EditFile, run: Run) -> dict[str, Any]:
        if os.path.basename(asked.path) in ("", ".", ".."):
            raise MeshError(Code.INVALID, f"{asked.path} names a folder. Add the file's name.")
        # Models send several edits of one file at once, and none may undo another.
        async with self._turns.setdefault(run.verdict.path, trio.Lock()):
            if isinstance(asked, WriteFile):
                return await write_in_thread(self._write, asked, run)
            return await write_in_thread(self._edit, asked, run.verdict.path)

    async def preview(self, run: Run, may_read: bool) -> str:
        """Empty when only the arguments can show the whole change."""
        with suppress(MeshError):
            shown = await read_in_thread(self._preview, run.arguments, run.verdict.path, may_read)
            return shown if len(shown) <= _LONGEST_PREVIEW else ""
        return ""

    def _write(self, asked: WriteFile, run: Run) -> dict[str, Any]:
        content, path = _content(asked), run.verdict.path
        with Cursor(may_create=partial(run.guard, write=True)) as cursor:
            folder, name = cursor.at(path)
            old = look(folder, name)
            trio.from_thread.check_cancelled()
            replace(folder, name, content, old)
        return {**_written(path, content, old), "created": not old}

    def _edit(self, asked: EditFile, path: str) -> dict[str, Any]:
        with Cursor() as cursor:
            before, old = self._load(cursor, path)
            after, count = edited(before, asked, self._limit)
            trio.from_thread.check_cancelled()
            replace(*cursor.at(path), after, old)
        return {**_written(path, after, old), "replaced": count}

    def _load(self, cursor: Cursor, path: str) -> tuple[bytes, os.stat_result]:
        descriptor, facts = open_file(*cursor.at(path))
        with open(descriptor, "rb") as file:
            if facts.st_size > self._limit:
                raise MeshError(
                    Code.TOO_LARGE,
                    f"{path} is over {size_text(self._limit)} (limits.message_mib). "
                    "Change it with a command.",
                )
            return file.read(), facts

    def _preview(self, asked: WriteFile | EditFile, path: str, may_read: bool) -> str:
        before, name = None, one_line(path)
        whole = f"Replaces all that {name} may hold with:\n"
        if may_read:
            with suppress(OSError, MeshError), Cursor() as cursor:
                try:
                    before, _ = self._load(cursor, path)
                except FileNotFoundError:
                    whole = f"Creates {name} with:\n"
        if isinstance(asked, WriteFile):
            after = _content(asked)
            blind = whole + (diff(b"", after) or "(nothing)\n")
        else:
            passage = diff(as_bytes(asked.old) + b"\n", as_bytes(asked.new) + b"\n")
            blind = f"Changes {'each' if asked.all else 'one'} such passage in {name}:\n{passage}"
            try:
                after, _ = edited(before or b"", asked, self._limit)
            except MeshError:
                return blind
        if before is None or before == after:
            return blind
        shown = f"--- {name}\n+++ {name}\n{diff(before, after)}"
        return shown if len(shown) <= _LONGEST_PREVIEW else blind


def _content(asked: WriteFile) -> bytes:
    try:
        if asked.encoding == "base64":
            return b64decode("".join(asked.content.split()), validate=True)
        return asked.content.encode(asked.encoding, errors="surrogateescape")
    except ValueError as error:
        raise MeshError(Code.INVALID, f"'content' is not {asked.encoding}: {error}.") from None


def _written(path: str, content: bytes, old: os.stat_result | None) -> dict[str, Any]:
    # Other hard links keep the old content. They may lie outside the shared folders.
    return {"path": path, "size": len(content), "other_links": old.st_nlink - 1 if old else 0}
