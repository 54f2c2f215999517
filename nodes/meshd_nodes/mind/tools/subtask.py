"""A subtask: a conversation of its own, under its parent's budget, approvals and stop."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.models import ModelSettings
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.workflows.specs import SpecSet, WorkflowSpec

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn


async def run_subtask(
    parent: "Turn",
    id: str,
    task: str,
    limit: int,
    brief: WorkflowSpec | None = None,
    model: ModelSettings | None = None,
) -> Outcome:
    faculties, given = parent.faculties, parent.input
    root = parent.root.conversation
    child = faculties.create(id, events.Created(mode=given.mode, sender=given.sender, root=root.id))
    running = events.Progress(message=id, tool="subtask", state="running", subtask=child.id)
    parent.conversation.append(running)
    request = evolve(given, message=id, turn="", text=task, attached=0, interject=False)
    if brief:
        child.append(SpecSet(brief=brief))
    model = model or parent.model
    child.append(evolve(request, model=model.name), Accepted(model))
    parent.children.append(child)
    faculties.loops.wake(child, parent)
    try:
        ended = await _report(parent, id, child)
    finally:
        with suppress(MeshError):
            child.halt(interrupted=root.head.interrupted)
    facts: dict[str, Any] = {"usage": child.head.spent, "subtask": child.id}
    if ended and ended.state is TurnState.DONE:
        return Outcome.of_text(id, ended.text, limit, **facts)
    if ended and ended.error:
        return Outcome.of_text(id, ended.text, limit, "failed", error=ended.error, **facts)
    stopped = Problem(Code.CANCELLED, "The subtask was stopped.")
    return Outcome.of_text(
        id, ended.text if ended else "", limit, "cancelled", error=stopped, **facts
    )


async def _report(parent: "Turn", id: str, child: Conversation) -> events.Ended | None:
    """Show the child's calls as the output of the parent's, until it ends."""
    seq = child.head.seq
    while child.head.ready or child.head.in_turn or seq < child.head.seq:
        await child.changes.until(lambda: child.head.seq > seq)  # noqa: B023
        for event, _ in parent.faculties.store.events(child.id, seq):
            seq = event.seq
            if isinstance(event, events.Ended):
                return event
            if isinstance(event, events.Result):
                parent.conversation.stream(id, event.text.partition("\n")[0] + "\n", output=True)
    return None
