"""One call on this Hand, from its arrival to its outcome."""

import hashlib
from collections.abc import Callable
from typing import Any

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.output.output import RunOutput
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Nudge, Signal, Status, Window
from meshd_protocol.states import NEXT, TERMINAL, State
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Receiver


class Run:
    """`changes` announces every change: of state, output, input and what readers have used."""

    # Set when the policy is asked, so a tool can count on them.
    arguments: Any
    evaluator: Evaluator
    verdict: Verdict
    window = Window()

    def __init__(
        self, caller: str, call: Call, digest: bytes | None, store: OutputStore, *, held: bool
    ) -> None:
        self.caller = caller
        self.call = call
        self.digest = digest  # None when it was cancelled before the call arrived.
        self.changes = Changes()
        self.name = name = hashlib.sha256(f"{caller} {call.id}".encode()).hexdigest()[:32]
        self.output = RunOutput(store, name, self.changes, held=held)
        self.input = Receiver()
        self.writers: list[str] = []  # The last one has the input.
        self.piped = False
        self.row: int | None = None  # In the journal.
        self.program = ""  # What a command's first word was found to be.
        self.mark: int | None = None  # Of its processes.
        self.state = State.QUEUED
        self.reason = ""
        self.exit_code: int | None = None
        self.result: Any = None
        self.error: Problem | None = None
        self.approval: Approval | None = None
        self.vouched = call.origin == "direct"  # Until it has to wait, or its terms change.
        self.approved_by: str | None = None
        self.approval_deadline = 0.0
        self.first_basis: str | None = None  # Of its card when it began to wait.
        self.approved_basis: str | None = None  # Of the card that `approval` answers.
        self.warned: dict[str, str] = {}  # Approvers who were told of a change, and to which basis.
        self.expected = ""  # The `Preview.file_state` that a person was shown, if any.
        self.turn: trio.Lock | None = None  # Of that file, from its last check to its change.
        self.scope = trio.CancelScope()
        self._step = trio.CancelScope()
        self.stop_signal: Signal = "TERM"
        self.on_nudge: Callable[[Nudge], None] = lambda nudge: None
        self.on_terminal = call.args.get("stdin") == "terminal"

    @property
    def ended(self) -> bool:
        return self.state in TERMINAL

    def status(self) -> Status:
        if not self.ended:
            return Status(self.state, reason=self.reason, terminal=self.on_terminal)
        return self.outcome(self.state, self.result)

    def outcome(self, state: State, result: Any = None) -> Status:
        sizes = self.output.sizes
        return Status(state, self.exit_code, result, self.error, sizes if any(sizes) else [])

    def move(self, state: State, reason: str = "") -> None:
        assert state is self.state or state in NEXT[self.state], (self.state, state)
        self.state, self.reason = state, reason
        self.changes.announce()

    def stop(self, why: MeshError, signal: Signal = "TERM") -> None:
        if not (self.ended or self.scope.cancel_called):
            self.error, self.stop_signal = Problem.of(why), signal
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

    def claim_input(self, reader: str) -> bool:
        """Piped input has one writer for good. A keyboard can be replaced by a new one."""
        if (
            reader not in self.writers
            and not (self.piped and self.writers)
            and not self.input.ended
        ):
            self.writers.append(reader)
            self.input = Receiver()
        return self.writers[-1:] == [reader]

    async def read(self) -> Bytes:
        """The next piece of stdin. Empty at its end."""
        await self.changes.until(lambda: self.input.unread or self.input.ended)
        self.changes.announce()  # So that the writer hears that there is room.
        return self.input.unread.pop() if self.input.unread else b""

    def permits(self, path: str, *, write: bool) -> bool:
        """For a tool that walks a tree: whether what allowed the run also covers this real path."""
        return self.refusal(path, write=write) is None

    def guard(self, path: str, *, write: bool = False) -> None:
        if refusal := self.refusal(path, write=write):
            raise refusal

    def refusal(self, path: str, *, write: bool) -> MeshError | None:
        inner = self.evaluator.path(self.call.tool, path, write=write)
        if inner.effect == "allow":
            return None
        asked = self.verdict.effect == "ask" and (
            inner.reason == self.verdict.reason or not inner.by_rule
        )
        if inner.effect == "ask" and asked:
            return None
        return MeshError(Code.DENIED, f"{path}: {inner.reason}.")
