"""The parts of a `Run`. Each says who writes it. Everyone else only reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_protocol.handover import HandedInput
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Nudge, Window
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import Receiver


class PolicyDecision(NamedTuple):
    """What `Admission` has found out about a call. It makes a new one whenever it asks again."""

    arguments: Any  # As the tool's `parse` gave them.
    evaluator: Evaluator  # The caller's policy, for paths that the tool meets on its way.
    verdict: Verdict
    program: str = ""  # The file that a command would start. Empty if there is none.


@define
class ApprovalState:
    """How far a run has come with its approval.

    `Admission` writes it. What an approver does arrives through `accept`, `warn` and `credit`.
    A basis names an approval card's content: see `cards`.
    """

    vouched: bool  # Its caller sent it in person, and it has neither waited nor changed its terms.
    answer: Approval | None = None
    answered_basis: str | None = None  # Of the card that `answer` is for.
    decided_by: str | None = None  # Who and how, in the words of the audit trail.
    deadline: float = 0.0  # When the wait for an answer expires, on trio's clock.
    first_basis: str | None = None  # Of its card when it began to wait.
    file_state: str = ""  # The `Preview.file_state` that a person was shown, if any.
    _warned: dict[str, str] = Factory(dict)

    @property
    def decider(self) -> str:
        """Who has decided, if anyone. How is only for the audit trail."""
        return (self.decided_by or "").partition(" ")[0]

    def accept(self, answer: Approval, basis: str | None) -> None:
        """Take an approver's yes or no, which has been verified."""
        self.answer, self.answered_basis = answer, basis

    def credit(self, who: str | None) -> None:
        """Name who has decided, for the audit trail."""
        self.decided_by = who

    def withdraw(self) -> None:
        """Forget any answer, so that someone must be asked again."""
        self.answer, self.decided_by, self.vouched, self.file_state = None, None, False, ""

    def warn(self, approver: str, basis: str) -> None:
        """Note that an approver was told that the card has changed, and to what."""
        self._warned[approver] = basis

    def basis_known_to(self, approver: str) -> str | None:
        """Of the card that an answer which names none may be for."""
        return self._warned.get(approver, self.first_basis)


class RunInput:
    """What a caller sends to a run: stdin, a terminal's size, and signals.

    Followers feed it, and the tool reads it. Only one follower at a time may write stdin.
    """

    def __init__(self, changes: Changes, *, piped: bool) -> None:
        self.piped = piped  # Another program writes stdin, and not a keyboard.
        self.window = Window()
        self.on_resize: Callable[[], None] | None = None
        self.stdin = Receiver()
        self._changes = changes
        self._writers: list[str] = []  # All that have had stdin. The last one has it now.
        self._on_nudge: Callable[[Nudge], None] | None = None

    def hand_over(self) -> HandedInput:
        unread = self.stdin.unread
        stdin = (unread.start, b"".join(unread.chunks), self.stdin.ended)
        return HandedInput(self.piped, self.window, self._writers, *stdin)

    def adopt(self, handed: HandedInput) -> None:
        self.piped, self.window, self._writers = handed.piped, handed.window, handed.writers
        self.stdin = Receiver(handed.start)
        self.stdin.unread.append(handed.unread)
        self.stdin.ended = handed.ended

    def claim(self, writer: str) -> bool:
        """Ask for stdin. A pipe's first writer keeps it, but a new keyboard replaces the last."""
        is_taken = self.piped and self._writers
        if writer not in self._writers and not is_taken and not self.stdin.ended:
            self._writers.append(writer)
            self.stdin = Receiver()
        return self.is_writer(writer)

    def is_writer(self, name: str) -> bool:
        return self._writers[-1:] == [name]

    async def read(self) -> Bytes:
        """Wait for the next piece of stdin. It is empty at the end."""
        await self._changes.until(lambda: self.stdin.unread or self.stdin.ended)
        self._changes.announce()  # So that the writer hears that there is room.
        return self.stdin.unread.pop() if self.stdin.unread else b""

    def nudge(self, nudge: Nudge) -> None:
        """Pass on a signal or a new size. The size is kept for a process that is yet to start."""
        if nudge.window and nudge.window != self.window:
            self.window = nudge.window
            if self.on_resize:
                self.on_resize()
        if self._on_nudge:
            self._on_nudge(nudge)

    def send_nudges_to(self, listener: Callable[[Nudge], None] | None) -> None:
        self._on_nudge = listener


@define
class JournalEntry:
    """Where a run is recorded. Only `Journal` writes it."""

    row: int | None = None  # None until its first record.
    mark: int | None = None  # What a command's processes carry, to be found even after a crash.


@define
class RunOutcome:
    """How a run has ended. It is final once the run's state is.

    The run's own task writes it: the `Runner`, and the tool that this calls. From outside that
    task, only `Run.stop` gives an error.
    """

    exit_code: int | None = None
    result: Any = None
    error: Problem | None = None
    blocked: list[str] = Factory(list)  # See `Status`. It grows while the run goes on.
