"""The runs that this device asked for, and one run's output as it comes."""

import re
from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.web import parts, run_log
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Job, ListJobs, Stop
from meshd_protocol.states import TERMINAL, shown_state
from meshd_protocol.wire.convert import require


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
    back = h("a.back", "← All runs", href=parts.route("runs"))
    screen.fill(
        "page", h("div.sheet.run", back, parts.live("run", subject), parts.live("log", subject))
    )
    screen.poll("run", partial(_about, screen, request))
    screen.follow("log", partial(run_log.follow, screen, "log", request.peer, request.id))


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


async def cancel(_: WebSite, mesh: AsyncMesh, request: WhichRun) -> ActionResult:
    status = await mesh.send(methods.CALL_STOP, Stop(request.peer, request.id))
    later = "The cancel is stored, and is sent when the link is back."
    return ActionResult(later if status.stale else "")


PAGE: Final = Page("Runs", "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4", show, [cancel])
