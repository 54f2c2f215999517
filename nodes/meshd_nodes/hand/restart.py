"""The Hand's part in a restart: what is in the way, what it hands over, and the audit entry."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Final

from attrs import Factory, frozen

from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.runs import cards
from meshd_nodes.hand.runs.admission import Admission
from meshd_nodes.hand.runs.approvals import Approvals
from meshd_nodes.hand.runs.handover import can_hand_over, hand_over, take_over
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.runner import Runner
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.hand.tools.sftp import tool as sftp
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.platforms.children import Pipe
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedHand, Keep
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import State

_AUDITED_AS: Final = "restart"


@frozen
class HandRestart:
    """The old daemon calls `obstacles`, `interrupt` and `hand_over`, and the new one `adopt`."""

    _peers: Peers
    _policy: PolicyFile
    _context: ToolContext
    _store: OutputStore
    _journal: Journal
    _approvals: Approvals
    _admission: Admission
    _runner: Runner
    entries: list[Run] = Factory(list)  # Of the audit, from `adopt` until `succeeded`.

    def paused(self) -> AbstractContextManager[None]:
        """Meanwhile calls are taken, and wait."""
        return self._admission.paused()

    def obstacles(self) -> list[str]:
        return [
            f"{run.call.tool} {run.call.id} of {self._peers.name_of(run.caller)}"
            for run in self._runner.live.values()
            if not (can_hand_over(run) or _can_interrupt(run))
        ]

    def interrupt(self) -> None:
        """Stop the runs that their clients repeat. They are obstacles until they have ended."""
        why = f"meshd on {self._context.device.name} has restarted."
        for run in [*filter(_can_interrupt, self._runner.live.values())]:
            run.stop(MeshError(Code.INTERRUPTED, why))

    def hand_over(self, keep: Keep) -> HandedHand:
        """A run that is left out is settled by the next daemon, as after a crash."""
        with suppress(MeshError):
            self._journal.expiry.count()
        runs = [*filter(can_hand_over, self._runner.live.values())]
        return HandedHand(
            [hand_over(run, keep) for run in runs],
            self._approvals.hand_over(),
            bytes(cards.KEY),
            self._admission.foreseen,
            [*map(os.path.basename, self._store.awaited)],
            [keep(pipe.descriptor) for pipe in self._context.commands.discard.pipes],
            self._context.commands.loopbacks.hand_over(keep, runs),
        )

    async def adopt(self, handed: HandedHand) -> None:
        """Take up the last daemon's work. Call it before the Hand starts."""
        commands = self._context.commands
        cards.KEY[:] = handed.card_key
        self._approvals.adopt(handed.timed_approvals)
        self._admission.foreseen |= handed.foreseen
        self._store.awaited.update(os.path.join(self._store.folder, n) for n in handed.awaited)
        for descriptor in handed.discarded:
            commands.discard.add(Pipe(descriptor))
        runs = {(each.caller, each.call.id): take_over(each, self._store) for each in handed.runs}
        commands.loopbacks.adopt(handed.loopbacks, runs)
        # Those that run come first, so that they have their slots before the others ask.
        for each in sorted(handed.runs, key=lambda each: not each.command):
            run, rest = runs[each.caller, each.call.id], None
            if each.command:
                run.at_restart = "hand_over"
                self._admission.adopt(run)
                rest = commands.adopt(run, each.command, evaluator := await self._evaluator(run))
                if run.call.tool == "sftp":
                    sandboxed = bool(each.command.sandbox)
                    rest = sftp.resume(self._context, run, rest, evaluator, sandboxed=sandboxed)
            self._runner.start(run, rest)
        self.entries.extend(
            run for run in self._journal.unfinished() if run.call.tool == _AUDITED_AS
        )

    def succeeded(self) -> None:
        """End the audit's entries for the restart, now that the new daemon serves."""
        while self.entries:
            with suppress(MeshError):
                self._journal.conclude(self.entries.pop(), State.SUCCEEDED, None, None)

    @contextmanager
    def audited(self, caller: str) -> Iterator[Callable[[], None]]:
        """Enter a request for a restart in the audit trail. Gives what to call once it is allowed.

        The block is left only if there is no restart. Else `succeeded` ends the entry.
        """
        entry = self._journal.unrecorded(caller, Call(os.urandom(8).hex(), _AUDITED_AS))

        def allowed() -> None:
            entry.approval.credit(f"{self._peers.name_of(caller)} (direct)")
            self._journal.record(entry, State.RUNNING)

        state = State.CANCELLED
        try:
            yield allowed
        except MeshError as error:
            entry.outcome.error = Problem.of(error)
            state = State.FAILED if entry.approval.decided_by else State.REJECTED
            raise
        finally:
            with suppress(MeshError):
                self._journal.conclude(entry, state, None, None)

    async def _evaluator(self, run: Run) -> Evaluator | MeshError:
        try:
            policy = await self._policy.current()
        except MeshError as error:
            return error
        return self._admission.evaluator(policy, run.caller, run.call.origin)


def _can_interrupt(run: Run) -> bool:
    return run.at_restart == "interrupt" and run.state is State.RUNNING
