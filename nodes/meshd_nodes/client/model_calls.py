"""Submitting a run, following it and bounding its output.

The Mind, its schedules and the MCP server all make their calls through `ModelCall`.
"""

import codecs
import posixpath
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, Self

import anyio

from meshd_nodes.client import requests
from meshd_nodes.client.asynchronous import AsyncMesh, AsyncRun
from meshd_nodes.client.blocks import split_blocks
from meshd_nodes.client.outcome import Done, Output, Progress
from meshd_nodes.client.reports import Clip, Outcome
from meshd_nodes.client.run import FollowedRun
from meshd_nodes.client.wording import result_text
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Status, Stop
from meshd_protocol.wire.convert import structure

_STREAMS: Final = ("stdout", "stderr")
_LIVE_PIECE: Final = 16 * 1024
_NOWHERE: Final = 2**62  # An offset that skips a whole stream.


class SentRuns:
    """Follows, cancels and reads runs that were sent earlier. It never starts one."""

    def __init__(self, mesh: AsyncMesh) -> None:
        self._mesh = mesh

    def follow(self, device: str, id: str, **watch: Any) -> AsyncRun:
        mesh = self._mesh
        return AsyncRun(mesh, mesh.act(requests.follow, mesh.session, device, id, **watch))

    async def cancel(self, device: str, id: str) -> None:
        """Returns once the cancel is stored. Following the run tells whether it worked."""
        with suppress(MeshError):
            await self._mesh.send(methods.CALL_STOP, Stop(device, id))

    async def look(self, device: str, id: str, limit: int, wait: float = 0.0) -> Outcome:
        """How a run stands, after up to `wait` seconds for it to end."""
        if wait:
            with (
                anyio.move_on_after(wait),
                ModelCall(self.follow(device, id, output=False)) as seen,
            ):
                await seen.until(lambda progress: progress.stale)
        with ModelCall(self.follow(device, id, holds=False, until="now"), limit) as seen:
            await seen.until()
            return seen.outcome()

    async def errors_size(self, device: str, id: str) -> int:
        """How many bytes a run has written to stderr so far. 0 if its Hand does not say."""
        run = self.follow(device, id, output=False, holds=False, until="now")
        with ModelCall(run) as seen:
            await seen.until()
            sizes = structure(run.exchange.result(), Status).sizes
        return sizes[-1] if sizes else 0

    async def page(self, device: str, id: str, stream: str, offset: int, limit: int) -> bytes:
        """One stream from `offset` on. It stops once it has more than `limit` bytes."""
        offsets = [offset if name == stream else _NOWHERE for name in _STREAMS]
        run, data = self.follow(device, id, holds=False, until="now", offsets=offsets), b""
        with ModelCall(run):
            async for event in run:
                data += event.data if isinstance(event, Output) else b""
                if run.exchange.missed:
                    raise MeshError(Code.GAP, f"{device} no longer has that part of the output.")
                if len(data) > limit:
                    return data
            error = run.exchange.done().error
        if error and not data and error.code in (Code.GAP, Code.UNREACHABLE):
            raise error
        return data


class ModelCall:
    """A run that is being followed. It keeps the start and the end of the output, `limit` bytes.

    Leaving its `with` block ends the following, and not the run.
    """

    def __init__(
        self, run: AsyncRun, limit: int = 1024, call: Call | None = None, *, submitted: bool = False
    ) -> None:
        self.on_output: Callable[[str], None] | None = None  # Text to show live. It may skip some.
        self.on_data: Callable[[Output], None] | None = None  # Every byte.
        self._run = run
        self._limit = limit
        self._call = call
        self._submitted = submitted
        self._clips = {name: Clip(limit) for name in _STREAMS}
        self._both = Clip(limit)
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in _STREAMS
        }

    @classmethod
    def submit(
        cls,
        mesh: AsyncMesh,
        device: str,
        call: Call,
        limit: int = 1024,
        *,
        harmless: bool = False,
        background: bool = False,
        piped: bool = False,
        resume: bool = False,
    ) -> Self:
        """Send `call`, or with `resume` find it again, and follow it from the start of its output.

        The run is detached, so a follower that has gone never holds it up. A `harmless` call may
        safely run twice. A `background` one is followed without its output. A `piped` one takes
        its input from `mesh`, and is cancelled when that closes.
        """
        watch = {"output": False} if background else {"offsets": [0, 0]}
        run = FollowedRun(mesh.session, device, call.id, watch)
        if resume:
            mesh.act(run.resume)
        else:
            options = {"detached": True, "piped": piped, "chosen_id": not harmless}
            context = {"turn": call.turn, "shown_from": call.shown_from}
            mesh.act(run.submit, call.tool, call.args, **context, **options)
        return cls(AsyncRun(mesh, run), limit, call, submitted=not resume)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._run.abandon()

    async def until(self, enough: Callable[[Progress], object] = lambda _: False) -> bool:
        """Follow the run. True once `enough` accepts a state, False when no more will come."""
        async for event in self._run:
            if isinstance(event, Progress):
                if enough(event):
                    return True
                continue
            self._clips[event.stream].add(event.data)
            self._both.add(event.data)
            if self.on_data:
                self.on_data(event)
            if self.on_output:
                self.on_output(self._decoders[event.stream].decode(event.data[-_LIVE_PIECE:]))
        return False

    def done(self) -> Done:
        """How the run ended. Raises if no run came of it, or its Hand's report is malformed."""
        structure(self._run.exchange.result(), Status)  # It is a Hand's word, and may be stored.
        return self._run.exchange.done()

    def outcome(self) -> Outcome:
        """How the run ended or stands, worded for a model. Call it once `until` is False."""
        if refusal := self._run.exchange.error:
            return self._without_a_run(refusal)
        try:
            done = self.done()
        except MeshError as malformed:
            return _unknown(malformed)
        gap = done.error and done.error.code == Code.GAP
        error = Problem.of(done.error) if done.error and not gap else None
        facts: dict[str, Any] = {"error": error, "exit_code": done.exit_code, "stale": done.stale}
        facts["blocked"] = (*self._run.exchange.result().get("blocked", ()),)
        if done.exit_code is not None and (new := _new_settings(done.result)):
            return self._with_output(done.state, new_settings=new, **facts)
        if done.result is None:
            return self._with_output(done.state, **facts)
        asked = (self._call.tool, _as_given(self._call)) if self._call else ()
        text = result_text(done.result, *asked)
        if split := split_blocks(done.result):
            text, facts["images"] = split
        return Outcome.of_text(
            self._run.id, text, self._limit, done.state, value=done.result, **facts
        )

    def _without_a_run(self, error: MeshError) -> Outcome:
        if self._submitted and error.code not in (Code.UNKNOWN_PEER, Code.DENIED, Code.NO_DAEMON):
            return Outcome.refusal(error)
        if error.code == Code.NOT_FOUND:
            return NEVER_SENT
        return _unknown(error)

    def _with_output(self, state: str, **facts: Any) -> Outcome:
        out, err = self._clips.values()
        for clip, size in zip((out, err), self._run.exchange.reply.get("sizes", ()), strict=False):
            clip.size = max(clip.size, size)
        for_errors = min(err.size, max(self._limit // 2, self._limit - out.size))
        body = stdout = out.text(self._run.id, self._limit - for_errors)
        stderr = ""
        if err.size:
            stderr = err.text(self._run.id, for_errors, "stderr")
            body = "\n".join(filter(None, (stdout.removesuffix("\n"), "[stderr]", stderr)))
        if out.size and err.size:
            facts["interleaved"] = self._both.text("", self._limit)
        return Outcome(state, body, stdout=stdout, stderr=stderr, **facts)


def _as_given(call: Call) -> dict[str, Any]:
    """The arguments, with the path as the model wrote it."""
    if not (call.shown_from and isinstance(path := call.args.get("path"), str)):
        return call.args
    return {**call.args, "path": path.removeprefix(posixpath.join(call.shown_from, ""))}


def _unknown(cause: MeshError) -> Outcome:
    return Outcome("lost", error=Problem(Code.LOST, f"Its outcome is unknown. {cause}"))


NEVER_SENT: Final = Outcome(
    "cancelled", error=Problem(Code.CANCELLED, "The turn ended before it was sent. Nothing ran.")
)


def _new_settings(result: object) -> tuple[str, ...]:
    """The only result that a command has, besides its output."""
    paths = result.get("new_settings") if isinstance(result, dict) else None
    return tuple(map(str, paths)) if isinstance(paths, list) else ()
