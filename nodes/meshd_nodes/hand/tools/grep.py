"""The `grep` tool. RE2 takes linear time whatever the pattern, and lets other threads run."""

import codecs
import os
import stat
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, Final

import trio

from meshd_nodes.files.gitignore import Ignores
from meshd_nodes.files.globs import name_filter
from meshd_nodes.files.opening import Cursor, open_seen, require_file
from meshd_nodes.files.walking import Failure, Omissions, explained, walk
from meshd_nodes.hand.paths import slashed
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name
from meshd_nodes.hand.tools.text.encodings import not_text
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.tools import Grep

_BLOCK: Final = 128 * 1024
_LONGEST_LINE: Final = 8 * 1024 * 1024
_SHOWN: Final = 500  # Bytes of a long line, around the match.
_IGNORED_LISTED: Final = 20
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
        self._base = os.path.join(run.evaluator.base, "")
        self._pattern = _compile(asked)
        self._fits_glob = name_filter(asked.glob)
        self._omissions = Omissions()
        self._binary = 0
        self._ignores: Ignores | None = None
        self._ignored: list[str] = []
        self._ignored_count = 0

    def all(self) -> dict[str, Any]:
        limit = self._asked.limit
        with offering_real_name(self._run), Cursor() as cursor:
            parent, name = cursor.at(self._root)
            is_folder = stat.S_ISDIR(fs.lstat(name, dir_fd=parent).st_mode)
            if is_folder and not self._asked.include_ignored:
                may_read = partial(self._run.permits, write=False)
                self._ignores = Ignores(self._root, may_read, self._omissions.add)
            matches = list(islice(self._in_tree(cursor), limit + 1))
        return {
            "matches": matches[:limit],
            "truncated": len(matches) > limit,
            "binary": self._binary,
            "ignored": self._ignored,
            "ignored_count": self._ignored_count,
            **self._omissions.as_result(),
        }

    def _in_tree(self, cursor: Cursor) -> Iterator[dict[str, Any]]:
        is_history = _HISTORIES.__contains__
        for path, facts in walk(self._root, self._run.guard, self._omit, is_history, self._wants):
            try:
                if path == self._root and not stat.S_ISDIR(facts.st_mode):
                    require_file(facts, os.path.basename(path))
                elif not stat.S_ISREG(facts.st_mode):
                    continue
                file, facts = open_seen(*cursor.at(path))
                try:
                    yield from self._in_file(file, facts.st_size, path)
                finally:
                    os.close(file)
            except (OSError, MeshError) as error:
                self._omit(path, error)

    def _wants(self, path: str, facts: os.stat_result) -> bool:
        trio.from_thread.check_cancelled()
        if path == self._root:
            return True
        is_folder = stat.S_ISDIR(facts.st_mode)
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
        if what := not_text(start := os.read(file, _BLOCK)):
            if what == "binary" and path != self._root:
                self._binary += 1
                return
            raise MeshError(Code.INVALID, f"It is {what}, so it was not searched.")
        is_whole = len(start) == size  # As most files are, and they need no buffer.
        start = start.removeprefix(codecs.BOM_UTF8)
        for line, text in [(1, start)] if is_whole and start else _blocks(file, start):
            if b"\r" in text:  # Much quicker than a search for both bytes.
                text = text.replace(b"\r\n", b"\n")
            text = text.removesuffix(b"\n")
            if not text.isascii():  # In RE2, not even `.` matches a byte that is not UTF-8.
                text = text.decode(errors="replace").encode()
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


def _blocks(file: int, block: bytes) -> Iterator[tuple[int, bytes]]:
    """Whole lines, and the number of the first. `block` is what has been read so far."""
    with open(file, "rb", closefd=False) as reader:
        line = 1
        while block:
            trio.from_thread.check_cancelled()
            rest = reader.readline(_LONGEST_LINE)
            if len(rest) == _LONGEST_LINE:
                raise MeshError(
                    Code.TOO_LARGE,
                    f"It has a line over {size_text(_LONGEST_LINE)}, and was searched only before "
                    f"line {line}.",
                )
            yield line, (block := block + rest)
            line += block.count(b"\n")
            block = reader.read(_BLOCK)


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
