"""Whether and when a run may start: its arguments, the policy, a person's answer and a slot."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Final

import trio

from meshd_nodes.hand.approvals import Approvals, same_terms
from meshd_nodes.hand.journal import Journal
from meshd_nodes.hand.judge import Judge, Verdict
from meshd_nodes.hand.policy import Policy
from meshd_nodes.hand.policy_file import PolicyFile
from meshd_nodes.hand.protected import Protected
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.toolbox import Tool, Toolbox
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol.digests import summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages import Origin
from meshd_protocol.states import State
from meshd_protocol.tools import Reach

_VERBS: Final = {Reach.READ: "read", Reach.WRITE: "write", Reach.COMMAND: "run"}


class Clearance:
    def __init__(
        self,
        device: Device,
        peers: Peers,
        policy: PolicyFile,
        journal: Journal,
        approvals: Approvals,
        toolbox: Toolbox,
    ) -> None:
        self._device = device
        self._peers = peers
        self._policy = policy
        self._journal = journal
        self._approvals = approvals
        self._toolbox = toolbox
        self._slots = defaultdict[str, trio.CapacityLimiter](
            lambda: trio.CapacityLimiter(device.limits.running)
        )
        self._find_protected()
        policy.on_change.append(self._find_protected)

    def judge(self, policy: Policy, caller: str, origin: Origin) -> Judge:
        label = policy.label_of(caller, self._device.id)
        return Judge(policy, label, self._peers.target_name(caller), origin, self._protected)

    def admit(self, run: Run) -> Tool:
        tool = self._toolbox.find(run.call.tool)
        run.arguments = tool.parse(run.call.args)
        return tool

    async def is_allowed(self, run: Run, tool: Tool) -> bool:
        """False if a person must answer. Raises if it is refused."""
        self._require_not_denied(run)
        while True:
            policy = await self._policy.current()
            judge = self.judge(policy, run.caller, run.call.origin)
            verdict = await read_in_thread(_verdict, judge, run, tool)
            self._adopt(run, tool, judge, verdict)
            await tool.check(run)
            if policy is await self._policy.current():  # Both steps can take any time.
                return self._is_answered(run, policy)

    async def wait(self, run: Run, tool: Tool) -> None:
        """Return with a slot, straight after the policy has said yes."""
        slots, has_slot = self._slots[run.caller], False
        while True:
            if not await self.is_allowed(run, tool):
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

    def release(self, run: Run) -> None:
        with suppress(RuntimeError):  # It never had a slot.
            self._slots[run.caller].release_on_behalf_of(run)

    def _find_protected(self) -> None:
        """On first use, which is in a thread: it looks at files that may lie in shared folders."""
        self._protected = cache(lambda: Protected(self._device.home, self._toolbox.code()))

    def _adopt(self, run: Run, tool: Tool, judge: Judge, verdict: Verdict) -> None:
        """Raises if the verdict is a refusal."""
        before = getattr(run, "verdict", None)
        run.judge, run.verdict = judge, verdict
        if verdict.effect == "deny":
            name = self._device.name
            what = f"{_VERBS.get(tool.reach, 'call ' + run.call.tool)} {summary(run.call)}".strip()
            remedy = verdict.remedy and f"\nTo allow it, run on {name}: {verdict.remedy}"
            raise MeshError(Code.DENIED, f"{name} refused to {what}: {verdict.reason}.{remedy}")
        if before and not same_terms(before, verdict):
            run.approval, run.vouched = None, False

    def _require_not_denied(self, run: Run) -> None:
        if run.approval and not run.approval.allow:
            who = self._peers.name_of(run.approval.approver)
            raise MeshError(Code.DENIED, f"Denied by {who}. Nothing ran.")

    def _is_answered(self, run: Run, policy: Policy) -> bool:
        self._require_not_denied(run)
        if run.verdict.effect == "ask":
            run.approved_by = self._approvals.answerer(run, policy)
            if run.approved_by is None:
                run.approval, run.vouched = None, False
        return run.verdict.effect == "allow" or run.approved_by is not None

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


def _verdict(judge: Judge, run: Run, tool: Tool) -> Verdict:
    judge.peer.make_default_share()
    return judge.call(run.call.tool, tool.reach, run.arguments)
