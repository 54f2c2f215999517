"""The runs that this device asked for and those that others asked of it, and one run's output."""

import re
from functools import partial
from typing import Final, NamedTuple

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text import states
from meshd_nodes.face.text.audit import caller
from meshd_nodes.face.web import parts, run_log
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages import calls
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import AuditEntry, AuditQuery, HandRun, StopRun
from meshd_protocol.messages.links import LOCAL, Empty
from meshd_protocol.messages.runs import Job, ListJobs, Stop
from meshd_protocol.states import TERMINAL
from meshd_protocol.wire.convert import require

_MOST: Final = 500


@frozen
class WhichRun:
    peer: str = LOCAL
    id: str = ""  # Of a run that this device asked for.
    entry: str = ""  # The number of one that was asked of it. With neither, the list.

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch(calls.ENTRY_NUMBER, self.entry), "entry", "is not a number")


class _Listed(NamedTuple):
    ended: bool
    created: float | None  # None until it is in the journal.
    row: Content


def show(screen: Screen, request: WhichRun) -> None:
    back = h("a.back", "← All runs", href=parts.route("runs"), data_back=True)
    if request.entry:
        return calls.show_entry(screen, LOCAL, request.entry, back)
    if not request.id:
        screen.fill("page", parts.sheet("Runs", parts.live("runs")))
        return screen.poll("runs", partial(_list, screen, Pager(screen, "runs", most=_MOST)))
    subject = f"{request.peer}/{request.id}"
    about = parts.slot("run-subject", subject), parts.live("run", subject)
    screen.fill("page", h("div.sheet.run", back, about, parts.live("log", subject)))
    screen.poll("run", partial(_about, screen, request))
    screen.follow("run", partial(_show_subject, screen, request))
    screen.follow("log", partial(_show_log, screen, request))


async def _list(screen: Screen, pager: Pager) -> Content:
    """Both directions, with what has not ended first."""
    mesh = screen.mesh
    own = await mesh.send(methods.STATUS, Empty())
    jobs = (await mesh.send(methods.CALL_LIST, ListJobs(limit=pager.limit))).jobs
    found = [_sent(job, own.name) for job in jobs]
    if "hand" in own.roles:  # Its calls to itself are among the jobs.
        live = (await mesh.send(methods.HAND_RUNS, Empty())).runs
        found += (_live(screen, run) for run in live if run.peer != own.name)
        numbers = {run.number for run in live}
        entries = await calls.read_trail(screen, LOCAL, AuditQuery(limit=pager.limit + len(live)))
        found += (_received(e) for e in entries if e.caller != own.id and e.number not in numbers)
    found.sort(key=lambda each: (each.ended, -(each.created or 0)))
    older = h("a", "Search the audit trail for older ones.", href=parts.route("audit"))
    start = "Start one with ", h("code", "meshd run"), " or in chat."
    listed = pager.list(found, lambda each: each.row, beyond=older)
    return listed or parts.empty("No runs yet", start)


def _badge(job: Job) -> Content:
    status = job.status
    return parts.run_badge(states.word(status.state, stale=status.stale), status.exit_code)


def _hand(job: Job, own: str = "this device") -> str:
    return f"on {own if job.peer == LOCAL else job.former_name or job.peer}"


def _sent(job: Job, own: str) -> _Listed:
    row = calls.row(
        f"run-{job.peer}-{job.id}",
        parts.route("runs", peer=job.peer, id=job.id),
        calls.what(job.tool, job.summary),
        _badge(job),
        _hand(job, own),
        parts.moment(job.created),
    )
    return _Listed(job.status.state in TERMINAL, job.created, row)


def _received(run: HandRun | AuditEntry) -> _Listed:
    row = calls.row(
        f"here-{run.peer}-{run.id}",
        parts.route("runs", entry=run.number) if run.number else "",
        calls.what(run.tool, run.summary),
        parts.run_badge(run.state, run.exit_code if isinstance(run, AuditEntry) else None),
        f"here, for {caller(run.peer, run.origin)}",
        parts.moment(run.created) if run.created else None,
    )
    return _Listed(run.state in TERMINAL, run.created, row)


def _live(screen: Screen, run: HandRun) -> _Listed:
    listed, cancel = _received(run), screen.operator and calls.cancel_button(run.id, run.peer)
    return listed._replace(row=h("div.live", listed.row, cancel, id=f"live-{run.peer}-{run.id}"))


async def _job(screen: Screen, run: WhichRun) -> Job:
    for job in (await screen.mesh.send(methods.CALL_LIST, ListJobs(run.id))).jobs:
        if job.peer == run.peer:
            return job
    raise MeshError(Code.NOT_FOUND, f"'{run.id}' did not run on {run.peer}.")


async def _show_subject(screen: Screen, run: WhichRun) -> None:
    """This device keeps only the start of a long command, so the Hand is asked for all of it."""
    job = await _job(screen, run)
    screen.fill("run-subject", calls.heading(job.tool, job.summary, None))
    while True:
        try:
            found = await calls.read_trail(screen, run.peer, AuditQuery(LOCAL, search=run.id))
            break
        except MeshError as error:  # The heading says that it is cut, and the log shows the cause.
            if error.code not in (Code.UNREACHABLE, Code.LINK_LOST):
                return
        await screen.next_return()
    for entry in found:
        if entry.id == run.id:
            address = parts.route("audit", hand=run.peer, entry=entry.number)
            details = h("a.back", "Arguments and approval", href=address)
            screen.fill("run-subject", (calls.heading(job.tool, job.summary, entry.args), details))


async def _show_log(screen: Screen, run: WhichRun) -> None:
    if former := (await _job(screen, run)).former_name:
        return screen.fill("log", h("p.note", f"Its output is on {former}."))
    return await run_log.follow(screen, "log", run.peer, run.id)


async def _about(screen: Screen, run: WhichRun) -> Content:
    job = await _job(screen, run)
    status, sure = job.status, f"End this run {_hand(job)}? It cannot be resumed."
    cancel = parts.asking_button("Cancel", sure, "runs.cancel", "danger", peer=run.peer, id=run.id)
    standing = h(
        "div.standing",
        _badge(job),
        h("span", parts.dotted(_hand(job), parts.moment(job.created), job.id, status.reason)),
        screen.operator and status.state not in TERMINAL and cancel,
    )
    return standing, parts.problem(status.error)


async def cancel(_: WebSite, mesh: AsyncMesh, request: WhichRun) -> ActionResult:
    status = await mesh.send(methods.CALL_STOP, Stop(request.peer, request.id))
    later = "The cancel is stored, and is sent when the link is back."
    return ActionResult(later if status.stale else "")


async def cancel_here(_: WebSite, mesh: AsyncMesh, request: StopRun) -> None:
    await mesh.send(methods.HAND_CANCEL, request)


PAGE: Final = Page("Runs", "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4", show, [cancel, cancel_here])
