"""One call of a model to a Hand, from the Mind's gate to its outcome."""

from functools import partial
from typing import TYPE_CHECKING

import trio

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.model_calls import ModelCall
from meshd_nodes.client.outcome import Progress
from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.approvals.permission import Permission
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import Planned
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.model_tools import BACKGROUND
from meshd_protocol.text import one_line

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn


async def call_hand(
    turn: "Turn", planned: Planned, limit: int, *, harmless: bool, feeder: AsyncMesh | None = None
) -> Outcome:
    """With a `feeder`, the run is left going, and lasts only as long as that connection."""
    faculties = turn.faculties
    background = planned.tool == BACKGROUND or feeder is not None
    tool = "run" if planned.tool == BACKGROUND else planned.tool
    args = turn.extras.confined(tool, planned.args)
    call = Call(planned.id, tool, args, "model", turn.root.conversation.id)
    permission = Permission(turn, planned.device, call)
    await permission.before_sending()
    if not harmless:  # Even after a power cut, the log must know of all that may have run.
        await faculties.store.database.synced()
    await trio.lowlevel.checkpoint_if_cancelled()
    mesh = feeder or turn.mesh()
    turn.sent.add(planned.id)
    how = {"harmless": harmless, "background": background, "piped": feeder is not None}
    with ModelCall.submit(mesh, planned.device, call, limit, **how) as seen:
        seen.on_output = partial(turn.conversation.stream, planned.id, output=True)
        if await _follow(turn, planned, seen, permission, background):
            hint = f'check_run(id="{planned.id}") shows how it stands.'
            return Outcome("running", f"It goes on in the background. {hint}")
        outcome = seen.outcome()
    if outcome.new_settings:
        new = one_line(", ".join(outcome.new_settings))
        text = f"{planned.device} has new settings that git or an editor would run: {new:.2000}"
        turn.root.conversation.append(events.Noted(text=f"{text}. Look before you use them."))
    if permission.refused_by and outcome.state == "cancelled":
        denial = Problem(Code.DENIED, f"Denied by {permission.refused_by}. Nothing ran.")
        return Outcome("rejected", error=denial)
    return outcome


async def _follow(
    turn: "Turn", planned: Planned, seen: ModelCall, permission: Permission, background: bool
) -> bool:
    """Record each state, and get the Hand's asks answered. True if it is left running."""
    waits = False

    def record(progress: Progress) -> bool:
        """True when there is something else to do than follow."""
        nonlocal waits
        facts = {"state": progress.state, "reason": progress.reason, "stale": progress.stale}
        where = {"message": planned.id, "tool": planned.tool, "device": planned.device}
        turn.conversation.append(events.Progress(**where, **facts))  # type: ignore[arg-type]
        states.append(progress.state)
        was_waiting, waits = waits, progress.state == "waiting"
        return waits != was_waiting or is_left_running()

    def is_left_running() -> bool:
        return background and states[-1] == "running"

    states = [events.PLANNED]
    going = await seen.until(record)
    while going and not is_left_running():
        try:
            async with trio.open_nursery() as asking:
                if waits:
                    asking.start_soon(permission.when_asked)
                going = await seen.until(record)
                asking.cancel_scope.cancel()
        except* MeshError as group:
            raise group.exceptions[0] from None
    return going
