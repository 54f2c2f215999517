"""What a firing has started, which goes on when its schedule is paused or removed."""

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol import methods
from meshd_protocol.workflows.schedules import ByFiring, ScheduleDetail


@frozen
class OpenFiring:
    """A firing that had not ended, and the conversation that has its question."""

    mind: str
    firing: str
    conversation: str = ""


def open_firing(mind: str, detail: ScheduleDetail) -> OpenFiring | None:
    unended = (each for each in detail.firings if each.ended is None)
    return next((OpenFiring(mind, each.id, each.conversation) for each in unended), None)


async def still_runs(mesh: AsyncMesh, work: OpenFiring) -> bool:
    return (await mesh.send(methods.SCHEDULE_FIRING, ByFiring(work.firing), work.mind)).goes_on


async def cancel(mesh: AsyncMesh, work: OpenFiring) -> str:
    """Returns what to say."""
    before = await mesh.send(methods.SCHEDULE_CANCEL, ByFiring(work.firing), work.mind)
    return "Its firing is being cancelled." if before.goes_on else "No firing of it is running."
