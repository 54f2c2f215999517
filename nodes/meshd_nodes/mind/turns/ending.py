"""Ending a turn, however it came to that. After a crash the same is done from the log alone.

Each call gets its true outcome as its result, so the next request to the model is valid.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.client.model_calls import NEVER_SENT
from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.registry import ConversationRegistry, conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import Message
from meshd_nodes.mind.turns.workflow import Workflows
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import PLANNED, UNFINISHED
from meshd_protocol.conversation.requests import NO_TOKENS, Tokens, TurnState
from meshd_protocol.conversation.state import OpenCall
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem

_OUTPUT: Final = 8 * 1024
_CUT_SHORT: Final = Outcome(
    "cancelled", error=Problem(Code.CANCELLED, "The turn ended before this had a result.")
)
_HALF_DONE: Final = evolve(
    _CUT_SHORT, body="It had begun, and may have done part of its work. Check before you repeat it."
)
_INTERRUPTED: Final = Problem(
    Code.INTERRUPTED, "The Mind went down during the turn. Nothing was run twice. Ask it to go on."
)


@frozen
class TurnOutcome:
    """How a turn's work ended, and what it may have left open."""

    state: TurnState
    text: str = ""
    error: Problem | None = None
    spent: Tokens = NO_TOKENS
    sent: Collection[str] | None = None  # The calls that a Hand may have. None after a crash.
    subtasks: Sequence[Conversation] = ()


class TurnEnder:
    """Closes a turn in the log: its draft, its questions, each open call, and then `ended`."""

    def __init__(
        self,
        store: Store,
        conversations: ConversationRegistry,
        runs: Runs,
        workflows: Workflows,
        nursery: trio.Nursery,
    ) -> None:
        self.on_end: list[Callable[[Conversation], None]] = []
        self._store = store
        self._conversations = conversations
        self._runs = runs
        self._workflows = workflows
        self._nursery = nursery

    async def end(self, conversation: Conversation, ending: TurnOutcome) -> None:
        """Returns once the end is logged. On a full disk, it tries until there is space."""
        # Or a power cut could undo its start, and a turn that a Face saw end would run again.
        with suppress(MeshError):
            await self._store.database.synced()
        while conversation.head.in_turn:
            try:
                await self._end(conversation, ending)
            except* MeshError:  # The disk is full. The turn is not over until that is recorded.
                await trio.sleep(1)
        self._store.database.sync_soon(self._nursery)
        self._runs.watch(conversation)
        for tell in self.on_end:
            with suppress(MeshError):  # The turn has ended all the same.
                tell(conversation)

    async def _end(self, conversation: Conversation, ending: TurnOutcome) -> None:
        if ending.state is TurnState.STOPPED and conversation.head.state is TurnState.RUNNING:
            conversation.halt()
        text = self._keep_draft(conversation, crashed=ending.sent is None) or ending.text
        for question in conversation.head.questions:
            conversation.append(events.Decided(message=question.id))
        for child in ending.subtasks:
            await child.changes.until(lambda: not child.head.in_turn)  # noqa: B023
        if unanswered := [call for call in conversation.head.calls if not call.answered]:
            async with trio.open_nursery() as looking:
                for call in unanswered:
                    looking.start_soon(self._answer, conversation, call, ending)
        state, error = ending.state, ending.error
        if conversation.head.state is TurnState.STOPPING:
            interrupted = conversation.head.interrupted
            state, error = (
                (TurnState.INTERRUPTED, _INTERRUPTED) if interrupted else (TurnState.STOPPED, None)
            )
        if state is not TurnState.DONE and state is not TurnState.FAILED:
            spec = self._store.spec(conversation.id)
            workflow = self._workflows.get(spec.kind) if spec else None
            if workflow and workflow.after_stop:
                workflow.after_stop(conversation)
        conversation.append(events.Ended(state=state, text=text, error=error, spent=ending.spent))

    def _keep_draft(self, conversation: Conversation, *, crashed: bool) -> str:
        """Log the part of a reply that a person has already seen, and return it."""
        drafts = [[id, draft.text] for id, draft in conversation.drafts.items() if not draft.output]
        draft = self._store.draft(conversation.id) if crashed else next(iter(drafts), None)
        if not draft:
            return ""
        id, text = draft
        conversation.append(
            events.Reply(message=id, text=text, cut="stopped"), Message("assistant", text).stored()
        )
        return text

    async def _answer(
        self, conversation: Conversation, call: OpenCall, ending: TurnOutcome
    ) -> None:
        if not call.device:
            outcome = _CUT_SHORT if call.state == PLANNED else _HALF_DONE
            # For any tool but a subtask, this head is empty.
            subtask = self._conversations.head(conversation_id(call.id))
            outcome = evolve(outcome, usage=subtask.spent)
        elif ending.sent is not None and call.id not in ending.sent:
            outcome = NEVER_SENT
        else:
            # A crash stops no run that has begun: its result may still be wanted.
            cancel = ending.sent is not None or not conversation.head.interrupted
            outcome = await self._look_up(call, cancel=cancel)
        conversation.append(outcome.result(call), whole=outcome.whole)

    async def _look_up(self, call: OpenCall, *, cancel: bool) -> Outcome:
        runs, time_to_stop = self._runs, self._runs.time_to_stop
        known = "queued" if call.state == PLANNED else call.state
        outcome = Outcome("stopping" if cancel else known, stale=True)
        with trio.move_on_after(2 * time_to_stop):  # A link can be dead long before that is known.
            if not cancel:
                outcome = await runs.look(call.device, call.id, _OUTPUT)
            if cancel or outcome.state in ("waiting", "queued"):
                await runs.cancel(call.device, call.id)
                outcome = Outcome("stopping", stale=True)
                outcome = await runs.look(call.device, call.id, _OUTPUT, wait=time_to_stop)
        if outcome.state not in UNFINISHED:
            return outcome
        how = f'It had not ended when the turn did. check_run(id="{call.id}") shows how it stands.'
        return evolve(outcome, body=f"{how}\n{outcome.body}".strip(), error=None)
