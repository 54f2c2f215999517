"""Following runs for a model, whether a Mind's or an MCP client's."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

import anyio

from meshd_nodes.client import requests
from meshd_nodes.client.asynchronous import AsyncMesh, AsyncRun
from meshd_nodes.client.outcome import Output, Progress
from meshd_nodes.client.reports import Clip, Outcome, result_text
from meshd_nodes.client.run import FollowedRun
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Status
from meshd_protocol.wire.convert import structure

_STREAMS: Final = ("stdout", "stderr")
_LIVE_PIECE: Final = 16 * 1024
_NOWHERE: Final = 2**62  # An offset that skips a whole stream.


class SentRuns:
    """Runs that were sent already. None is ever started here."""

    def __init__(self, mesh: AsyncMesh) -> None:
        self._mesh = mesh

    def follow(self, device: str, id: str, **watch: Any) -> AsyncRun:
        mesh = self._mesh
        return AsyncRun(mesh, mesh.act(requests.follow, mesh.session, device, id, **watch))

    async def cancel(self, device: str, id: str) -> None:
        """Returns once the cancel is stored. Following the run tells whether it worked."""
        with suppress(MeshError):
            await self._mesh.request("call.stop", {"peer": device, "id": id})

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

    async def page(self, device: str, id: str, stream: str, offset: int, limit: int) -> bytes:
        offsets = [offset if name == stream else _NOWHERE for name in _STREAMS]
        run, data = self.follow(device, id, holds=False, until="now", offsets=offsets), b""
        with ModelCall(run):
            async for event in run:
                data += event.data if isinstance(event, Output) else b""
                if run.following.missed:
                    raise MeshError(Code.GAP, f"{device} no longer has that part of the output.")
                if len(data) > limit:
                    return data
            error = run.following.done().error
        if error and not data and error.code in (Code.GAP, Code.UNREACHABLE):
            raise error
        return data


class ModelCall:
    """A run that is being followed, with the start and the end of its output."""

    def __init__(self, run: AsyncRun, limit: int = 1024, *, submitted: bool = False) -> None:
        self.on_output: Callable[[str], None] | None = None
        self._run = run
        self._limit = limit
        self._submitted = submitted
        self._clips = {name: Clip(limit) for name in _STREAMS}
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in _STREAMS
        }

    def __enter__(self) -> "ModelCall":
        return self

    def __exit__(self, *_: object) -> None:
        self._run.abandon()

    async def until(self, enough: Callable[[Progress], object] = lambda _: False) -> bool:
        """True if `enough` said so, and False at the end of the request."""
        async for event in self._run:
            if isinstance(event, Progress):
                if enough(event):
                    return True
                continue
            self._clips[event.stream].add(event.data)
            if self.on_output:
                self.on_output(self._decoders[event.stream].decode(event.data[-_LIVE_PIECE:]))
        return False

    def outcome(self) -> Outcome:
        following, id = self._run.following, self._run.id
        if following.error:
            return self._without_a_run(following.error)
        try:
            structure(following.reply, Status)  # It is a Hand's word, and may go into a log.
        except MeshError as malformed:
            return _unknown(malformed)
        done = following.done()
        gap = done.error and done.error.code == Code.GAP
        error = Problem.of(done.error) if done.error and not gap else None
        facts: dict[str, Any] = {"error": error, "exit_code": done.exit_code, "stale": done.stale}
        if done.exit_code is not None and (new := _new_settings(done.result)):
            return Outcome(done.state, self._output(following), new_settings=new, **facts)
        if done.result is not None:
            return Outcome.of_text(id, result_text(done.result), self._limit, done.state, **facts)
        return Outcome(done.state, self._output(following), **facts)

    def _without_a_run(self, error: MeshError) -> Outcome:
        if self._submitted and error.code not in (Code.UNKNOWN_PEER, Code.DENIED, Code.NO_DAEMON):
            return Outcome.refusal(error)
        if error.code == Code.NOT_FOUND:
            return NEVER_SENT
        return _unknown(error)

    def _output(self, following: FollowedRun) -> str:
        out, err = self._clips.values()
        for clip, size in zip((out, err), following.reply.get("sizes", ()), strict=False):
            clip.size = max(clip.size, size)
        for_errors = min(err.size, max(self._limit // 2, self._limit - out.size))
        text = out.text(self._run.id, self._limit - for_errors)
        if err.size:
            errors = err.text(self._run.id, for_errors, "stderr")
            text = "\n".join(filter(None, (text.removesuffix("\n"), "[stderr]", errors)))
        return text


def _unknown(cause: MeshError) -> Outcome:
    return Outcome("lost", error=Problem(Code.LOST, f"Its outcome is unknown. {cause}"))


NEVER_SENT: Final = Outcome(
    "cancelled", error=Problem(Code.CANCELLED, "The turn ended before it was sent. Nothing ran.")
)


def _new_settings(result: object) -> tuple[str, ...]:
    """The only result that a command has, besides its output."""
    paths = result.get("new_settings") if isinstance(result, dict) else None
    return tuple(map(str, paths)) if isinstance(paths, list) else ()
