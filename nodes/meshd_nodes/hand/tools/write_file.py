"""The `write_file` tool. A reader, or a crash, finds all of the old content or all of the new."""

import os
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
from meshd_nodes.hand.threads import in_thread, read_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.file_changes import (
    ABSENT,
    FileChanges,
    as_bytes,
    diff_heading,
    require_as_shown,
    require_file_name,
    write_result,
)
from meshd_nodes.hand.tools.text.encodings import not_text
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.tools import WriteFile


def tool(context: ToolContext) -> Tool:
    files = context.file_changes
    perform = partial(files.in_turn, partial(_write, files))
    return built_in(
        "write_file", perform, check=_check, preview=in_thread(partial(_preview, files))
    )


async def _check(run: Run) -> None:
    require_file_name(run.arguments.path)
    asked, path = run.arguments, run.verdict.path
    if asked.existing == "refuse" and await read_in_thread(os.path.lexists, path):
        raise _exists(asked)


def _exists(asked: WriteFile) -> MeshError:
    advice = "Edit it, append to it, or choose another name."
    return MeshError(Code.INVALID, f"{asked.path} exists already, and was left as it is. {advice}")


def _write(files: FileChanges, asked: WriteFile, run: Run) -> dict[str, Any]:
    content, path = _content(asked), run.verdict.path
    with Cursor(may_create=partial(run.guard, write=True)) as cursor:
        folder, name = cursor.at(path)
        old = look(folder, name)
        if run.approval.file_state:
            require_as_shown(run, files.find(cursor, path).state)
        if old and asked.existing == "refuse":
            raise _exists(asked)
        if asked.existing == "append":
            content = _appended(files.load(cursor, path)[0] if old else b"", asked)
        trio.from_thread.check_cancelled()
        replace(folder, name, content, old)
    return {**write_result(path, content, old), "created": not old}


def _preview(files: FileChanges, run: Run, may_read: bool) -> Preview:
    """A diff against the file, or else all of the new content."""
    asked, path = run.arguments, run.verdict.path
    before, state = files.find_for_preview(path, may_read)
    if asked.existing == "append" and before is None:
        added = diff(b"", _appended(b"", asked))
        return files.preview(f"Adds to the end of {one_line(path)}:\n", added, state)
    is_added = asked.existing == "append"
    after = _appended(before or b"", asked) if is_added else _readable(_content(asked), asked)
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


def _appended(before: bytes, asked: WriteFile) -> bytes:
    """With the new content as whole lines, which end as the file's do."""
    if what := not_text(before):
        raise MeshError(Code.INVALID, f"{asked.path} is {what}, so nothing can be appended.")
    added = _content(asked).replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    if not added.isascii() and before.decode(errors="ignore").encode() != before:
        raise MeshError(Code.INVALID, f"{asked.path} is not UTF-8. Edit it in its encoding.")
    if before and not before.endswith(b"\n"):
        added = b"\n" + added
    return before + (added.replace(b"\n", b"\r\n") if b"\r\n" in before else added)


def _readable(content: bytes, asked: WriteFile) -> bytes:
    """In UTF-8, for a diff. What is not in the call's encoding stays as it is."""
    with suppress(UnicodeError, LookupError):
        return as_bytes(content.decode(asked.encoding))
    return content
