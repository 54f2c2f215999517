"""A subtask: a conversation of its own, under its parent's budget, approvals and stop."""

from contextlib import suppress
from typing import Any, Final

from attrs import evolve, frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.registry import ConversationRegistry, conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import ModelSettings
from meshd_nodes.mind.tools.calls import Offers, OwnCall, OwnTool
from meshd_nodes.mind.turns.loops import Loops
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require, structure
from meshd_protocol.workflows.specs import SpecSet, WorkflowSpec

_DEEPEST: Final = 2  # A subtask of a subtask has none of its own.


@frozen
class Subtask:
    """Hand a job to a helper with the same tools and an empty history, and get its report."""

    task: str = argument("All that the helper needs to know, and what to report.")

    def __attrs_post_init__(self) -> None:
        require(self.task.strip(), "task", "is empty")


class Subtasks:
    """Runs subtasks, for the `subtask` tool and for workflows."""

    def __init__(self, store: Store, conversations: ConversationRegistry, loops: Loops) -> None:
        self.tool = OwnTool("subtask", Subtask, self._perform, _offer)
        self._store = store
        self._conversations = conversations
        self._loops = loops

    async def _perform(self, arguments: Subtask, use: OwnCall) -> Outcome:
        return await self.run(use, well_formed(arguments.task))

    async def run(
        self,
        use: OwnCall,
        task: str,
        spec: WorkflowSpec | None = None,
        model: ModelSettings | None = None,
    ) -> Outcome:
        """Run `task` in a new conversation, and give its last reply. Cancelling stops it."""
        parent, given, id, limit = use.turn, use.turn.input, use.id, use.limit
        root = parent.root.conversation
        child = self._conversations.create(
            id, events.Created(mode=given.mode, sender=given.sender, root=root.id)
        )
        running = events.Progress(message=id, tool="subtask", state="running", subtask=child.id)
        parent.conversation.append(running)
        request = evolve(
            given, message=id, turn="", text=task, attached=0, images=[], interject=False
        )
        if not self._store.input(id):  # After a restart, it has been given its task.
            if spec:
                child.append(SpecSet(brief=spec))
            model = model or parent.model
            child.append(evolve(request, model=model.label, chosen=False), Accepted(model))
        use.calls.add_subtask(child)
        self._loops.wake(child, use.calls)
        try:
            ended = await self._report(parent, id, child)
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

    def interject(self, use: OwnCall, text: str) -> None:
        """Give more input to a subtask that `run` has not returned from. Its report comes after."""
        child, first = self._conversations.open(conversation_id(use.id)), self._store.input(use.id)
        assert first
        more = evolve(first[0], message=new_id(), turn="", text=text, interject=True)
        child.append(more, structure(first[1], Accepted))
        self._loops.wake(child, use.calls)

    async def _report(
        self, parent: TurnContext, id: str, child: Conversation
    ) -> events.Ended | None:
        """Show the child's calls as the output of the parent's, until it has no more to do."""
        seq, ended = 0, None
        while child.head.ready or child.head.in_turn or seq < child.head.seq:
            await child.changes.until(lambda: child.head.seq > seq)  # noqa: B023
            for event, _ in self._store.events(child.id, seq):
                seq = event.seq
                if isinstance(event, events.Ended):
                    ended = event
                    if event.state is not TurnState.DONE:
                        return event
                if isinstance(event, events.Result):
                    outcome = Outcome(event.state, exit_code=event.exit_code, stale=event.stale)
                    line = outcome.heading(event.tool, event.device)
                    parent.conversation.stream(id, f"{line}\n", output=True)
        return ended


def _offer(turn: TurnContext, offers: Offers) -> str | None:
    return "" if turn.depth < _DEEPEST else None
