"""The `grep` tool. RE2 takes linear time whatever the pattern, and lets other threads run."""

import codecs
import os
import stat
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, Final

import trio

from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.globs import name_filter
from meshd_nodes.files.opening import Cursor, open_seen, require_file
from meshd_nodes.files.walking import Failure, Omissions, explained, walk_names
from meshd_nodes.hand.paths import slashed
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.hand.tools.text.encodings import advice, as_utf8, not_text
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.tools import Grep

_BLOCK: Final = 128 * 1024
_LONGEST_LINE: Final = 8 * 1024 * 1024
_SHOWN: Final = 500  # Bytes of a long line, around the match.
_IGNORED_LISTED: Final = 20
_NAMED_LISTED: Final = 50
_NAMED_QUOTED: Final = 2
_QUOTED: Final = 2000  # Bytes from the start of such a file.
_HISTORIES: Final = frozenset((".git", ".hg", ".svn"))


def tool(context: ToolContext) -> Tool:
    return built_in("grep", in_thread(_grep))


def _grep(asked: Grep, run: Run) -> dict[str, Any]:
    return _Search(asked, run).all()


class _Search:
    """One search, in a thread. It leaves out what the run may not read, and says what it did."""

    def __init__(self, asked: Grep, run: Run) -> None:
        self._asked = asked
        self._run = run
        self._root = run.verdict.path
        self._base = os.path.join(run.shown_from(), "")
        self._pattern = _compile(asked)
        self._fits_glob = name_filter(asked.glob)
        self._encoding = codecs.lookup(asked.encoding).name
        self._omissions = Omissions()
        self._binary = 0
        self._ignores: Ignores | None = None
        self._ignored: list[str] = []
        self._ignored_count = 0
        self._words = [word.casefold() for word in asked.names]
        self._named: list[dict[str, Any]] = []

    def all(self) -> dict[str, Any]:
        limit = self._asked.limit
        with offering_real_name(self._run), Cursor() as cursor:
            parent, name = cursor.at(self._root)
            facts = fs.lstat(name, dir_fd=parent)
            if stat.S_ISDIR(facts.st_mode):
                paths = self._tree()
            else:
                require_file(facts, name)
                paths = iter([self._root])
            matches = list(islice(self._in_files(cursor, paths), limit + 1))
        may_be_more = len(matches) > limit or len(self._named) > _NAMED_LISTED
        if len(self._named) > _NAMED_QUOTED:
            self._named = [each | {"start": ""} for each in self._named]
        named = {"named": self._named[:_NAMED_LISTED], "more_named": may_be_more}
        return {
            "matches": matches[:limit],
            "truncated": len(matches) > limit,
            "binary": self._binary,
            "ignored": self._ignored,
            "ignored_count": self._ignored_count,
            **self._omissions.as_result(),
            **(named if self._words else {}),
        }

    def _tree(self) -> Iterator[str]:
        if not self._asked.include_ignored:
            may_read = partial(self._run.permits, write=False)
            self._ignores = Ignores(self._root, may_read, self._omissions.add)
        is_history = _HISTORIES.__contains__
        found = walk_names(self._root, self._run.guard, self._omit, is_history, self._wants)
        return (path for path, _, is_file in found if is_file)

    def _in_files(self, cursor: Cursor, paths: Iterator[str]) -> Iterator[dict[str, Any]]:
        for path in paths:
            try:
                file, facts = open_seen(*cursor.at(path))
                try:
                    if self._words:
                        self._note_name(file, facts.st_size, path.removeprefix(self._base))
                    yield from self._in_file(file, facts.st_size, path)
                finally:
                    os.close(file)
            except (OSError, MeshError) as error:
                self._omit(path, error)

    def _note_name(self, file: int, size: int, path: str) -> None:
        if len(self._named) <= _NAMED_LISTED and any(w in path.casefold() for w in self._words):
            block = fs.pread(file, _BLOCK, 0)
            start = "" if not_text(block) else block[:_QUOTED].decode("utf-8-sig", "ignore")
            lines = block.removesuffix(b"\n").count(b"\n") + 1 if start and size <= _BLOCK else 0
            facts = {"size": size, "lines": lines, "start": start, "cut": size > _QUOTED}
            self._named.append({"path": path, **facts})

    def _wants(self, path: str, is_folder: bool) -> bool:
        trio.from_thread.check_cancelled()
        if path == self._root:
            return True
        marked = path + "/" if is_folder else path
        if self._asked.glob and not self._fits_glob(slashed(marked[len(self._root) :]).lstrip("/")):
            return False
        if self._ignores and self._ignores.covers(path, is_folder=is_folder):
            self._ignored_count += 1
            if len(self._ignored) < _IGNORED_LISTED:
                self._ignored.append(marked.removeprefix(self._base))
            return False
        return True

    def _in_file(self, file: int, size: int, path: str) -> Iterator[dict[str, Any]]:
        start = os.read(file, _BLOCK)
        chunks = iter(()) if len(start) == size else iter(partial(os.read, file, _BLOCK), b"")
        if self._encoding != "utf-8":
            chunks = as_utf8(chain([start], chunks), self._encoding)
            start = next(chunks, b"")
        if what := not_text(start):
            if what == "binary" and path != self._root:
                self._binary += 1
                return
            raise MeshError(Code.INVALID, f"It is {what}, so it was not searched.{advice(start)}")
        for line, text in _blocks(start.removeprefix(codecs.BOM_UTF8), chunks):
            if b"\r" in text:  # Much quicker than a search for both bytes.
                text = text.replace(b"\r\n", b"\n")
            text = _valid(text.removesuffix(b"\n"))
            position = 0
            while position <= len(text) and (found := self._pattern.search(text, position)):
                line += text.count(b"\n", position, at := found.start())
                first = text.rfind(b"\n", 0, at) + 1
                end = text.find(b"\n", at) % (len(text) + 1)
                shown = path.removeprefix(self._base)  # In a form that read_file takes.
                yield {"path": shown, "line": line, "text": _cut(text, first, at, end)}
                position, line = end + 1, line + 1

    def _omit(self, path: str, error: Failure) -> None:
        if path == self._root:
            raise explained(path, error)
        self._omissions.add(path, error)


def _blocks(block: bytes, chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Whole lines, and the number of the first. `block` is what has been read so far."""
    line = 1
    for chunk in chunks:
        trio.from_thread.check_cancelled()
        end, newline, rest = chunk.partition(b"\n")
        if len(block := block + end + newline) > _LONGEST_LINE + 4 * _BLOCK:
            raise MeshError(
                Code.TOO_LARGE,
                f"It has a line over {size_text(_LONGEST_LINE)}, and was searched only before "
                f"line {line}.",
            )
        if newline:
            yield line, block
            line, block = line + block.count(b"\n"), rest
    if block:
        yield line, block


def _valid(text: bytes) -> bytes:
    """In RE2, not even `.` matches a byte that is not UTF-8."""
    if text.isascii() or "\ufffd" not in (decoded := text.decode(errors="replace")):
        return text
    return decoded.encode()


def _compile(asked: Grep) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_nl = options.never_capture = True
    options.case_sensitive = not asked.ignore_case
    pattern = asked.pattern.encode(errors="surrogateescape")
    try:
        return re2.compile(b"(?m)" + (re2.escape(pattern) if asked.literal else pattern), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise MeshError(
            Code.INVALID,
            f"'pattern' is not an RE2 expression: {cause}. For plain text, set literal=true.",
        ) from None
    finally:
        re2.purge()  # Its cache would keep megabytes for each pattern.


def _cut(text: bytes, start: int, match: int, end: int) -> str:
    first = max(start, min(match - _SHOWN // 4, end - _SHOWN))
    last = min(end, first + _SHOWN)
    before, after = "…" if first > start else "", "…" if last < end else ""
    return before + text[first:last].decode(errors="ignore") + after
