"""A schedule's question: input like any other, followed until its turn has ended."""

from collections.abc import Callable

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.loops import Loops
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import Inquiry, Subscribe, TurnState
from meshd_protocol.conversation.state import Head, Snapshot
from meshd_protocol.workflows.schedules import Firing


class Questions:
    """The questions that firings have sent, by the firing's id."""

    def __init__(self, store: Store, conversations: ConversationRegistry, loops: Loops) -> None:
        self._store = store
        self._conversations = conversations
        self._loops = loops

    def unanswered_in(self, id: str) -> Conversation | None:
        """The conversation in which it is queued or has its turn."""
        if (known := self._store.input(id)) and known[0].scheduled:
            conversation = self._conversations.open(known[0].conversation)
            head = conversation.head
            if (head.in_turn and head.turn == id) or any(it.message == id for it in head.queue):
                return conversation
        return None

    async def cancel(self, id: str, who: str) -> None:
        """Stop its turn, or take it from the queue. All other input goes on as it would have."""
        if conversation := self.unanswered_in(id):
            if conversation.head.turn == id:
                await self._loops.stop(conversation, who, only_turn=True)
            else:
                conversation.append(events.Dropped(message=id, reason=f"{who} cancelled it."))
            await self._store.database.synced()


async def follow_turn(
    mesh: AsyncMesh, firing: Firing, waits: Callable[[str], None]
) -> tuple[str, str]:
    """Wait for the firing's turn to end. Returns the firing's state, and why if it failed."""
    id, started, questions = firing.id, False, set[str]()
    with AsyncEvents(mesh, Subscribe(firing.conversation, after=firing.seq, last=0)) as heard:
        async for event in heard:
            match event:
                case events.Dropped() if event.message == id:
                    return "cancelled", event.reason
                case events.Ended(state=TurnState.DONE) if event.turn == id:
                    return "succeeded", ""
                case events.Ended() if event.turn == id:
                    cause = event.error.message if event.error else "Someone stopped its turn."
                    return event.state.value, cause
                case events.Started() if event.message == id:
                    started = True
                    waits("")
                case events.Halted(only_turn=False) if not started:
                    waits(f"A stop holds its input: meshd queue {firing.conversation} --resume")
                case Snapshot(head=Head(inquiry=Inquiry())) | events.Inquired() if not started:
                    waits(f"The model has a question first: meshd history {firing.conversation}")
                case events.Resumed() if not started:
                    waits("")
                case events.Asked() | events.Decided():
                    is_new = isinstance(event, events.Asked)
                    (questions.add if is_new else questions.discard)(event.message)
                    waits("A call wants approval: meshd approvals" if questions else "")
    raise AssertionError("A subscription that follows never ends without an error.")
