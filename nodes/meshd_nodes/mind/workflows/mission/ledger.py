"""A mission's ledger: its requirements, changes and checks, worked out from the logs."""

import hashlib
from functools import lru_cache
from typing import Final

from attrs import define, evolve

from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows.effects import NEVER_RAN, may_change, read_on
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import PLANNED, UNFINISHED, Event
from meshd_protocol.conversation.requests import TurnState
from meshd_protocol.conversation.state import Head
from meshd_protocol.crypto.digests import summary
from meshd_protocol.messages.runs import Call
from meshd_protocol.wire.codec import canonical
from meshd_protocol.workflows.missions import (
    Amended,
    Change,
    CheckOutcome,
    Mission,
    MissionState,
    RemovedCheck,
)

_CHANGES_SHOWN: Final = 500


@define
class _Check:
    began: int
    run: str
    result: events.Result | None = None


class Ledger:
    """Reads the logs of a mission and its subtasks, and says which checks stand.

    A check counts only if it began after the last change or requirement. Events are ordered by
    their place in the database, so no clock is trusted.
    """

    def __init__(self, store: Store, conversation: str) -> None:
        spec = store.spec(conversation)
        assert spec and spec.place
        self.place = spec.place
        self.requirements: dict[str, str] = {}
        self.amendments: dict[str, Amended] = {}
        self.last_change = 0  # The last change or requirement.
        self.last_progress = 0  # The same, without calls that only repeat an earlier one.
        self.taken: set[str] = set()  # The input that a turn has given to the model.
        self._last_new_check = 0  # The last run of a check that did not repeat a pass.
        self._store = store
        self._id = conversation
        self._logs = {conversation: 0}  # How far each has been read.
        self._changes: dict[str, Change] = {}
        self._checks: dict[str, _Check | None] = dict.fromkeys(spec.checks)
        self._first_calls: dict[bytes, str] = {}  # By a hash of what they ask for.
        self._repeats: set[str] = set()
        self._claim = ""
        self._ended: events.Ended | None = None

    def catch_up(self) -> None:
        for number, event, by_model in read_on(self._store, self._logs):
            self._add(number, event, by_model)
            if self.last_change == number and event.message not in self._repeats:
                self.last_progress = number

    @property
    def unfinished(self) -> list[Change]:
        return [change for change in self._changes.values() if change.state in UNFINISHED]

    @property
    def checks(self) -> list[CheckOutcome]:
        """How each check stands. Once all have succeeded, a later one may have undone another."""
        since = (
            self._last_new_check
            if all(map(self._succeeded, self._checks.values()))
            else self.last_change
        )
        return [self._outcome(command, check, since) for command, check in self._checks.items()]

    def has_check(self, command: str) -> bool:
        return command in self._checks

    @property
    def proven(self) -> bool:
        return all(check.standing == "passed" for check in self.checks)

    def report(self, head: Head, *, short: bool = False) -> Mission:
        """The mission for a Face. A `short` one, for lists, leaves out the long texts."""
        changes = [] if short else list(self._changes.values())[-_CHANGES_SHOWN:]
        return Mission(
            id=head.id,
            title=head.title,
            state=self.state(head),
            place=self.place,
            updated=head.updated,
            spent=head.spent,
            requirements=[] if short else list(self.requirements.values()),
            changes=changes,
            checks=[evolve(check, text="") if short else check for check in self.checks],
            questions=len(head.questions),
            earlier_changes=len(self._changes) - len(changes),
            claim="" if short else self._claim,
            error=self._ended.error if self._ended and not head.in_turn else None,
            removed=[
                RemovedCheck(each.removed, each.who, each.at)
                for each in self.amendments.values()
                if each.removed and not short
            ],
        )

    def state(self, head: Head) -> MissionState:
        if head.ready or head.state is TurnState.RUNNING:
            return "running"
        if head.state is TurnState.STOPPING:
            return "pausing"
        if self.proven:
            return "complete"
        if head.state is TurnState.INTERRUPTED:
            return "interrupted"
        return "paused" if head.held or head.state is TurnState.STOPPED else "unfinished"

    def _succeeded(self, check: _Check | None) -> bool:
        result = check.result if check and check.began > self.last_change else None
        return result is not None and result.state == "succeeded"

    def _outcome(self, command: str, check: _Check | None, since: int) -> CheckOutcome:
        if not (check and check.result):
            return CheckOutcome(command, run=check.run if check else "")
        outcome = CheckOutcome(command, "failed", check.run, _printed(check.result))
        if check.began < since or self.unfinished:
            return evolve(outcome, standing="outdated")
        if check.result.state == "succeeded":
            return evolve(outcome, standing="passed")
        ran = check.result.state in ("failed", "timed_out")
        return outcome if ran else evolve(outcome, standing="unchecked")

    def _add(self, number: int, event: Event, by_model: bool) -> None:
        id, is_own = event.message, event.conversation == self._id
        match event:
            case Amended():
                self.amendments[id] = event
                self._checks = dict.fromkeys([*self._checks, *event.checks]) | self._checks
                self._checks.pop(event.removed, None)
                self._require(number, id, event.text)
            case events.Input(compact=False, retry=False) if is_own and id not in self.amendments:
                self._require(number, id, event.text)
            case events.Taken() if id in self.requirements:  # Only now does the model know of it.
                self.taken.add(id)
                self.last_change = number
            case events.Dropped() if id not in self.amendments:
                self.requirements.pop(id, None)
            case events.Reply() if by_model:
                self._claim = event.text if is_own and event.text else self._claim
                for call in event.calls:
                    self._plan(call)
            case events.Reply():
                for call in event.calls:
                    if (line := call.args.get("command")) in self._checks:
                        repeats = self._succeeded(self._checks[line])
                        self._checks[line] = _Check(number, call.id)
                        self._last_new_check = self._last_new_check if repeats else number
                    else:
                        self._plan(call)
            case events.Progress() if change := self._changes.pop(id, None):
                if event.state not in NEVER_RAN:
                    self._changes[id] = evolve(change, state=event.state, exit_code=event.exit_code)
                    self.last_change = self.last_change if event.state == "waiting" else number
            case events.Result():
                for check in filter(None, self._checks.values()):
                    check.result = event if check.run == id else check.result
            case events.Ended() if is_own:
                self._ended = event

    def _require(self, number: int, id: str, text: str) -> None:
        if text:
            self.requirements[id], self.last_change = text, number

    def _plan(self, call: events.Planned) -> None:
        if may_change(call):
            args = {"path": call.args.get("text"), **call.args}  # An agent's step has only text.
            what = summary(Call("-", "", args))
            self._changes[call.id] = Change(call.id, call.device, call.tool, what, PLANNED)
            asked = hashlib.sha256(canonical([call.device, call.tool, call.args])).digest()
            if self._first_calls.setdefault(asked, call.id) != call.id:
                self._repeats.add(call.id)


def _printed(result: events.Result) -> str:
    """The text of a result, but with a command's two streams in the order in which they came."""
    heading, newline, rest = result.text.partition("\n")
    return heading + newline + (result.interleaved or rest.removeprefix("[stderr]\n"))


_remembered: Final = lru_cache(maxsize=64)(Ledger)


def ledger_of(store: Store, conversation: str) -> Ledger:
    """The mission's ledger, up to date. It is cached, so only new events are read."""
    ledger = _remembered(store, conversation)
    ledger.catch_up()
    return ledger
