"""Ending a mission whose model keeps making new calls that change nothing."""

from collections import Counter
from contextlib import suppress
from typing import Any, Final

from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import plan
from meshd_nodes.mind.workflows.mission.ledger import Ledger
from meshd_protocol.errors import MeshError

_SAME_FAILURES: Final = 5
_ANY_FAILURES: Final = 15  # Whatever the output: it may differ only in a time that it tells.


class Rounds:
    """Counts failed rounds since the model last changed a file, or got a new requirement.

    The Hand's record is compared before and after the model's part, since checks write files too.
    Where it cannot be read, each round counts as a change.
    """

    def __init__(self, turn: Turn, ledger: Ledger) -> None:
        self._turn = turn
        self._ledger = ledger
        self._failures = Counter[tuple[str, ...]]()
        self._before: Any = None

    async def begin(self) -> None:
        """The model is about to be told of a failure."""
        self._before = await self._standing()

    async def note_changes(self) -> None:
        """The model has replied, and no check has run since."""
        if self._failures and (not self._before or await self._standing() != self._before):
            self._failures.clear()

    def count_failure(self) -> str:
        """The checks have failed. Returns why to give up, if it is time to."""
        failure = tuple(check.text.replace(check.run, "") for check in self._ledger.checks)
        self._failures[failure] += 1
        count = self._failures.total()
        if self._failures[failure] < _SAME_FAILURES and count < _ANY_FAILURES:
            return ""
        return f"its checks have failed {count} times with no change to a file in between"

    async def _standing(self) -> Any:
        """The requirements, and the diff so far. None if that is not to be had."""
        if self._turn.input.mode == "strict":  # It would ask a person, who sees each round.
            return None
        device, work = self._ledger.place.device, self._turn.conversation.id
        with suppress(MeshError):  # A deny rule of the Mind's.
            shown = await self._turn.calls.read(plan("show_changes", device, work=work, all=True))
            if shown.state == "succeeded":
                return [*self._ledger.requirements], (shown.value or {}).get("files", [])
        return None
