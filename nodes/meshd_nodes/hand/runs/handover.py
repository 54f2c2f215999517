"""A live run as one daemon hands it over, and as the next takes it up."""

import trio

from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.runs.run import Run
from meshd_protocol.handover import HandedApproval, HandedRun, Keep
from meshd_protocol.states import State


def can_hand_over(run: Run) -> bool:
    """Whether it has not begun, or is a command that just runs. Any other step ends soon."""
    if run.scope.cancel_called:
        return False
    if run.state is State.RUNNING:
        return run.at_restart == "hand_over" and run.hand_over_command is not None
    return run.state in (State.QUEUED, State.WAITING)


def hand_over(run: Run, keep: Keep) -> HandedRun:
    """Describe a run that `can_hand_over`. It can still go on here."""
    assert run.digest
    approval, now = run.approval, trio.current_time()
    run.output.spill()
    return HandedRun(
        caller=run.caller,
        call=run.call,
        digest=run.digest,
        state=run.state,
        reason=run.reason,
        row=run.entry.row,
        mark=run.entry.mark,
        approval=HandedApproval(
            approval.vouched,
            approval.answer,
            approval.answered_basis,
            approval.first_basis,
            approval.decided_by,
            approval.file_state,
            approval.deadline - now,
        ),
        input=run.input.hand_over(),
        tails=[b"".join(spool.tail.chunks) for spool in run.output.spools.values()],
        sizes=run.output.sizes,
        holds=run.output.holds,
        transient=run.output.transient,
        timeout=run.timeout,
        seconds=None if run.deadline is None else run.deadline - now,
        command=run.hand_over_command(keep) if run.hand_over_command else None,
        skipping=[*run.output.skipping],
        resized=run.output.screen.resized if run.output.screen else 0,
    )


def take_over(handed: HandedRun, store: OutputStore) -> Run:
    """The run as it was, but for its command and its policy's decision."""
    run, now = (
        Run(handed.caller, handed.call, handed.digest, store, held=False),
        trio.current_time(),
    )
    run.state, run.reason = handed.state, handed.reason
    run.entry.row, run.entry.mark = handed.row, handed.mark
    approval, was = run.approval, handed.approval
    approval.vouched, approval.decided_by = was.vouched, was.decided_by
    approval.answer, approval.answered_basis = was.answer, was.answered_basis
    approval.first_basis, approval.file_state = was.first_basis, was.file_state
    approval.deadline = now + was.seconds
    run.input.adopt(handed.input)
    run.output.adopt(handed.tails, handed.sizes, handed.holds)
    run.output.skipping = set(handed.skipping)
    if run.output.screen:
        run.output.screen.resized = handed.resized
    run.output.transient, run.timeout = handed.transient, handed.timeout
    run.deadline = None if handed.seconds is None else now + handed.seconds
    return run
