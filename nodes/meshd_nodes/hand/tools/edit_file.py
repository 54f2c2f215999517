"""The `edit_file` tool: it replaces a passage, and leaves every other byte as it was."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Final

import trio

from meshd_nodes.diffs import diff, shared_ends
from meshd_nodes.files.opening import Cursor
from meshd_nodes.files.replacing import replace
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview, Tool, built_in
from meshd_nodes.hand.threads import in_thread, read_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.file_changes import (
    FileChanges,
    as_bytes,
    diff_heading,
    require_as_shown,
    require_file_name,
    state_of,
    write_result,
)
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.hand.tools.names import is_open
from meshd_nodes.hand.tools.text.encodings import advice, exact_codec, not_text
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.tools import EditFile

_EDITS_KEPT: Final = 1024
_OTHER_ENCODING: Final = "WRITES AS {}, which the text below does not show.\n"
_SEARCHED: Final = 1024 * 1024
_SHOWN: Final = 800
_WORD: Final = re.compile(r"\w+")


def tool(context: ToolContext) -> Tool:
    editor = _Editor(files := context.file_changes)
    perform = partial(files.in_turn, editor.edit)
    return built_in("edit_file", perform, check=editor.check, preview=in_thread(editor.preview))


class _Editor:
    """Edits files, in a thread. An approved edit stays valid through its edits of other lines."""

    def __init__(self, files: FileChanges) -> None:
        self._files = files
        # For each state that an edit here gave a file, its state before the first such edit.
        self._unedited = OrderedDict[tuple[str, str], str]()

    def edit(self, asked: EditFile, run: Run) -> dict[str, Any]:
        path = run.verdict.path
        with offering_real_name(run), Cursor() as cursor:
            before, old = self._files.load(cursor, path)
            text = _decoded(before, asked)
            new_text, count = self._edited(text, run)
            after = _encoded(new_text, exact_codec(before, asked.encoding))
            unedited = self._before_edits(path, state_of(before))
            if run.approval.file_state:
                require_as_shown(run, _edit_state(unedited, diff(text, new_text)))
            trio.from_thread.check_cancelled()
            self._unedited[path, state_of(after)] = unedited
            if len(self._unedited) > _EDITS_KEPT:
                self._unedited.popitem(last=False)
            replace(*cursor.at(path), after, old)
        return {**write_result(path, after, old), "replaced": count}

    async def check(self, run: Run) -> None:
        """Refuse an edit that cannot be made before anyone is asked, if that tells no secret."""

        def attempt() -> None:
            if is_open(run.evaluator, "read_file", run.verdict.path):
                with offering_real_name(run), Cursor() as cursor:
                    before, _ = self._files.load(cursor, run.verdict.path)
                self._edited(_decoded(before, run.arguments), run)

        require_file_name(run.arguments.path)
        if run.verdict.effect == "ask" and run.approval.first_basis is None:
            await read_in_thread(attempt)

    def _edited(self, before: bytes, run: Run) -> tuple[bytes, int]:
        """As `edited`. A caller who may read the file is shown the lines that it may have meant."""
        try:
            return edited(before, run.arguments, self._files.limit)
        except MeshError as error:
            missed = error.code in (Code.NOT_FOUND, Code.AMBIGUOUS)
            if missed and is_open(run.evaluator, "read_file", run.verdict.path):
                near = _nearest_lines(before, run.arguments)
                raise MeshError(error.code, f"{error} The file has:\n{near}") from None
            raise

    def preview(self, run: Run, may_read: bool) -> Preview:
        """A diff against the file, or else one of the two passages."""
        asked, path, files = run.arguments, run.verdict.path, self._files
        before, state = files.find_for_preview(path, may_read)
        hunks = ""
        with suppress(MeshError):
            text = _decoded(before or b"", asked)
            hunks = diff(text, edited(text, asked, files.limit)[0])
        state = _edit_state(self._before_edits(path, state), hunks)
        # In the wrong encoding, harmless letters can be the bytes of a command.
        warning = (
            "" if asked.encoding == "utf-8" else _OTHER_ENCODING.format(one_line(asked.encoding))
        )
        if hunks:
            return files.preview(warning + diff_heading(path), hunks, state)
        heading = f"Changes {'each' if asked.all else 'one'} such passage in {one_line(path)}:\n"
        passage = diff(as_bytes(asked.old) + b"\n", as_bytes(asked.new) + b"\n")
        return files.preview(warning + heading, passage, state)

    def _before_edits(self, path: str, state: str) -> str:
        return self._unedited.get((path, state), state)


def _edit_state(unedited: str, hunks: str) -> str:
    """The state for an edit's card: the file before any edit here, and the changed lines.

    So it stays the same through this Hand's edits of other lines, which models send together.
    """
    changed = (line for line in hunks.split("\n") if line.startswith(("-", "+")))
    return state_of(as_bytes("\n".join([unedited, *changed])))


def _decoded(data: bytes, edit: EditFile) -> bytes:
    """A file's text in UTF-8. Raises unless writing that back would give the same bytes."""
    if (codec := exact_codec(data, edit.encoding)) == "utf-8":
        return data
    with suppress(UnicodeError):
        if (text := data.decode(codec)).encode(codec) == data:
            return text.encode()
    raise MeshError(
        Code.INVALID,
        f"{edit.path} is not {edit.encoding}, or would not be written back the same in it."
        + (advice(data) or " Name the encoding that it has, or replace it with write_file."),
    )


def _encoded(text: bytes, codec: str) -> bytes:
    try:
        return text if codec == "utf-8" else text.decode().encode(codec)
    except UnicodeError as error:
        raise MeshError(Code.INVALID, f"'new' cannot be written as {codec}: {error}.") from None


def edited(data: bytes, edit: EditFile, limit: int) -> tuple[bytes, int]:
    """The new content, and how many passages were replaced.

    LF in `old` also matches CRLF, and `new` takes the line ends of the place where it lands.
    An `old` that spells out a CR is taken exactly, and so is its `new`.
    """
    if what := not_text(data):
        raise MeshError(
            Code.INVALID, f"{edit.path} is {what}, so it cannot be edited.{advice(data)}"
        )
    old, new = as_bytes(edit.old), as_bytes(edit.new)
    adapts = b"\r\n" in data and b"\r" not in old
    flat, new = (each.replace(b"\r\n", b"\n") if adapts else each for each in (data, new))
    count = _require_match(flat, old, edit)
    if len(data) + count * (len(new) - len(old)) > limit:
        raise MeshError(Code.TOO_LARGE, f"{edit.path} would grow past limits.message_mib.")
    if not adapts:
        return data.replace(old, new), count
    if data.count(b"\n") == len(data) - len(flat):  # All are CRLF, so no place needs a look.
        return flat.replace(old, new).replace(b"\n", b"\r\n"), count
    # What `old` and `new` share is left alone, since its line ends may be mixed.
    head, tail = shared_ends(old, new)
    middle = new[head : len(new) - tail]
    result, done, flat_done, line_end = bytearray(), 0, 0, -1
    for found in _places(flat, old, step=len(old)):
        start = _advance(data, done, found + head - flat_done)
        if line_end < start:
            line_end = data.find(b"\n", start) % (len(data) + 1)
            newline = data.rfind(b"\n", 0, line_end + 1)
        crlf = data.endswith(b"\r", 0, newline)
        result += data[done:start] + (middle.replace(b"\n", b"\r\n") if crlf else middle)
        done, flat_done = _advance(data, start, len(old) - head - tail), found + len(old) - tail
    return bytes(result) + data[done:], count


def _require_match(flat: bytes, old: bytes, edit: EditFile) -> int:
    places = list(islice(_places(flat, old, step=1), 5))
    if not places:
        hint = "It must match exactly."
        if b"".join(old.split()) in flat.translate(None, b" \t\r\n"):
            hint = "It is there with other spaces, tabs or line ends: copy it exactly."
        elif not old.isascii() and flat.decode(errors="ignore").encode() != flat:
            hint = "The file is not UTF-8, so name its encoding, such as encoding=cp1252."
        raise MeshError(Code.NOT_FOUND, f"'old' does not occur in {edit.path}. {hint}")
    if len(places) > 1 and not edit.all:
        lines = ", ".join(str(flat.count(b"\n", 0, place) + 1) for place in places)
        raise MeshError(
            Code.AMBIGUOUS,
            f"'old' occurs more than once in {edit.path}, as at lines {lines}. "
            "Give more of the text around it, or set all=true.",
        )
    return flat.count(old)


def _nearest_lines(data: bytes, edit: EditFile) -> str:
    """All of a short file, or else the lines around the one with most of the edit's words."""
    text = data[:_SEARCHED].decode(errors="replace").replace("\r\n", "\n")
    if len(text) <= _SHOWN:
        return text.rstrip()
    lines, words = text.split("\n"), set(_WORD.findall(f"{edit.old} {edit.new}"))
    best = max(range(len(lines)), key=lambda at: len(words.intersection(_WORD.findall(lines[at]))))
    return "\n".join(line[: _SHOWN // 4] for line in lines[max(0, best - 2) : best + 3])


def _places(data: bytes, part: bytes, step: int) -> Iterator[int]:
    place = -step
    while (place := data.find(part, place + step)) >= 0:
        yield place


def _advance(data: bytes, position: int, characters: int) -> int:
    """The position that many characters on, where a CRLF counts as one."""
    while characters:
        end = position + characters
        position, characters = end, data.count(b"\r\n", position, end + 1)
    return position
