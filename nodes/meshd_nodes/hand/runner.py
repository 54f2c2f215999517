"""Taking each run through policy, approval, queue, journal and tool, to one terminal state."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.hand.approvals import Approvals, same_terms
from meshd_nodes.hand.journal import Journal
from meshd_nodes.hand.judge import Judge
from meshd_nodes.hand.policy import Policy
from meshd_nodes.hand.policy_file import PolicyFile
from meshd_nodes.hand.protected import Protected
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.toolbox import Tool, Toolbox
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.platforms.children import kill_leftovers
from meshd_nodes.platforms.marks import new_mark
from meshd_protocol.codec import pack
from meshd_protocol.digests import summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages import Origin, Problem
from meshd_protocol.states import State
from meshd_protocol.text import size_text
from meshd_protocol.tools import Reach

log = structlog.get_logger()

_HARMLESS: Final = (Reach.DEVICE, Reach.READ)  # No side effect, so nothing needs a sync.
_VERBS: Final = {Reach.READ: "read", Reach.WRITE: "write", Reach.COMMAND: "run"}
_REPLY_OVERHEAD: Final = 4096


class Runner:
    def __init__(
        self,
        device: Device,
        peers: Peers,
        policy: PolicyFile,
        journal: Journal,
        approvals: Approvals,
        toolbox: Toolbox,
        nursery: trio.Nursery,
    ) -> None:
        self.live: dict[tuple[str, str], Run] = {}
        self.changes = Changes()  # Of `live`.
        self.closing = False
        self._device = device
        self._peers = peers
        self._policy = policy
        self._journal = journal
        self._approvals = approvals
        self._toolbox = toolbox
        self._nursery = nursery
        self._protected = Protected(device.home, toolbox.code())
        self._counts: Counter[str] = Counter()
        self._slots = defaultdict[str, trio.CapacityLimiter](
            lambda: trio.CapacityLimiter(device.limits.running)
        )
        policy.on_change.append(self.reconsider)

    def start(self, run: Run) -> None:
        self.live[run.caller, run.call.id] = run
        self._counts[run.caller] += 1
        self._nursery.start_soon(self._see_through, run)
        self.changes.announce()

    def judge(self, policy: Policy, caller: str, origin: Origin) -> Judge:
        label = policy.label_of(caller, self._device.id)
        return Judge(policy, label, self._peers.target_name(caller), origin, self._protected)

    def reconsider(self) -> None:
        """Have the calls that wait for approval ask again."""
        self._protected = Protected(self._device.home, self._toolbox.code())
        for run in self.live.values():
            if run.state is State.WAITING:
                run.changes.announce()

    async def recover(self) -> None:
        """Settle what the last daemon left unfinished."""
        for run in self._journal.unfinished():
            name, state = self._device.name, State.LOST
            run.error = Problem(
                Code.LOST, f"{name} restarted during the run. It was not run again."
            )
            if run.state is not State.RUNNING:
                state = State.EXPIRED
                run.error = Problem(Code.EXPIRED, f"{name} restarted before it began. Nothing ran.")
            elif run.mark and (left := await kill_leftovers(run.mark)):
                run.error = Problem(Code.SURVIVORS, f"{run.error.message} Still alive: {left}.")
            self.live[run.caller, run.call.id] = run
            self._counts[run.caller] += 1
            self._nursery.start_soon(self._conclude, run, state, True)

    async def rehearse(self, run: Run) -> None:
        """Raises what would refuse `run` now. Nothing runs, and nobody is asked."""
        await self._is_allowed(run, await self._admit(run))

    async def _see_through(self, run: Run) -> None:
        state, reach = State.CANCELLED, Reach.NAMED
        slots = self._slots[run.caller]
        try:
            with run.scope:
                if run.scope.cancel_called:
                    await trio.lowlevel.checkpoint()
                tool = await self._admit(run)
                reach = tool.reach
                await self._clear_to_start(run, tool, slots)
                await self._perform(run, tool)
                state = State.FAILED if run.exit_code else State.SUCCEEDED
                run.error = None  # A cancel that came too late changes nothing.
            if run.error and run.error.code == Code.TIMED_OUT:
                state = State.TIMED_OUT
        except Exception as error:
            run.error = Problem.of(self._explain(run, error))
            began = run.state in (State.RUNNING, State.STOPPING)
            never_ran = State.EXPIRED if run.error.code == Code.EXPIRED else State.REJECTED
            state = State.FAILED if began else never_ran
            if run.error.code in (Code.SURVIVORS, Code.LOST):
                state = State.LOST
        finally:
            with suppress(RuntimeError):  # It never had one.
                slots.release_on_behalf_of(run)
        await self._conclude(run, state, reach not in _HARMLESS and state is not State.REJECTED)

    async def _admit(self, run: Run) -> Tool:
        limits = self._device.limits
        if self.closing:
            raise MeshError(Code.BUSY, f"{self._device.name} is shutting down. Try again later.")
        if self._counts[run.caller] > limits.running + limits.queued:
            raise MeshError(
                Code.BUSY,
                f"{self._device.name} already has {limits.queued} calls of this device queued "
                "(limits.queued). Wait for some to end.",
            )
        tool = await self._toolbox.find(run.call.tool)
        run.arguments = tool.parse(run.call.args)
        return tool

    async def _clear_to_start(self, run: Run, tool: Tool, slots: trio.CapacityLimiter) -> None:
        """Return with a slot, straight after the policy has said yes."""
        has_slot = False
        while True:
            if not await self._is_allowed(run, tool):
                if has_slot:
                    slots.release_on_behalf_of(run)
                    has_slot = False
                await self._wait_for_person(run)
                continue
            if run.state is State.WAITING:
                run.move(State.QUEUED)
            if has_slot:
                return None
            with suppress(trio.WouldBlock):
                return slots.acquire_on_behalf_of_nowait(run)
            self._step(run, State.QUEUED, "other runs of this device come first (limits.running)")
            await slots.acquire_on_behalf_of(run)
            has_slot = True

    async def _is_allowed(self, run: Run, tool: Tool) -> bool:
        if run.approval and not run.approval.allow:
            raise MeshError(Code.DENIED, f"Denied by {run.approved_by}. Nothing ran.")
        policy = await self._policy.current()
        before = getattr(run, "verdict", None)
        run.judge = self.judge(policy, run.caller, run.call.origin)
        run.judge.peer.make_default_share()
        verdict = run.verdict = run.judge.call(run.call.tool, tool.reach, run.arguments)
        if verdict.effect == "deny":
            name = self._device.name
            what = f"{_VERBS.get(tool.reach, 'call ' + run.call.tool)} {summary(run.call)}".strip()
            remedy = verdict.remedy and f"\nTo allow it, run on {name}: {verdict.remedy}"
            raise MeshError(Code.DENIED, f"{name} refused to {what}: {verdict.reason}.{remedy}")
        if before and not same_terms(before, verdict):
            run.approval, run.vouched = None, False
        if verdict.effect == "ask":
            run.approved_by = self._approvals.answerer(run, policy)
            if run.approved_by is None:
                run.approval, run.vouched = None, False
        allowed = verdict.effect == "allow" or run.approved_by is not None
        await tool.check(run)
        if tool.reach is Reach.NAMED and policy is not await self._policy.current():
            return await self._is_allowed(run, tool)  # It changed while the tool's server started.
        return allowed

    async def _wait_for_person(self, run: Run) -> None:
        seconds = self._device.limits.approval_seconds
        if run.state is not State.WAITING:
            run.approval_deadline = trio.current_time() + seconds
        self._step(run, State.WAITING, run.verdict.reason)
        own, call = self._device, run.call
        what = f"{own.name}: {call.tool} {summary(call)}"
        own.attention.need(own.id, call.id, what, call.scope, lambda: run.state is State.WAITING)
        with trio.move_on_at(run.approval_deadline):
            return None if run.approval else await run.changes.next()
        raise MeshError(
            Code.EXPIRED,
            f"Nobody approved it within {seconds:g} s, so nothing ran."
            " `meshd approvals` lists the calls that wait.",
        )

    def _step(self, run: Run, state: State, reason: str) -> None:
        if (run.state, run.reason) != (state, reason):
            self._journal.record(run, state)
            run.move(state, reason)

    async def _perform(self, run: Run, tool: Tool) -> None:
        run.mark = new_mark() if tool.reach is Reach.COMMAND else None
        # Commit first: after a crash, "may have run" is recoverable and "ran twice" is not.
        has_waited = run.row is not None  # If only that were on disk, it would say "never ran".
        self._journal.record(run, State.RUNNING)
        if tool.reach not in _HARMLESS or has_waited:
            await self._journal.database.synced(alone=len(self.live) == 1)
        await trio.lowlevel.checkpoint_if_cancelled()
        run.move(State.RUNNING)
        if run.verdict.timeout is None:
            run.result = await tool.perform(run.arguments, run)
            return
        timer = trio.CancelScope()
        self._nursery.start_soon(self._time_out, run, run.verdict.timeout, timer)
        try:
            run.result = await tool.perform(run.arguments, run)
        finally:
            timer.cancel()

    async def _time_out(self, run: Run, seconds: float, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep(seconds)
            run.stop(MeshError(Code.TIMED_OUT, f"Timed out after {seconds:g} s."))

    async def _conclude(self, run: Run, state: State, sync: bool) -> None:
        output = run.output.close()
        result = None if run.result is None else pack(run.result)
        if result and len(result) > self._device.message_limit - _REPLY_OVERHEAD:
            limit = size_text(self._device.message_limit)
            run.error = Problem(Code.TOO_LARGE, f"Its result is over {limit} (limits.message_mib).")
            state, run.result, result = State.FAILED, None, None
        began = run.state in (State.RUNNING, State.STOPPING)
        while True:
            try:
                self._journal.conclude(run, state, output, result)
                break
            except MeshError as error:
                run.scope.cancel()  # So that a stop from now on changes nothing.
                if not began:  # That it never ran is true without a record.
                    run.move(state)
                    if state is State.REJECTED and run.row is None:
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
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        name = self._device.name
        if isinstance(error, MeshError):
            if error.code in (Code.BAD_POLICY, Code.STORAGE):
                return MeshError(error.code, f"{name} refuses calls until this is mended: {error}")
            return error
        if isinstance(error, OSError):
            code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.FAILED
            return MeshError(code, f"{summary(run.call)} on {name}: {error.strerror or error}.")
        log.error("run failed", id=run.call.id, exc_info=error)
        return MeshError(Code.INTERNAL, f"meshd on {name} hit a bug ({error!r}). Its log has more.")
