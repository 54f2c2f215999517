"""The `write_file` and `edit_file` tools, and what an approver sees of them."""

import hashlib
import os
from base64 import b64decode
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple
from weakref import WeakValueDictionary

import trio

from meshd_nodes.diffs import diff, shortened
from meshd_nodes.files.opening import Cursor, look, open_file, version
from meshd_nodes.files.replacing import replace
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview
from meshd_nodes.hand.threads import read_in_thread, write_in_thread
from meshd_nodes.hand.tools.edit_file import as_bytes, edited
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, size_text
from meshd_protocol.tools import EditFile, WriteFile

# A list of approvals is one message, which holds the arguments already.
_LONGEST_PREVIEW: Final = 1024 * 1024
_EDITS_KEPT: Final = 1024
_ABSENT: Final = "absent"


class _Found(NamedTuple):
    content: bytes | None  # None if there is no file, or it cannot be read.
    state: str


class Writer:
    def __init__(self, message_limit: int) -> None:
        self._limit = message_limit
        self._turns = WeakValueDictionary[str, trio.Lock]()
        # For each state that an edit here gave a file, its state before the first such edit.
        self._unedited = OrderedDict[tuple[str, str], str]()

    async def perform(self, asked: WriteFile | EditFile, run: Run) -> dict[str, Any]:
        if os.path.basename(asked.path) in ("", ".", ".."):
            raise MeshError(Code.INVALID, f"{asked.path} names a folder. Add the file's name.")
        # Models send several edits of one file at once, and none may undo another.
        async with self._turns.setdefault(run.verdict.path, trio.Lock()):
            if isinstance(asked, WriteFile):
                return await write_in_thread(self._write, asked, run)
            return await write_in_thread(self._edit, asked, run)

    async def preview(self, run: Run, may_read: bool) -> Preview:
        return await read_in_thread(self._preview, run.arguments, run.verdict.path, may_read)

    def _write(self, asked: WriteFile, run: Run) -> dict[str, Any]:
        content, path = _content(asked), run.verdict.path
        with Cursor(may_create=partial(run.guard, write=True)) as cursor:
            folder, name = cursor.at(path)
            old = look(folder, name)
            if run.expected:
                _require_as_shown(run, self._find(cursor, path).state)
            trio.from_thread.check_cancelled()
            replace(folder, name, content, old)
        return {**_written(path, content, old), "created": not old}

    def _edit(self, asked: EditFile, run: Run) -> dict[str, Any]:
        path = run.verdict.path
        with offering_real_name(run), Cursor() as cursor:
            before, old = self._load(cursor, path)
            after, count = edited(before, asked, self._limit)
            unedited = self._before_edits(path, _state(before))
            if run.expected:
                _require_as_shown(run, _edit_state(unedited, diff(before, after)))
            trio.from_thread.check_cancelled()
            self._unedited[path, _state(after)] = unedited
            if len(self._unedited) > _EDITS_KEPT:
                self._unedited.popitem(last=False)
            replace(*cursor.at(path), after, old)
        return {**_written(path, after, old), "replaced": count}

    def _before_edits(self, path: str, state: str) -> str:
        return self._unedited.get((path, state), state)

    def _find(self, cursor: Cursor, path: str) -> _Found:
        try:
            content, _ = self._load(cursor, path)
            return _Found(content, _state(content))
        except FileNotFoundError:
            return _Found(None, _ABSENT)
        except (OSError, MeshError):
            unread = look(*cursor.at(path))
            return _Found(None, str(unread and version(unread)))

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

    def _preview(self, asked: WriteFile | EditFile, path: str, may_read: bool) -> Preview:
        before, state, name = None, "unknown", one_line(path)
        if may_read:
            with suppress(OSError, MeshError), Cursor() as cursor:
                before, state = self._find(cursor, path)
        hunks = ""
        if isinstance(asked, WriteFile):
            if before is not None:
                hunks = diff(_readable(before, asked), _readable(_content(asked), asked))
        else:
            with suppress(MeshError):
                hunks = diff(before or b"", edited(before or b"", asked, self._limit)[0])
            state = _edit_state(self._before_edits(path, state), hunks)
        heading = f"--- {name}\n+++ {name}\n"
        if not hunks:
            heading, hunks = _from_arguments(asked, name, creates=state == _ABSENT)
        return Preview(heading + shortened(hunks, min(_LONGEST_PREVIEW, self._limit // 4)), state)


def _from_arguments(asked: WriteFile | EditFile, name: str, *, creates: bool) -> tuple[str, str]:
    """A heading and hunks that show nothing of the file as it is."""
    if isinstance(asked, EditFile):
        passage = diff(as_bytes(asked.old) + b"\n", as_bytes(asked.new) + b"\n")
        return f"Changes {'each' if asked.all else 'one'} such passage in {name}:\n", passage
    what = f"Creates {name}" if creates else f"Replaces all that {name} may hold"
    return f"{what} with:\n", diff(b"", _readable(_content(asked), asked)) or "(nothing)\n"


def _state(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _edit_state(unedited: str, hunks: str) -> str:
    """It stays the same through this Hand's edits of other lines, which models send together."""
    changed = (line for line in hunks.split("\n") if line.startswith(("-", "+")))
    return _state(as_bytes("\n".join([unedited, *changed])))


def _require_as_shown(run: Run, state: str) -> None:
    if state != run.expected:
        raise MeshError(
            Code.CONFLICT,
            f"{run.verdict.path} has changed since this was approved, so nothing was written. "
            "Read it again, and repeat the call.",
        )


def _content(asked: WriteFile) -> bytes:
    try:
        if asked.encoding == "base64":
            return b64decode("".join(asked.content.split()), validate=True)
        return asked.content.encode(asked.encoding, errors="surrogateescape")
    except ValueError as error:
        raise MeshError(Code.INVALID, f"'content' is not {asked.encoding}: {error}.") from None


def _readable(content: bytes, asked: WriteFile) -> bytes:
    """In UTF-8, for a diff. What is not in the call's encoding stays as it is."""
    with suppress(UnicodeError, LookupError):
        return as_bytes(content.decode(asked.encoding))
    return content


def _written(path: str, content: bytes, old: os.stat_result | None) -> dict[str, Any]:
    # Other hard links keep the old content. They may lie outside the shared folders.
    return {"path": path, "size": len(content), "other_links": old.st_nlink - 1 if old else 0}
