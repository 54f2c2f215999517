"""Whether and when a run may start: its arguments, the policy, a person's answer and a slot."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Final
from weakref import WeakValueDictionary

import trio

from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.policy.protected import Protected
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.approvals import Approvals
from meshd_nodes.hand.runs.cards import current_card, terms_of
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.parts import PolicyDecision
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, Toolbox
from meshd_nodes.hand.threads import read_before_start
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol.crypto.digests import digest, summary
from meshd_protocol.errors import REMEDY, Code, MeshError
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.runs import Origin
from meshd_protocol.states import State
from meshd_protocol.tools import Reach

_VERBS: Final = {
    Reach.READ: "read",
    Reach.WRITE: "write",
    Reach.COMMAND: "run",
    Reach.NETWORK: "forward",
}
_FORESEEN_KEPT: Final = 4096


class Admission:
    """Holds each run back until the policy, any approver and the limits let it start.

    It asks the policy again after every wait, so a run starts only under the policy in force. It
    writes the run's `decision` and `approval`.
    """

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
        self._file_locks = WeakValueDictionary[str, trio.Lock]()  # By path.
        self._run_locks = WeakValueDictionary[Run, trio.Lock]()  # While one is reconsidered.
        self._locked: dict[Run, trio.Lock] = {}  # From a file's last check to its change.
        self.foreseen: dict[bytes, str] = {}  # By the digest of a call that is yet to come.
        self._pause: trio.Event | None = None
        self._find_protected()
        policy.on_change.append(self._find_protected)

    def evaluator(self, policy: Policy, caller: str, origin: Origin) -> Evaluator:
        """What applies `policy` to one caller."""
        label = policy.label_of(caller, self._device.id)
        return Evaluator(policy, label, self._peers.target_name(caller), origin, self._protected)

    def protected(self) -> Protected:
        """It may look at shared folders, so it is for a thread."""
        return self._protected()

    def tool_for(self, run: Run) -> Tool:
        """Raises if this Hand has no such tool."""
        return self._toolbox.find(run.call.tool)

    async def foresee(self, run: Run) -> None:
        """Evaluate a call that is not sent yet, so that its card can be made. Raises if refused."""
        tool = self.tool_for(run)
        arguments = tool.parse(run.call.args)
        await self._evaluate(run, tool, arguments, await self._policy.current())

    def expect(self, run: Run, file_state: str) -> None:
        """Note the file state on a card just shown, for a call that is yet to come.

        That call then writes only if the file is still the same, even if it needs no approval.
        """
        key = digest(run.caller, run.call)
        self.foreseen.pop(key, None)
        self.foreseen[key] = file_state
        if len(self.foreseen) > _FORESEEN_KEPT:
            del self.foreseen[next(iter(self.foreseen))]

    async def is_allowed(self, run: Run, tool: Tool) -> bool:
        """Whether the run may start now. False if someone must answer first. Raises if refused."""
        self._require_not_denied(run)
        arguments = run.arguments if run.decision else tool.parse(run.call.args)
        await tool.ready()
        while True:
            policy = await self._policy.current()
            await self._evaluate(run, tool, arguments, policy)
            await tool.check(run)
            checked = await self._check_basis(run, tool)
            # Each step can take any time.
            if policy is await self._policy.current() and run.approval.answer is checked:
                return self._is_answered(run, policy)

    async def wait(self, run: Run, tool: Tool) -> None:
        """Wait for approval and a slot, and return straight after the policy has said yes.

        Raises if the run is refused or expires. However it ends, call `release`.
        """
        slots, has_slot = self._slots[run.caller], False
        run.approval.file_state = self.foreseen.pop(run.digest or b"", run.approval.file_state)
        while True:
            if not await self.is_allowed(run, tool):
                self.release(run)
                has_slot = False
                if run.approval.first_basis is None:
                    run.approval.first_basis = (await current_card(run, tool)).basis
                else:
                    await self._wait_for_person(run)
                continue
            if run.state is State.WAITING:
                run.move(State.QUEUED)
            has_waited = False
            if not has_slot:
                has_slot, has_waited = True, await self._take_slot(run, slots)
            if run.approval.file_state and run not in self._locked:
                # Of two approved changes to one file, the second is checked after the first.
                lock = self._file_locks.setdefault(run.verdict.path, trio.Lock())
                await lock.acquire()
                self._locked[run], has_waited = lock, True
            if self._pause is not None:
                await self._pause.wait()
            elif not has_waited:
                return

    async def reconsider(self, run: Run) -> None:
        """Stop a run that has started, unless the policy in force would let it start now.

        Raises why it is stopped, or `bad_policy`, which stops nothing.
        """
        async with self._run_locks.setdefault(run, trio.Lock()):
            if run.scope.cancel_called:
                raise MeshError(Code.CANCELLED, "The run is being stopped.")
            if run.decision and run.evaluator.policy is await self._policy.current():
                return
            try:
                if not await self.is_allowed(run, self.tool_for(run)):
                    text = f"{self._device.name} now asks for approval: {run.verdict.reason}."
                    raise MeshError(Code.DENIED, f"{text} Start it again.")
            except MeshError as error:
                if error.code != Code.BAD_POLICY:
                    run.stop(error)
                raise

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let no run start meanwhile."""
        self._pause = pause = trio.Event()
        try:
            yield
        finally:
            self._pause = None
            pause.set()

    def adopt(self, run: Run) -> None:
        """Give a slot to a run that the last daemon has started, if the limits still have one."""
        with suppress(trio.WouldBlock):
            self._slots[run.caller].acquire_on_behalf_of_nowait(run)

    def release(self, run: Run) -> None:
        """Give back the run's slot and its lock on a file, if it has them."""
        with suppress(RuntimeError):  # It had no slot.
            self._slots[run.caller].release_on_behalf_of(run)
        if lock := self._locked.pop(run, None):
            lock.release()

    async def _take_slot(self, run: Run, slots: trio.CapacityLimiter) -> bool:
        """Take one of the caller's slots. True if it had to wait for that."""
        with suppress(trio.WouldBlock):
            slots.acquire_on_behalf_of_nowait(run)
            return False
        self._step(run, State.QUEUED, "other runs of this device come first (limits.running)")
        await slots.acquire_on_behalf_of(run)
        return True

    async def _evaluate(self, run: Run, tool: Tool, arguments: Any, policy: Policy) -> None:
        evaluator = self.evaluator(policy, run.caller, run.call.origin)
        timeout = getattr(arguments, "timeout", None)
        self._adopt(
            run, tool, await read_before_start(timeout, _decide, evaluator, tool, arguments)
        )

    async def _check_basis(self, run: Run, tool: Tool) -> Approval | None:
        """Drop an approval whose card is out of date. Returns what was checked and stays."""
        approval = run.approval.answer
        if approval and approval.allow:
            card = await current_card(run, tool)
            if card.basis != run.approval.answered_basis:
                run.approval.withdraw()
                return None
            run.approval.file_state = card.file_state
        return approval

    def _find_protected(self) -> None:
        """Have the protected files found anew at the next use, which is in a thread.

        They may lie in shared folders.
        """
        self._protected = cache(lambda: Protected(self._device.home, self._toolbox.code()))

    def _adopt(self, run: Run, tool: Tool, decision: PolicyDecision) -> None:
        """Make it the run's decision. Raises at a refusal, and drops an approval on other terms."""
        before, run.decision, verdict = run.decision, decision, decision.verdict
        if verdict.effect == "deny":
            name = self._device.name
            what = f"{_VERBS.get(tool.reach, 'call ' + run.call.tool)} {summary(run.call)}".strip()
            remedy = verdict.remedy and f"{REMEDY}{name}: {verdict.remedy}"
            raise MeshError(Code.DENIED, f"{name} refused to {what}: {verdict.reason}.{remedy}")
        if before and terms_of(before.verdict) != terms_of(verdict):
            self._require_not_denied(run)
            run.approval.withdraw()

    def _require_not_denied(self, run: Run) -> None:
        if (answer := run.approval.answer) and not answer.allow:
            who = self._peers.name_of(answer.approver)
            raise MeshError(Code.DENIED, f"Denied by {who}. Nothing ran.")

    def _is_answered(self, run: Run, policy: Policy) -> bool:
        self._require_not_denied(run)
        if run.verdict.effect == "ask":
            run.approval.credit(self._approvals.answerer(run, policy))
            if run.approval.decided_by is None:
                run.approval.withdraw()
        return run.verdict.effect == "allow" or run.approval.decided_by is not None

    async def _wait_for_person(self, run: Run) -> None:
        seconds = self._device.limits.approval_seconds
        if run.state is not State.WAITING:
            run.approval.deadline = trio.current_time() + seconds
        self._step(run, State.WAITING, run.verdict.reason)
        own, call = self._device, run.call
        what = f"{own.name}: {call.tool} {summary(call)}"
        own.attention.add(own.id, call.id, what, call.scope, lambda: run.state is State.WAITING)
        with trio.move_on_at(run.approval.deadline):
            return None if run.approval.answer else await run.changes.next()
        raise MeshError(
            Code.EXPIRED,
            f"Nobody approved it within {seconds:g} s, so nothing ran."
            " `meshd approvals` lists the calls that wait.",
        )

    def _step(self, run: Run, state: State, reason: str) -> None:
        if (run.state, run.reason) != (state, reason):
            self._journal.record(run, state)
            run.move(state, reason)


def _decide(evaluator: Evaluator, tool: Tool, arguments: Any) -> PolicyDecision:
    """All that admission needs from the file system, so that one hop to a thread does for it."""
    evaluator.peer.make_default_share()
    verdict = evaluator.call(tool.info.name, tool.reach, arguments)
    program = "" if verdict.effect == "deny" else tool.find_program(arguments, verdict.path)
    return PolicyDecision(arguments, evaluator, verdict, program)
