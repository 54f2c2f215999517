"""Running one turn: its start, its time limit and its stop, and who does its work."""

from collections.abc import Callable, Collection
from typing import Final
from weakref import WeakKeyDictionary

import structlog
import trio

from meshd_nodes.mind.context.projection import Context
from meshd_nodes.mind.context.turn import TurnContext, budget_spent
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import Models
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.tools.calls import TurnCalls
from meshd_nodes.mind.tools.toolset import Toolsets
from meshd_nodes.mind.turns.ending import TurnEnder, TurnOutcome
from meshd_nodes.mind.turns.turn import Admit, Turn, model_of
from meshd_nodes.mind.turns.workflow import Workflows
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.errors import Code, MeshError, first_error, unexpected
from meshd_protocol.handover import HandedTurn
from meshd_protocol.messages.links import Problem

log = structlog.get_logger()

_REPEATABLE: Final = ("subtask", "check_run")  # The Mind's own tools that can take long.


class TurnRunner:
    """Builds the parts of each turn, and sees it from `started` to `ended` in the log."""

    def __init__(
        self,
        store: Store,
        settings: Callable[[], MindSettings],
        models: Models,
        toolsets: Toolsets,
        new_calls: Callable[[TurnContext, TurnCalls | None], TurnCalls],
        workflows: Workflows,
        ender: TurnEnder,
    ) -> None:
        self._store = store
        self._settings = settings
        self._models = models
        self._toolsets = toolsets
        self._new_calls = new_calls
        self._workflows = workflows
        self._ender = ender
        # Kept while the conversation is in memory, so that a turn reads only the new events.
        self._projections = WeakKeyDictionary[Conversation, Context]()
        self._working: dict[Conversation, tuple[Turn, trio.CancelScope]] = {}  # With its budget.

    async def run(
        self,
        conversation: Conversation,
        input: events.Input,
        parent: TurnCalls | None,
        admit: Admit,
    ) -> None:
        """Run a turn for `input`. It raises only if the turn's start cannot be logged.

        Once that is logged, the turn gets exactly one `ended`, whatever becomes of its work.
        """
        conversation.append(events.Started(message=input.message, turn=input.message))
        await self._run(conversation, input, parent, admit, None)

    def can_resume(self, conversation: Conversation) -> bool:
        """Whether its turn could go on from its log and what `hand_over` gives."""
        head = conversation.head
        if conversation not in self._working or head.state is not TurnState.RUNNING:
            return False
        spec = self._store.spec(conversation.id)
        own = (call.tool for call in head.calls if not (call.answered or call.device))
        workflow = self._workflows.get(spec.kind) if spec else None
        return all(tool in _REPEATABLE for tool in own) and (not workflow or workflow.resumable)

    def hand_over(self, conversation: Conversation, senders: Collection[str]) -> HandedTurn:
        turn, budget = self._working[conversation]
        return HandedTurn(
            conversation.id,
            budget.deadline - trio.current_time(),
            turn.context.spent,
            [*turn.calls.sent],
            [id for id, draft in conversation.drafts.items() if not draft.output],
            turn.context.pinned,
            [*senders],
        )

    async def resume(
        self, conversation: Conversation, handed: HandedTurn, parent: TurnCalls | None, admit: Admit
    ) -> None:
        """`run`, for the rest of a turn that the last daemon began."""
        stored = self._store.input(conversation.head.turn)
        assert stored
        await self._run(conversation, stored[0], parent, admit, handed)

    async def _run(
        self,
        conversation: Conversation,
        input: events.Input,
        parent: TurnCalls | None,
        admit: Admit,
        handed: HandedTurn | None,
    ) -> None:
        state, error, turn = TurnState.DONE, None, None
        seconds = max(0, handed.seconds) if handed else input.seconds
        with trio.move_on_after(seconds) as budget, trio.CancelScope() as stoppable:
            conversation.on_halt = stoppable.cancel
            try:
                turn = self._new_turn(conversation, input, parent, admit)
                if handed:
                    turn.adopt(handed)
                self._working[conversation] = turn, budget
                await self._work(turn)
            except* Exception as failure:  # Beside a stop, a failure comes in a group.
                error = _explain(failure)
                state = TurnState.EXHAUSTED if error.code == Code.BUDGET else TurnState.FAILED
        self._working.pop(conversation, None)
        conversation.on_halt = lambda: None
        if stoppable.cancel_called:
            state, error = TurnState.STOPPED, None
        elif budget.cancelled_caught:
            state = TurnState.EXHAUSTED
            error = Problem.of(budget_spent(f"{input.seconds:g} s", "seconds", "--time"))
        if turn is None:  # The settings could not be read.
            sent = handed.sent if handed else ()
            await self._ender.end(conversation, TurnOutcome(state, error=error, sent=sent))
            return
        calls = turn.calls
        outcome = TurnOutcome(state, turn.text, error, calls.turn.spent, calls.sent, calls.subtasks)
        try:
            if not stoppable.cancel_called:  # A stop ends its runs too.
                await calls.end_recordings()
            await self._ender.end(conversation, outcome)
        finally:
            calls.close()

    async def end_interrupted(self, conversation: Conversation) -> None:
        """End the turn that a crash has left open, from the log alone."""
        await self._ender.end(conversation, TurnOutcome(TurnState.STOPPED))

    def _new_turn(
        self,
        conversation: Conversation,
        input: events.Input,
        parent: TurnCalls | None,
        admit: Admit,
    ) -> Turn:
        if conversation not in self._projections:
            self._projections[conversation] = Context(self._store, conversation.id)
        context = TurnContext(
            conversation,
            self._projections[conversation],
            input,
            self._settings(),
            self._models,
            model_of(self._store, input),
            parent.turn if parent else None,
        )
        return Turn(self._store, self._toolsets, admit, self._new_calls(context, parent))

    async def _work(self, turn: Turn) -> None:
        if turn.input.compact:
            await turn.equip()
            await turn.compact()
        elif spec := self._store.spec(turn.conversation.id):
            if spec.kind not in self._workflows:
                raise MeshError(
                    Code.VERSION, f"This meshd has no workflow '{spec.kind:.70}'. Upgrade it."
                )
            if self._workflows[spec.kind].converses:
                turn.context.projection.catch_up()  # A review reads the user's words from it.
            await self._workflows[spec.kind].run(turn, spec)
        else:
            await turn.equip()
            await turn.converse()


def _explain(error: BaseException) -> Problem:
    error = first_error(error)
    if isinstance(error, MeshError):
        return Problem.of(error)
    log.error("turn failed", exc_info=error)
    return Problem.of(unexpected("The Mind", error))
