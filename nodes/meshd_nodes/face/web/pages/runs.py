"""The runs that this device asked for, and one run's output as it comes."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Final

import anyio
from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.outcome import Output
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.prose import plain
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Job, ListJobs, Status, Stop
from meshd_protocol.states import TERMINAL, shown_state
from meshd_protocol.wire.convert import require, structure

_TAIL: Final = 64 * 1024
_LINES: Final = 1000
_FLOOD: Final = 8 * _TAIL
_REST: Final = 0.5


@frozen
class WhichRun:
    peer: str = "local"
    id: str = ""  # Empty for the list.
    listed: str = "50"

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch("[1-9][0-9]{0,3}", self.listed), "listed", "must be 1 to 9999")


def show(screen: Screen, request: WhichRun) -> None:
    if not request.id:
        screen.fill("page", parts.sheet("Runs", parts.live("runs")))
        return screen.poll("runs", partial(_list, screen, int(request.listed)))
    subject = f"{request.peer}/{request.id}"
    log = parts.slot("log", subject, "pre.output.log", data_follows=subject, tabindex=0)
    back = h("a.back", "← All runs", href=parts.route("runs"))
    failure = parts.slot("log-problem", subject, role="alert")
    screen.fill("page", h("div.sheet.run", back, parts.live("run", subject), failure, log))
    screen.poll("run", partial(_about, screen, request))
    screen.follow("log", partial(_follow, screen, request))


async def _jobs(screen: Screen, query: ListJobs) -> list[Job]:
    return (await screen.mesh.send(methods.CALL_LIST, query)).jobs


def _badge(job: Job) -> Content:
    return parts.run_badge(shown_state(job.status.state, job.status.stale), job.status.exit_code)


def _what(job: Job) -> str:
    return job.summary if job.tool == "run" else f"{job.tool} {job.summary}"


async def _list(screen: Screen, limit: int) -> Content:
    jobs = sorted(await _jobs(screen, ListJobs(limit=limit)), key=lambda job: -job.created)
    if not jobs:
        return parts.empty("No runs yet", "Start one with ", h("code", "meshd run"), " or in chat.")
    rows = (
        h(
            "a.item",
            h("code.what", _what(job)),
            _badge(job),
            h("span.about", parts.dotted(job.peer, parts.moment(job.created), job.id)),
            id=f"run-{job.peer}-{job.id}",
            href=parts.route("runs", peer=job.peer, id=job.id),
        )
        for job in jobs
    )
    older = h("a.button.earlier", "Show older", href=parts.route("runs", listed=limit * 5))
    return h("div.list", rows), limit <= len(jobs) and limit * 5 < 10000 and older


async def _about(screen: Screen, run: WhichRun) -> Content:
    for job in await _jobs(screen, ListJobs(run.id)):
        if job.peer == run.peer:
            status = job.status
            sure = f"End this run on {run.peer}? It cannot be resumed."
            to = {"peer": run.peer, "id": run.id}
            cancel = parts.asking_button("Cancel", sure, "runs.cancel", "danger", **to)
            about = parts.dotted(job.peer, parts.moment(job.created), job.id, status.reason)
            return (
                h("h1", h("code", _what(job))),
                h(
                    "div.standing",
                    _badge(job),
                    h("span", about),
                    screen.operator and status.state not in TERMINAL and cancel,
                ),
                parts.problem(status.error),
            )
    raise MeshError(Code.NOT_FOUND, f"'{run.id}' did not run on {run.peer}.")


class _Tail:
    """The end of both streams, in the order of arrival."""

    def __init__(self, *, cut: bool) -> None:
        self.seen = 0  # Bytes.
        self._lines: deque[Output] = deque()
        self._size = 0
        self._cut = cut

    def add(self, chunk: Output) -> None:
        self.seen += len(chunk.data)
        lines = chunk.data[-_TAIL:].splitlines(keepends=True)[-_LINES:]
        size = sum(map(len, lines))
        if size < len(chunk.data):  # What came before does not join up with this.
            self._lines = deque(line for line in self._lines if line.stream != chunk.stream)
            self._size, self._cut = sum(len(line.data) for line in self._lines), True
        self._lines += (Output(chunk.stream, line) for line in lines)
        self._size += size
        while self._size > 2 * _TAIL or len(self._lines) > 2 * _LINES:
            self._size -= len(self._lines.popleft().data)
            self._cut = True

    def draw(self) -> Iterator[Content]:
        yield not (self._lines or self._cut) and h("span.hunk", "No output.\n")
        yield self._cut and h("span.hunk", "This is the end of it. `meshd logs` prints all.\n")
        for stream, lines in groupby(self._lines, lambda line: line.stream):
            text = b"".join(line.data for line in lines).decode(errors="replace")
            yield h(f"span.{stream}", plain(re.sub("\r+\n?", "\n", text)))


async def _follow(screen: Screen, run: WhichRun) -> None:
    while not await _follow_from_end(screen, run):
        await anyio.sleep(_REST)


async def _follow_from_end(screen: Screen, run: WhichRun) -> bool:
    """Show a run's output from near its end. Returns True when the run has ended.

    After much output it returns False instead: skipping to the end again spares the link a flood.
    """
    follow = partial(screen.mesh.follow, run.id, run.peer, holds=False)
    now = await follow(until="now", output=False)
    if (known := await now.wait()).stale:
        raise known.error or MeshError(Code.UNREACHABLE, f"{run.peer} is out of reach.")
    sizes = structure(now.exchange.reply, Status).sizes or [0, 0]
    offsets = [max(0, size - _TAIL) for size in sizes]
    tail, followed = _Tail(cut=any(offsets)), await follow(offsets=offsets)
    screen.mended("log")
    if not any(sizes):
        screen.fill("log", tail.draw)
    async for event in followed:
        if isinstance(event, Output):
            tail.add(event)
            screen.fill("log", tail.draw)
        if tail.seen > _FLOOD:
            followed.abandon()
            return False
    done = followed.exchange.done()
    screen.site.refresh()
    if done.result is not None and done.exit_code is None:  # A tool, not a program.
        tail.add(Output("result", parts.as_json(done.result).encode(errors="replace")))
        screen.fill("log", tail.draw)
    if done.error and done.error.code == Code.GAP:
        screen.fill("log-problem", parts.problem(done.error.message))
    return True


async def cancel(_: WebSite, mesh: AsyncMesh, request: WhichRun) -> ActionResult:
    status = await mesh.send(methods.CALL_STOP, Stop(request.peer, request.id))
    later = "The cancel is stored, and is sent when the link is back."
    return ActionResult(later if status.stale else "")


PAGE: Final = Page("Runs", "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4", show, [cancel])
