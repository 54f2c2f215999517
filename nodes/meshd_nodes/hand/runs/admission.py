"""Whether and when a run may start: its arguments, the policy, a person's answer and a slot."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Final
from weakref import WeakValueDictionary

import trio

from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.approvals import Approvals
from meshd_nodes.hand.runs.cards import current_card, terms_of
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, Toolbox
from meshd_nodes.hand.threads import look_before
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol.crypto.digests import digest, summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.runs import Origin
from meshd_protocol.states import State
from meshd_protocol.tools import Reach

_VERBS: Final = {Reach.READ: "read", Reach.WRITE: "write", Reach.COMMAND: "run"}
_FORESEEN_KEPT: Final = 4096


class Admission:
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
        self._turns = WeakValueDictionary[str, trio.Lock]()  # By path.
        self._foreseen: dict[bytes | None, str] = {}  # By the digest of a call that is yet to come.
        self._find_protected()
        policy.on_change.append(self._find_protected)

    def evaluator(self, policy: Policy, caller: str, origin: Origin) -> Evaluator:
        label = policy.label_of(caller, self._device.id)
        return Evaluator(policy, label, self._peers.target_name(caller), origin, self._protected)

    def admit(self, run: Run) -> Tool:
        tool = self._toolbox.find(run.call.tool)
        run.arguments = tool.parse(run.call.args)
        return tool

    async def foresee(self, run: Run) -> Tool:
        """Judge a call that is not sent yet, so that its card can be made. Raises if refused."""
        tool = self.admit(run)
        await self._evaluate(run, tool, await self._policy.current())
        return tool

    def expect(self, run: Run, file_state: str) -> None:
        """Hold a call that is yet to come to the card just shown, even if it asks nobody."""
        key = digest(run.caller, run.call)
        self._foreseen.pop(key, None)
        self._foreseen[key] = file_state
        if len(self._foreseen) > _FORESEEN_KEPT:
            del self._foreseen[next(iter(self._foreseen))]

    async def is_allowed(self, run: Run, tool: Tool) -> bool:
        """False if a person must answer. Raises if it is refused."""
        self._require_not_denied(run)
        while True:
            policy = await self._policy.current()
            await self._evaluate(run, tool, policy)
            await tool.check(run)
            checked = await self._check_basis(run, tool)
            # Each step can take any time.
            if policy is await self._policy.current() and run.approval is checked:
                return self._is_answered(run, policy)

    async def wait(self, run: Run, tool: Tool) -> None:
        """Return with a slot, straight after the policy has said yes."""
        slots, has_slot = self._slots[run.caller], False
        run.expected = self._foreseen.pop(run.digest, "")
        while True:
            if not await self.is_allowed(run, tool):
                self.release(run)
                has_slot = False
                if run.first_basis is None:
                    run.first_basis = (await current_card(run, tool)).basis
                else:
                    await self._wait_for_person(run)
                continue
            if run.state is State.WAITING:
                run.move(State.QUEUED)
            has_waited = False
            if not has_slot:
                has_slot, has_waited = True, await self._take_slot(run, slots)
            if run.expected and not run.turn:
                # Of two approved changes to one file, the second is checked after the first.
                turn = self._turns.setdefault(run.verdict.path, trio.Lock())
                await turn.acquire()
                run.turn, has_waited = turn, True
            if not has_waited:
                return

    def release(self, run: Run) -> None:
        with suppress(RuntimeError):  # It had no slot.
            self._slots[run.caller].release_on_behalf_of(run)
        if run.turn:
            run.turn.release()
            run.turn = None

    async def _take_slot(self, run: Run, slots: trio.CapacityLimiter) -> bool:
        """True if it had to wait."""
        with suppress(trio.WouldBlock):
            slots.acquire_on_behalf_of_nowait(run)
            return False
        self._step(run, State.QUEUED, "other runs of this device come first (limits.running)")
        await slots.acquire_on_behalf_of(run)
        return True

    async def _evaluate(self, run: Run, tool: Tool, policy: Policy) -> None:
        evaluator = self.evaluator(policy, run.caller, run.call.origin)
        self._adopt(run, tool, evaluator, await look_before(run, _verdict, evaluator, run, tool))

    async def _check_basis(self, run: Run, tool: Tool) -> Approval | None:
        """Drop an approval whose card is out of date. Returns what was checked and stays."""
        approval = run.approval
        if approval and approval.allow:
            card = await current_card(run, tool)
            if card.basis != run.approved_basis:
                _withdraw_approval(run)
                return None
            run.expected = card.file_state
        return approval

    def _find_protected(self) -> None:
        """On first use, which is in a thread: it looks at files that may lie in shared folders."""
        self._protected = cache(lambda: Protected(self._device.home, self._toolbox.code()))

    def _adopt(self, run: Run, tool: Tool, evaluator: Evaluator, verdict: Verdict) -> None:
        """Raises if the verdict is a refusal."""
        before = getattr(run, "verdict", None)
        run.evaluator, run.verdict = evaluator, verdict
        if verdict.effect == "deny":
            name = self._device.name
            what = f"{_VERBS.get(tool.reach, 'call ' + run.call.tool)} {summary(run.call)}".strip()
            remedy = verdict.remedy and f"\nTo allow it, run on {name}: {verdict.remedy}"
            raise MeshError(Code.DENIED, f"{name} refused to {what}: {verdict.reason}.{remedy}")
        if before and terms_of(before) != terms_of(verdict):
            self._require_not_denied(run)
            _withdraw_approval(run)

    def _require_not_denied(self, run: Run) -> None:
        if run.approval and not run.approval.allow:
            who = self._peers.name_of(run.approval.approver)
            raise MeshError(Code.DENIED, f"Denied by {who}. Nothing ran.")

    def _is_answered(self, run: Run, policy: Policy) -> bool:
        self._require_not_denied(run)
        if run.verdict.effect == "ask":
            run.approved_by = self._approvals.answerer(run, policy)
            if run.approved_by is None:
                _withdraw_approval(run)
        return run.verdict.effect == "allow" or run.approved_by is not None

    async def _wait_for_person(self, run: Run) -> None:
        seconds = self._device.limits.approval_seconds
        if run.state is not State.WAITING:
            run.approval_deadline = trio.current_time() + seconds
        self._step(run, State.WAITING, run.verdict.reason)
        own, call = self._device, run.call
        what = f"{own.name}: {call.tool} {summary(call)}"
        own.attention.add(own.id, call.id, what, call.scope, lambda: run.state is State.WAITING)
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


def _withdraw_approval(run: Run) -> None:
    run.approval, run.approved_by, run.vouched, run.expected = None, None, False, ""


def _verdict(evaluator: Evaluator, run: Run, tool: Tool) -> Verdict:
    evaluator.peer.make_default_share()
    return evaluator.call(run.call.tool, tool.reach, run.arguments)
