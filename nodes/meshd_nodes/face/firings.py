"""What a firing has started, which goes on when its schedule is paused or removed."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_protocol import methods
from meshd_protocol.conversation.events import UNFINISHED, Reachable
from meshd_protocol.conversation.requests import Drop, StopTurn, Subscribe
from meshd_protocol.conversation.state import Head, advance
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Job, ListJobs, Stop
from meshd_protocol.workflows.schedules import ScheduleDetail


@frozen
class OpenFiring:
    """A firing that had not ended: its question if it has a `conversation`, or else its runs."""

    mind: str
    firing: str
    conversation: str = ""


def open_firing(mind: str, detail: ScheduleDetail) -> OpenFiring | None:
    unended = (each for each in detail.firings if each.ended is None)
    return next((OpenFiring(mind, each.id, each.conversation) for each in unended), None)


async def still_runs(mesh: AsyncMesh, work: OpenFiring) -> bool:
    if not work.conversation:
        return bool(await _runs(mesh, work))
    head = await _head(mesh, work)
    waits = any(each.message == work.firing for each in head.queue)
    return waits or (head.in_turn and head.turn == work.firing)


async def cancel(mesh: AsyncMesh, work: OpenFiring) -> str:
    """Stop its runs or its turn, or take its question from the queue. Returns what to say."""
    if not await still_runs(mesh, work):
        return "Nothing of its firing is running."
    if work.conversation:
        with _unless_absent():  # It may have left the queue.
            await mesh.send(methods.MIND_DROP, Drop(work.conversation, work.firing), work.mind)
        await mesh.send(methods.MIND_STOP, StopTurn(work.conversation, work.firing), work.mind)
    else:
        for job in await _runs(mesh, work):
            await mesh.send(methods.CALL_STOP, Stop(job.peer, job.id))
    return "Its firing is being cancelled."


async def _head(mesh: AsyncMesh, work: OpenFiring) -> Head:
    """How its conversation stands. One that was deleted is empty."""
    head, now = Head(), Subscribe(work.conversation, last=0, follow=False)
    with _unless_absent(), AsyncEvents(mesh, now, work.mind) as events:
        async for event in events:
            if isinstance(event, Reachable) and event.stale:
                raise MeshError(Code.UNREACHABLE, f"{work.mind} is out of reach. Try again later.")
            head = advance(head, event)
    return head


async def _runs(mesh: AsyncMesh, work: OpenFiring) -> list[Job]:
    """Only the Mind's own device is shown a schedule with a command, so these are its calls."""
    jobs = []
    with _unless_absent():  # None is sent while the firing waits for a link.
        jobs = (await mesh.send(methods.CALL_LIST, ListJobs(work.firing))).jobs
    return [job for job in jobs if job.status.state in UNFINISHED]


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
