"""The `write_file` tool. A reader, or a crash, finds all of the old content or all of the new."""

from base64 import b64decode
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from meshd_nodes.diffs import diff
from meshd_nodes.files.opening import Cursor, look
from meshd_nodes.files.replacing import replace
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview, Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.file_changes import (
    ABSENT,
    FileChanges,
    as_bytes,
    diff_heading,
    require_as_shown,
    write_result,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.tools import WriteFile


def tool(context: ToolContext) -> Tool:
    files = context.file_changes
    perform = partial(files.in_turn, partial(_write, files))
    return built_in("write_file", perform, preview=in_thread(partial(_preview, files)))


def _write(files: FileChanges, asked: WriteFile, run: Run) -> dict[str, Any]:
    content, path = _content(asked), run.verdict.path
    with Cursor(may_create=partial(run.guard, write=True)) as cursor:
        folder, name = cursor.at(path)
        old = look(folder, name)
        if run.approval.file_state:
            require_as_shown(run, files.find(cursor, path).state)
        trio.from_thread.check_cancelled()
        replace(folder, name, content, old)
    return {**write_result(path, content, old), "created": not old}


def _preview(files: FileChanges, run: Run, may_read: bool) -> Preview:
    """A diff against the file, or else all of the new content."""
    asked, path = run.arguments, run.verdict.path
    before, state = files.find_for_preview(path, may_read)
    after = _readable(_content(asked), asked)
    if before is not None and (hunks := diff(_readable(before, asked), after)):
        return files.preview(diff_heading(path), hunks, state)
    name = one_line(path)
    what = f"Creates {name}" if state == ABSENT else f"Replaces all that {name} may hold"
    return files.preview(f"{what} with:\n", diff(b"", after) or "(nothing)\n", state)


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
