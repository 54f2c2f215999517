"""Applying a candidate: one call of the Hand's `apply_changes`, which writes all or nothing."""

from typing import Final

from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import failure, make_call, plan
from meshd_nodes.mind.workflows.candidates.attempts import Attempts
from meshd_nodes.mind.workflows.places import pinned
from meshd_protocol.conversation.events import UNFINISHED, Noted
from meshd_protocol.conversation.state import NOT_APPLIED
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.changes import ALL_ELSE
from meshd_protocol.messages.links import Problem
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.candidates import Applying, Candidate, Ordered
from meshd_protocol.workflows.specs import Place

_RUN_END_TIMEOUT: Final = 60.0
_BY_HAND: Final = "To merge it by hand, use `meshd candidates diff`."


class Applier:
    """Applies candidates within one turn, and learns what became of an earlier turn's attempt."""

    def __init__(self, peers: Peers, runs: Runs, turn: Turn, log: Attempts) -> None:
        self._peers = peers
        self._runs = runs
        self._turn = turn
        self._log = log

    async def apply(self, order: Ordered) -> None:
        """Write the diff into the candidate's folder, or the order's. Raises if that fails."""
        candidate = self._log.candidates[order.apply]
        try:
            place = pinned(self._peers, self._turn.context, order.place or candidate.place)
        except MeshError as error:
            raise self._refuse(candidate, error) from None
        await self._conclude(candidate, place, await self._send(candidate, place))

    async def settle(self, candidate: Candidate) -> bool:
        """Find out how an attempt that was cut short has ended. True if it is now applied."""
        left = candidate.applying
        assert left
        place = pinned(self._peers, self._turn.context, left.place)
        outcome = await self._runs.look(place.device, left.run, 1024, wait=_RUN_END_TIMEOUT)
        if outcome.state in UNFINISHED:
            raise MeshError(
                Code.UNREACHABLE,
                f"{place.device} has not said how applying it ended. When it is back: "
                f"meshd candidates collect {self._turn.conversation.id}",
            )
        if outcome.state not in ("succeeded", "lost"):
            self._refuse(candidate, _cause(outcome, place))
            return False
        await self._conclude(candidate, place, outcome)
        return True

    async def _send(self, candidate: Candidate, place: Place) -> Outcome:
        patch = self._log.saved(candidate.number).patch.decode(errors="surrogateescape")
        about = f"apply candidate {candidate.number}"
        planned = plan("apply_changes", place.device, about=about, path=place.folder, patch=patch)
        self._log.record(candidate, applying=Applying(place, planned.id), not_applied="")
        return await make_call(self._turn.calls, planned)

    async def _conclude(self, candidate: Candidate, place: Place, outcome: Outcome) -> None:
        if outcome.state == "lost":  # The Hand skips files that are as wanted already.
            outcome = await self._send(candidate, place)
        if outcome.state == "lost":
            raise failure(outcome, "learn whether it was applied")
        if outcome.state != "succeeded":
            raise self._refuse(candidate, _cause(outcome, place))
        self._log.record(candidate, applied=True, applying=None, problem="", not_applied="")
        name, id = f"candidate {candidate.number}", self._turn.conversation.id
        if outcome.value and not outcome.value.get("changed"):
            self._turn.say(f"Applied {name} to {place} before, so nothing was left to change.")
        else:
            undo = f"To take it back: `meshd undo {id}`"
            self._turn.say(f"Applied {name} to {place}. Nothing is committed. {undo}")

    def _refuse(self, candidate: Candidate, cause: MeshError) -> MeshError:
        """Record why the candidate was not applied, and return the error that says so."""
        how = "Not applied in full." if cause.message.startswith(ALL_ELSE) else NOT_APPLIED
        text = f"{how} {cause}"
        self._log.record(candidate, applying=None, not_applied=text[:2000])
        return MeshError(cause.code, text)


def after_stop(store: Store, conversation: Conversation) -> None:
    """Say what a stop or a crash left of an apply. If that is not known yet, queue a look."""
    log, turn = Attempts(store, conversation), conversation.head.turn
    order, stored = log.orders.get(turn), store.input(turn)
    candidate = log.candidates.get(order.apply) if order else None
    if not (stored and candidate and (left := candidate.applying)):
        return
    state, name = _state_of(store, conversation, left.run), f"Candidate {candidate.number}"
    if state == "succeeded":
        log.record(candidate, applied=True, applying=None)
        conversation.append(Noted(text=f"{name} was being written, so all of it is applied."))
    elif state not in ("lost", *UNFINISHED):
        text = f"{NOT_APPLIED} Its turn ended first."
        log.record(candidate, applying=None, not_applied=text)
        conversation.append(Noted(text=text))
    elif not store.input(id := f"{left.run}-rest"):
        conversation.append(Noted(text=f"{name} may have been applied. The next turn finds out."))
        conversation.append(Ordered(message=id))
        text = f"Finish applying candidate {candidate.number}."
        again = evolve(stored[0], message=id, turn="", text=text)
        conversation.append(again, structure(stored[1], Accepted))


def _state_of(store: Store, conversation: Conversation, run: str) -> str:
    """Empty if the call has no result, and so was never planned."""
    try:
        return str(getattr(store.pageable(conversation.id, run)[0], "state", ""))
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return ""


def _cause(outcome: Outcome, place: Place) -> MeshError:
    problem = outcome.error or Problem(Code.FAILED, f"It ended as {outcome.standing}.")
    error = MeshError(problem.code, problem.message)
    if error.code == Code.UNKNOWN_TOOL:
        text = f"The meshd on {place.device} is too old to apply a candidate. Upgrade it."
        return MeshError(Code.VERSION, f"{text} {_BY_HAND}")
    return MeshError(error.code, f"{error} {_BY_HAND}") if error.code == Code.CONFLICT else error
