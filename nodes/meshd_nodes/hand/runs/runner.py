"""Taking each run through admission, the journal and its tool, to one terminal state."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.runs.admission import Admission
from meshd_nodes.hand.runs.cards import Cards
from meshd_nodes.hand.runs.journal import LARGE_RESULT, Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool
from meshd_nodes.mesh.device import Device
from meshd_nodes.platforms.marks import new_mark
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code, MeshError, first_error, unexpected
from meshd_protocol.messages.links import Problem, require_id
from meshd_protocol.states import State
from meshd_protocol.text import size_text
from meshd_protocol.tools import Reach
from meshd_protocol.wire.codec import pack

log = structlog.get_logger()

_HARMLESS: Final = (Reach.DEVICE, Reach.READ)  # No side effect, so nothing needs a sync.
_REPLY_OVERHEAD: Final = 4096
_DECISION_SECONDS: Final = 3.0

# Kills the processes that have a mark, and returns those that would not die.
KillLeftovers = Callable[[int], Awaitable[set[int]]]
# Surrounds a run's work. It is given no reach for a run that the last daemon has started.
Recording = Callable[[Run, Reach | None], AbstractAsyncContextManager[None]]
Work = Callable[[], Awaitable[Any]]  # Gives a run's result.


class Runner:
    """Owns the task of each run that has not ended. `live` has those runs, by caller and id.

    A run with side effects is on the disk before it starts, and its end is committed before anyone
    hears of it.
    """

    def __init__(
        self,
        device: Device,
        admission: Admission,
        journal: Journal,
        nursery: trio.Nursery,
        kill_leftovers: KillLeftovers,
        recording: Recording,
    ) -> None:
        self.live: dict[tuple[str, str], Run] = {}
        self.changes = Changes()  # Of `live`.
        self.closing = False
        self._device = device
        self._admission = admission
        self._journal = journal
        self._nursery = nursery
        self._kill_leftovers = kill_leftovers
        self._recording = recording
        self.cards = Cards(nursery)
        self._counts: Counter[str] = Counter()

    def start(self, run: Run, rest: Work | None = None) -> None:
        """Take a new run through policy, journal and execution, in a task of its own.

        Returns at once. The run reaches exactly one terminal state, also if it is cancelled first.
        For a run that the last daemon has started, `rest` does what is left of its work.
        """
        self._add_live(run)
        self._nursery.start_soon(self._run_to_end, run, rest)

    def find(self, caller: str, id: str) -> Run | None:
        """The caller's run with this id, live or from the journal."""
        require_id(id)
        return self.live.get((caller, id)) or self._journal.find(caller, id)

    async def decided(self) -> None:
        """Just after a restart, wait until the calls that wait have their verdicts again."""
        with trio.move_on_after(_DECISION_SECONDS):
            while any(
                run.state is State.WAITING and not run.decision for run in self.live.values()
            ):
                await trio.sleep(0.01)

    def reconsider(self) -> None:
        """Have the calls that wait for approval, and the forwards, ask the policy again."""
        for run in list(self.live.values()):
            run.changes.announce()

    async def recover(self, spared: Sequence[Run] = ()) -> None:
        """Settle what the last daemon left unfinished, and did not hand over."""
        handed = {*self.live, *((run.caller, run.call.id) for run in spared)}
        for run in self._journal.unfinished():
            if (run.caller, run.call.id) in handed:
                continue
            name, state = self._device.name, State.LOST
            run.outcome.error = Problem(
                Code.LOST, f"{name} restarted during the run. It was not run again."
            )
            if run.state is not State.RUNNING:
                state = State.EXPIRED
                run.outcome.error = Problem(
                    Code.EXPIRED, f"{name} restarted before it began. Nothing ran."
                )
            elif run.entry.mark and (left := await self._kill_leftovers(run.entry.mark)):
                run.outcome.error = Problem(
                    Code.SURVIVORS, f"{run.outcome.error.message} Still alive: {left}."
                )
            self._add_live(run)
            self._nursery.start_soon(self._conclude, run, state, True)

    async def rehearse(self, run: Run) -> None:
        """Raises what would refuse `run` now. Nothing runs, and nobody is asked."""
        await self._admission.is_allowed(run, self._admit(run))

    def _add_live(self, run: Run) -> None:
        self.live[run.caller, run.call.id] = run
        self._counts[run.caller] += 1
        self.changes.announce()

    async def _run_to_end(self, run: Run, rest: Work | None) -> None:
        state, reach = State.CANCELLED, Reach.NAMED
        try:
            with run.scope:
                if rest:
                    async with self._recording(run, None):
                        await self._work(run, rest)
                else:
                    if run.scope.cancel_called:
                        await trio.lowlevel.checkpoint()
                    tool = self._admit(run)
                    reach = tool.reach
                    await self._admission.wait(run, tool)
                    await self._perform(run, tool)
                state = State.FAILED if run.outcome.exit_code else State.SUCCEEDED
                run.outcome.error = None  # A cancel that came too late changes nothing.
            if run.outcome.error and run.outcome.error.code == Code.TIMED_OUT:
                state = State.TIMED_OUT
        except Exception as error:
            state = self._fail(run, error)
        finally:
            self._admission.release(run)
        await self._conclude(run, state, reach not in _HARMLESS and state is not State.REJECTED)

    def _fail(self, run: Run, error: Exception) -> State:
        run.outcome.error = Problem.of(self._explain(run, error))
        if run.outcome.error.code in (Code.SURVIVORS, Code.LOST):
            return State.LOST
        if run.state in (State.RUNNING, State.STOPPING):
            return State.FAILED
        return State.EXPIRED if run.outcome.error.code == Code.EXPIRED else State.REJECTED

    def _admit(self, run: Run) -> Tool:
        limits = self._device.limits
        if self.closing:
            raise MeshError(Code.BUSY, f"{self._device.name} is shutting down. Try again later.")
        if self._counts[run.caller] > limits.running + limits.queued:
            raise MeshError(
                Code.BUSY,
                f"{self._device.name} already has {limits.queued} calls of this device queued "
                "(limits.queued). Wait for some to end.",
            )
        return self._admission.tool_for(run)

    async def _perform(self, run: Run, tool: Tool) -> None:
        mark = new_mark() if tool.reach is Reach.COMMAND else None
        # Commit first: after a crash, "may have run" is recoverable and "ran twice" is not.
        has_waited = (
            run.entry.row is not None
        )  # If only that were on disk, it would say "never ran".
        self._journal.record(run, State.RUNNING, mark)
        if tool.reach not in _HARMLESS or has_waited:
            await self._journal.database.synced(alone=len(self.live) == 1)
        await trio.lowlevel.checkpoint_if_cancelled()
        run.move(State.RUNNING)
        run.at_restart, run.timeout = tool.at_restart, run.verdict.timeout
        async with self._recording(run, tool.reach):
            if run.timeout is not None:
                run.deadline = trio.current_time() + run.timeout
            await self._work(run, partial(tool.perform, run.arguments, run))

    async def _work(self, run: Run, work: Work) -> None:
        if run.deadline is None:
            run.outcome.result = await work()
            return
        timer = trio.CancelScope()
        self._nursery.start_soon(self._time_out, run, run.deadline, timer)
        try:
            run.outcome.result = await work()
        finally:
            timer.cancel()

    async def _time_out(self, run: Run, deadline: float, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep_until(deadline)
            run.stop(MeshError(Code.TIMED_OUT, f"Timed out after {run.timeout:g} s."))

    async def _conclude(self, run: Run, state: State, sync: bool) -> None:
        """Commit the run's end and then announce it. While the disk refuses, this keeps trying."""
        result = None if run.outcome.result is None else pack(run.outcome.result)
        if result and len(result) > self._device.message_limit - _REPLY_OVERHEAD:
            limit = size_text(self._device.message_limit)
            run.outcome.error = Problem(
                Code.TOO_LARGE, f"Its result is over {limit} (limits.message_mib)."
            )
            state, run.outcome.result, result = State.FAILED, None, None
        elif result and len(result) > LARGE_RESULT:
            run.scope.cancel()  # It has its outcome, so a stop from now on changes nothing.
            result = await self._journal.set_aside(run, result)
        output = run.output.close()
        began = run.state in (State.RUNNING, State.STOPPING)
        while True:
            try:
                self._journal.conclude(run, state, output, result)
                break
            except MeshError as error:
                run.scope.cancel()  # So that a stop from now on changes nothing.
                if not began:  # That it never ran is true without a record.
                    run.move(state)
                    if state is State.REJECTED and run.entry.row is None:
                        self._journal.remember(run)
                        break
                else:
                    run.move(run.state, f"it has ended, but that cannot be recorded. {error}")
                await trio.sleep(1)
                output = output and run.output.close_again()
        run.move(state)
        del self.live[run.caller, run.call.id]
        self._counts[run.caller] -= 1
        self.changes.announce()
        if sync:
            # A power cut before this turns the record into `lost`, which never runs again either.
            self._journal.database.sync_soon(self._nursery)

    def _explain(self, run: Run, error: BaseException) -> MeshError:
        error = first_error(error)
        name = self._device.name
        if isinstance(error, MeshError):
            if error.code in (Code.BAD_POLICY, Code.STORAGE):
                return MeshError(error.code, f"{name} refuses calls until this is mended: {error}")
            return error
        if isinstance(error, OSError):
            code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.FAILED
            return MeshError(code, f"{summary(run.call)} on {name}: {error.strerror or error}.")
        log.error("run failed", id=run.call.id, exc_info=error)
        return unexpected(f"meshd on {name}", error)
