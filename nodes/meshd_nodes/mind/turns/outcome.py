"""Ending a turn, however it came to that. After a crash the same is done from the log alone.

Each call gets its true outcome as its result, so the next request to the model is valid.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import trio
from attrs import evolve, frozen

from meshd_nodes.client.model_calls import NEVER_SENT
from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.models import Message
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import PLANNED, UNFINISHED
from meshd_protocol.conversation.requests import NO_TOKENS, Tokens, TurnState
from meshd_protocol.conversation.state import OpenCall
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem

if TYPE_CHECKING:
    from meshd_nodes.mind.faculties import Faculties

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
    state: TurnState
    text: str = ""
    error: Problem | None = None
    spent: Tokens = NO_TOKENS
    sent: Collection[str] | None = None  # The calls that a Hand may have. None after a crash.
    children: Sequence[Conversation] = ()


async def end_turn(faculties: "Faculties", conversation: Conversation, ending: TurnOutcome) -> None:
    # Or a power cut could undo its start, and a turn that a Face saw end would run again.
    with suppress(MeshError):
        await faculties.store.database.synced()
    while conversation.head.in_turn:
        try:
            await _end(faculties, conversation, ending)
        except* MeshError:  # The disk is full. The turn is not over until that is recorded.
            await trio.sleep(1)
    faculties.store.database.sync_soon(faculties.nursery)
    faculties.runs.watch(conversation)


async def _end(faculties: "Faculties", conversation: Conversation, ending: TurnOutcome) -> None:
    if ending.state is TurnState.STOPPED and conversation.head.state is TurnState.RUNNING:
        conversation.halt()
    text = _keep_draft(faculties, conversation, crashed=ending.sent is None) or ending.text
    for question in conversation.head.questions:
        conversation.append(events.Decided(message=question.id))
    for child in ending.children:
        await child.changes.until(lambda: not child.head.in_turn)  # noqa: B023
    if unanswered := [call for call in conversation.head.calls if not call.answered]:
        async with trio.open_nursery() as looking:
            for call in unanswered:
                looking.start_soon(_answer, faculties, conversation, call, ending)
    state, error = ending.state, ending.error
    if conversation.head.state is TurnState.STOPPING:
        interrupted = conversation.head.interrupted
        state, error = (
            (TurnState.INTERRUPTED, _INTERRUPTED) if interrupted else (TurnState.STOPPED, None)
        )
    if state is not TurnState.DONE and state is not TurnState.FAILED:
        brief = faculties.store.brief(conversation.id)
        if brief and brief.kind == "candidates":
            from meshd_nodes.mind.workflows.candidates.apply import after_a_cut

            after_a_cut(faculties.store, conversation)
    conversation.append(events.Ended(state=state, text=text, error=error, spent=ending.spent))


def _keep_draft(faculties: "Faculties", conversation: Conversation, *, crashed: bool) -> str:
    """What a person has seen of a reply stays in the conversation."""
    drafts = [[id, draft.text] for id, draft in conversation.drafts.items() if not draft.output]
    if not (
        draft := faculties.store.draft(conversation.id) if crashed else next(iter(drafts), None)
    ):
        return ""
    id, text = draft
    conversation.append(
        events.Reply(message=id, text=text, cut="stopped"), Message("assistant", text).stored()
    )
    return text


async def _answer(
    faculties: "Faculties", conversation: Conversation, call: OpenCall, ending: TurnOutcome
) -> None:
    if not call.device:
        outcome = _CUT_SHORT if call.state == PLANNED else _HALF_DONE
        subtask = faculties.head(faculties.id_for(call.id))  # Empty for any other tool.
        outcome = evolve(outcome, usage=subtask.spent)
    elif ending.sent is not None and call.id not in ending.sent:
        outcome = NEVER_SENT
    else:
        # A crash stops no run that has begun: its result may still be wanted.
        cancel = ending.sent is not None or not conversation.head.interrupted
        outcome = await _look_up(faculties, call, cancel=cancel)
    conversation.append(outcome.result(call), whole=outcome.whole)


async def _look_up(faculties: "Faculties", call: OpenCall, *, cancel: bool) -> Outcome:
    runs, patience = faculties.runs, faculties.time_to_stop
    known = "queued" if call.state == PLANNED else call.state
    outcome = Outcome("stopping" if cancel else known, stale=True)
    with trio.move_on_after(2 * patience):  # A link can be dead long before that is known.
        if not cancel:
            outcome = await runs.look(call.device, call.id, _OUTPUT)
        if cancel or outcome.state in ("waiting", "queued"):
            await runs.cancel(call.device, call.id)
            outcome = Outcome("stopping", stale=True)
            outcome = await runs.look(call.device, call.id, _OUTPUT, wait=patience)
    if outcome.state not in UNFINISHED:
        return outcome
    how = f'It had not ended when the turn did. check_run(id="{call.id}") shows how it stands.'
    return evolve(outcome, body=f"{how}\n{outcome.body}".strip(), error=None)
