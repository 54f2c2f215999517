"""What a firing has started, which goes on when its schedule is paused or removed."""

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol import methods
from meshd_protocol.conversation.events import UNFINISHED
from meshd_protocol.conversation.requests import ByConversation, Drop, StopTurn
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
    found = await mesh.send(methods.MIND_TURNS, ByConversation(work.conversation), work.mind)
    turns = [turn.id for turn in found.turns]
    return found.running and work.firing not in turns[:-1]  # It has its turn, or waits for one.


async def cancel(mesh: AsyncMesh, work: OpenFiring) -> str:
    """End it, and nothing else in its conversation. Returns what to tell the person."""
    ran = await still_runs(mesh, work)
    if work.conversation:
        try:
            await mesh.send(methods.MIND_DROP, Drop(work.conversation, work.firing), work.mind)
            ran = True
        except MeshError as error:
            if error.code != Code.NOT_FOUND:  # Or else it has left the queue.
                raise
            await mesh.send(methods.MIND_STOP, StopTurn(work.conversation, work.firing), work.mind)
    else:
        for job in await _runs(mesh, work):
            await mesh.send(methods.CALL_STOP, Stop(job.peer, job.id))
    return "Its firing is being cancelled." if ran else "Nothing of its firing is running."


async def _runs(mesh: AsyncMesh, work: OpenFiring) -> list[Job]:
    """Only the Mind's own device is shown a schedule with a command, so these are its calls."""
    jobs = (await mesh.send(methods.CALL_LIST, ListJobs(work.firing))).jobs
    return [job for job in jobs if job.status.state in UNFINISHED]
