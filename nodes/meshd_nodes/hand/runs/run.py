"""One call on this Hand, from its arrival to its outcome."""

import hashlib
from collections.abc import Callable
from typing import Any, Final, Literal

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.output.output import RunOutput
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.paths import resolve
from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_nodes.hand.runs.parts import (
    ApprovalState,
    JournalEntry,
    PolicyDecision,
    RunInput,
    RunOutcome,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedCommand, Keep
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Signal, Status
from meshd_protocol.states import NEXT, TERMINAL, State

AtRestart = Literal["wait", "hand_over", "interrupt"]


def run_name(caller: str, id: str) -> str:
    """One word for a run, which is safe in a file's name."""
    return hashlib.sha256(f"{caller} {id}".encode()).hexdigest()[:32]


class Run:
    """A call, its state, and the parts in which others keep what they know of it.

    The call never changes. The state changes only by `move` and `stop`. `changes` announces
    every change: of state, output, input and what readers have used.
    """

    def __init__(
        self,
        caller: str,
        call: Call,
        digest: bytes | None,
        store: OutputStore,
        *,
        held: bool,
        piped: bool = False,
    ) -> None:
        """With `held`, no output is dropped before a first reader has come for it."""
        self.caller: Final = caller
        self.call: Final = call
        self.digest: Final = digest  # None when it was cancelled before the call arrived.
        self.name: Final = run_name(caller, call.id)
        self.changes: Final = Changes()

        self.decision: PolicyDecision | None = None  # None until the policy has been asked.
        self.approval: Final = ApprovalState(vouched=call.origin == "direct")
        self.entry: Final = JournalEntry()
        self.input: Final = RunInput(self.changes, piped=piped)
        self.output: Final = RunOutput(
            store, self.name, self.changes, held=held, terminal=self.on_terminal
        )
        self.outcome: Final = RunOutcome()
        if self.output.screen:
            self.input.on_resize = self.output.screen.note_resize

        self.state = State.QUEUED
        self.reason = ""  # Why it is in that state, if that needs saying.
        self.stop_signal: Signal = "TERM"
        self.scope: Final = trio.CancelScope()  # Around the work of its task.
        self._step = trio.CancelScope()

        self.timeout: float | None = None
        self.deadline: float | None = None  # When that is over, on trio's clock.
        self.at_restart: AtRestart = "wait"  # Its tool's, once it runs.
        self.hand_over_command: Callable[[Keep], HandedCommand] | None = None  # While one runs.

    @property
    def decided(self) -> PolicyDecision:
        """`decision`, for code that runs only after the policy was asked, as a tool's does."""
        assert self.decision
        return self.decision

    @property
    def arguments(self) -> Any:
        return self.decided.arguments

    @property
    def evaluator(self) -> Evaluator:
        return self.decided.evaluator

    @property
    def verdict(self) -> Verdict:
        return self.decided.verdict

    @property
    def on_terminal(self) -> bool:
        return self.call.args.get("stdin") == "terminal"

    @property
    def ended(self) -> bool:
        return self.state in TERMINAL

    def status(self) -> Status:
        if not self.ended:
            blocked = [*self.outcome.blocked]
            return Status(
                self.state, reason=self.reason, terminal=self.on_terminal, blocked=blocked
            )
        return self.final_status(self.state, self.outcome.result)

    def final_status(self, state: State, result: Any = None) -> Status:
        """The status that it has if it ends now, in `state`."""
        sizes, outcome = self.output.sizes if any(self.output.sizes) else [], self.outcome
        return Status(
            state, outcome.exit_code, result, outcome.error, sizes, blocked=outcome.blocked
        )

    def move(self, state: State, reason: str = "") -> None:
        """Enter a state that the table allows next, or give the present one a new reason."""
        assert state is self.state or state in NEXT[self.state], (self.state, state)
        self.state, self.reason = state, reason
        self.changes.announce()

    def stop(self, why: MeshError, signal: Signal = "TERM") -> None:
        """Cancel its task, which then ends it. Only the first stop counts, and none at the end."""
        if not (self.ended or self.scope.cancel_called):
            self.outcome.error, self.stop_signal = Problem.of(why), signal
            self.scope.cancel()
            self._step.cancel()
            if self.state is State.RUNNING:
                self.move(State.STOPPING)

    def stoppable(self) -> trio.CancelScope:
        """A scope that `stop` cancels, for one step at a time outside the run's own task."""
        self._step = trio.CancelScope()
        if self.scope.cancel_called:
            self._step.cancel()
        return self._step

    def permits(self, path: str, *, write: bool) -> bool:
        """Whether what allowed the run also covers this real path, for a tool that walks a tree."""
        return self._refusal(path, write=write) is None

    def shown_from(self) -> str:
        """The real folder that the paths in its result are relative to. For a thread."""
        return resolve(self.call.shown_from, self.evaluator.base)

    def guard(self, path: str, *, write: bool = False) -> None:
        """Raise `denied` unless it `permits` this real path."""
        if refusal := self._refusal(path, write=write):
            raise refusal

    def _refusal(self, path: str, *, write: bool) -> MeshError | None:
        inner = self.evaluator.path(self.call.tool, path, write=write)
        if inner.effect == "allow":
            return None
        asked = self.verdict.effect == "ask" and (
            inner.reason == self.verdict.reason or not inner.by_rule
        )
        if inner.effect == "ask" and asked:
            return None
        return MeshError(Code.DENIED, f"{path}: {inner.reason}.")
