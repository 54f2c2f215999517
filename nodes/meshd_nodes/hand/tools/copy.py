"""The ends of a copy, `copy_from` and `copy_to`, and `copy_watch`, each in a thread of its own."""

import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

import trio

from meshd_nodes.files.destination import CopyOrder
from meshd_nodes.files.opening import Cursor, listable, look
from meshd_nodes.files.reading import PIECE
from meshd_nodes.files.receiving import Rights, receive
from meshd_nodes.files.replacing import is_part
from meshd_nodes.files.selection import CopyOptions, CopySource
from meshd_nodes.files.sending import send
from meshd_nodes.files.watching import SourceWatch
from meshd_nodes.hand.paths import resolve, within
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.threads import read_in_thread, write_in_thread
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.missing import offering_real_name, require_visible
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.tools import CopyFrom, Copying, CopyTo, CopyWatch
from meshd_protocol.wire.copy import CHANGED, encode, has_wildcard, is_match, name_of
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import STDOUT

T = TypeVar("T")
_HOP: Final = 2 * PIECE  # What a thread reads or writes for each wait on the event loop.


def copy_from_tool(context: ToolContext) -> Tool:
    return built_in("copy_from", _copy_from, check=_check, at_restart="interrupt")


def copy_to_tool(context: ToolContext) -> Tool:
    return built_in("copy_to", _copy_to, check=_check, preview=_preview, at_restart="interrupt")


def copy_watch_tool(context: ToolContext) -> Tool:
    return built_in(
        "copy_watch", partial(_copy_watch, context), check=_check, at_restart="interrupt"
    )


async def _check(run: Run) -> None:
    if not run.input.piped:
        raise MeshError(Code.USAGE, f"{run.call.tool} is one end of a copy. Use `meshd cp`.")


async def _preview(run: Run, may_read: bool) -> str:
    asked: CopyTo = run.arguments
    beneath = ", and all that is beneath them," if asked.recursive else ""
    lines = [
        f"Copies these{beneath} to {run.verdict.path}:",
        *(f"  {name}" for name in asked.names),
        "Files of the same name are replaced. The content is not shown here.",
    ]
    if asked.delete:
        lines.append("Whatever those folders hold there, and the source does not, is DELETED.")
    if asked.dry_run:
        lines.append("This is a dry run: it changes nothing, and tells which names would change.")
    return "\n".join(map(one_line, lines))


async def _copy_from(asked: CopyFrom, run: Run) -> dict[str, Any]:
    def end(pipe: _Pipe) -> dict[str, Any]:
        # As it was named, so that a link such as latest.pdf stays the same path when it moves on.
        folder = resolve(os.path.dirname(asked.path.rstrip("/")), run.evaluator.base)
        with offering_real_name(run):
            sources = _sources(asked, run)
        summary = send(pipe, sources, _options(asked), run.guard, run.evaluator.protected.home)
        return summary | {"path": os.path.join(folder, name_of(asked.path))}

    try:
        return _concluded(run, await read_in_thread(end, _Pipe(run)))
    finally:
        run.output.holds.clear()  # Or the journal would keep the file bytes not yet acknowledged.


async def _copy_to(asked: CopyTo, run: Run) -> dict[str, Any]:
    order = CopyOrder(asked.path, asked.names, _options(asked), asked.several, asked.onto)
    rights = Rights(partial(_admit, run), partial(require_visible, run), partial(_readable, run))
    end = partial(receive, _Pipe(run), run.verdict.path, order, rights)
    return _concluded(run, await write_in_thread(end, run.evaluator.protected.home))


async def _copy_watch(context: ToolContext, asked: CopyWatch, run: Run) -> None:
    options = CopyOptions(gitignore=asked.gitignore, exclude=asked.exclude)
    source = CopySource(run.verdict.path, name_of(asked.path))
    watch = SourceWatch(source, options, run.guard)

    def tell(pipe: _Pipe) -> None:
        with offering_real_name(run):
            os.lstat(run.verdict.path)
        for paths in watch.changes():
            # It lasts, so it must stay allowed. The copies that follow are judged by themselves.
            with suppress(MeshError):  # A broken policy refuses only what is new.
                pipe.on_loop(partial(context.reconsider, run))
            pipe.write(
                [encode(CHANGED, [p for p in paths if run.permits(source.at(p), write=False)])]
            )

    try:
        await read_in_thread(tell, _Pipe(run))
    finally:
        watch.stop()


def _options(asked: Copying) -> CopyOptions:
    return CopyOptions(*(getattr(asked, name) for name in CopyOptions._fields))


def _concluded(run: Run, summary: dict[str, Any]) -> dict[str, Any]:
    run.outcome.exit_code = 1 if summary.get("skipped_count") else None
    return summary


def _sources(asked: CopyFrom, run: Run) -> list[CopySource]:
    """The path, or what a wildcard in its last name matches. No shell here would expand it."""
    real, pattern = run.verdict.path, name_of(asked.path)
    with Cursor() as cursor:
        parent, name = cursor.at(real)
        if look(parent, name):
            return [CopySource(real, pattern)]
        names = []
        if has_wildcard(pattern):
            run.guard(os.path.dirname(real))
            with listable(parent) as folder:
                names = sorted(fs.listdir(folder))
    sources = [
        CopySource(os.path.realpath(os.path.join(os.path.dirname(real), name)), name)
        for name in names
        if is_match(name, pattern) and not is_part(name)
    ]
    if not sources:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return sources


def _admit(run: Run, real: str, kind: str) -> None:
    """Raise unless an entry of this kind may be written at this real path."""
    run.guard(real, write=True)
    if kind == "link":
        # A link to a folder decides what lies beneath it: `.config` could bring an `autostart`.
        protected = run.evaluator.protected
        named = (*protected.startup, *protected.secrets, *protected.state)
        for beneath in (path for path in named if real in path and within(path, real)):
            run.guard(beneath, write=True)
        for beneath in protected.git_beneath(real) if run.evaluator.guards_git else ():
            run.guard(beneath, write=True)


def _readable(run: Run, real: str) -> None:
    """Raise unless the caller could also copy this file back, with nobody being asked."""
    require_visible(run, real)
    reading = run.evaluator.path("copy_from", real, write=False)
    if reading.effect == "deny" or reading.by_rule:
        raise MeshError(Code.DENIED, f"{real}: {reading.reason}.")


class _Pipe:
    """A run's stdin and stdout, for its thread. Each hop to the event loop carries much."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._loop = trio.lowlevel.current_trio_token()
        self._ahead = 0  # Bytes written since it last waited for room.
        run.output.transient = True

    def read(self) -> list[Bytes]:
        return self.on_loop(self._read)

    def write(self, chunks: list[bytes]) -> None:
        """The thread goes on with its work while the loop sends this. A later call meets a stop."""
        if self._ahead >= _HOP:
            self._ahead = 0
            self.on_loop(self._run.output.room)
        self._ahead += sum(map(len, chunks))
        self._loop.run_sync_soon(self._append, chunks)

    def check(self) -> None:
        trio.from_thread.check_cancelled()

    def on_loop(self, step: Callable[[], Awaitable[T]]) -> T:
        """Run a step on the event loop, until the run is stopped.

        trio does not cancel the steps of a thread that may be left behind, so the run does.
        """

        async def until_stopped() -> T:
            with self._run.stoppable():
                await trio.lowlevel.checkpoint_if_cancelled()
                return await step()
            raise MeshError(Code.CANCELLED, "The copy was stopped.")

        return trio.from_thread.run(until_stopped)

    async def _read(self) -> list[Bytes]:
        chunks, size = [], 0
        while chunk := await self._run.input.read():
            chunks.append(chunk)
            size += len(chunk)
            if size >= _HOP or not self._run.input.stdin.unread:
                break
        return chunks

    def _append(self, chunks: list[bytes]) -> None:
        if not (self._run.scope.cancel_called or self._run.ended):
            for chunk in chunks:
                self._run.output.append(STDOUT, chunk)
