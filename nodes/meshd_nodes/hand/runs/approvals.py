"""The Hand's half of approvals: whose signature answers an ask, once or for a time."""

from typing import NamedTuple

import trio

from meshd_nodes.hand.policy import hosts
from meshd_nodes.hand.policy.evaluate import Verdict
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol.crypto.digests import is_genuine
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedTimedApproval
from meshd_protocol.messages.approvals import Approval, Standing
from meshd_protocol.states import State


class _TimedApproval(NamedTuple):
    """An approval for a time, which also answers later calls of the same kind."""

    run: tuple[str, str, str]  # Caller, origin and scope.
    approval: Approval
    online: bool
    deadline: float
    hosts: list[str]
    lent: list[str]

    def covers(self, verdict: Verdict) -> bool:
        """Whether the approved call had all the network and the logins that this one asks for."""
        if not {*verdict.lent} <= {*self.lent}:
            return False
        named = (hosts.is_named([], self.hosts, site) for site in hosts.patterns(verdict.hosts))
        return self.online or (not verdict.online and all(named))


class Approvals:
    """Verifies approvers' answers against the policy, and keeps the approvals for a time.

    Those are in memory only, so `meshd down` or a crash ends them.
    """

    def __init__(self, device: Device, peers: Peers) -> None:
        self._device = device
        self._peers = peers
        self._timed: dict[
            tuple[str, str], _TimedApproval
        ] = {}  # By caller and the approved call's id.

    def hand_over(self) -> list[HandedTimedApproval]:
        now = trio.current_time()
        return [
            HandedTimedApproval(
                *key,
                *timed.run[1:],
                timed.approval,
                timed.online,
                timed.deadline - now,
                timed.hosts,
                timed.lent,
            )
            for key, timed in self._timed.items()
        ]

    def adopt(self, handed: list[HandedTimedApproval]) -> None:
        for each in handed:
            run, deadline = (
                (each.caller, each.origin, each.scope),
                trio.current_time() + each.seconds,
            )
            timed = _TimedApproval(run, each.approval, each.online, deadline, each.hosts, each.lent)
            self._timed[each.caller, each.id] = timed

    def is_approver(self, device: str, policy: Policy) -> bool:
        listed = policy.of(policy.label_of(device, self._device.id)).grant.approver
        return listed and self._peers.get(device) is not None

    def accepted_kinds(self, device: str, policy: Policy) -> list[str]:
        """Which kinds of answer count from this device: a person's, a review's or automatic."""
        if not self.is_approver(device, policy):
            return []
        return ["person", *policy.of(policy.label_of(device, self._device.id)).accept]

    def answers_itself(self, caller: str, verdict: Verdict, policy: Policy) -> bool:
        """Whether a direct call needs no further approval, since an approver has sent it.

        Its link proves who sent it, so a signature would add nothing.
        """
        needs_more = verdict.by_rule or verdict.needs_person
        return verdict.effect == "ask" and not needs_more and self.is_approver(caller, policy)

    def answerer(self, run: Run, policy: Policy) -> str | None:
        """Who has approved what the run's verdict asks, under this policy. None if nobody."""
        if run.approval.vouched and self.answers_itself(run.caller, run.verdict, policy):
            return f"{self._peers.name_of(run.caller)} (direct)"
        answer = run.approval.answer
        if answer and answer.allow and not self._objection(run, answer, policy):
            return self._describe(answer)
        caller = (run.caller, run.call.origin, run.call.scope)
        for (_, id), timed in self._unexpired().items():
            covered = may_last(run.verdict) and timed.covers(run.verdict)
            covered = covered and id != run.call.id  # That one was approved as its card showed it.
            still_valid = timed.approval.by in self.accepted_kinds(timed.approval.approver, policy)
            if timed.run == caller and covered and still_valid:
                return f"{self._describe(timed.approval)}, for a time with {id}"
        return None

    def require_open(self, run: Run, approval: Approval, policy: Policy) -> None:
        """Raises unless `approval` is valid, and `run` still waits for one."""
        if objection := self._objection(run, approval, policy):
            raise MeshError(Code.DENIED, f"{self._device.name} refused the approval: {objection}.")
        if run.state is not State.WAITING or run.approval.answer or run.scope.cancel_called:
            raise self.why_not_waiting(run)

    def decide(self, run: Run, approval: Approval, basis: str | None, policy: Policy) -> None:
        """Give the run an approver's answer. Raises unless that is valid and still awaited.

        `basis` is that of the card that was answered. It is checked again before the start.
        """
        self.require_open(run, approval, policy)
        if approval.allow and approval.lasts:
            if not may_last(run.verdict):
                raise MeshError(
                    Code.INVALID,
                    "An approval for a time covers only sandboxed commands and writes in shared "
                    "folders, where no rule asks and no person must. Approve this call once, "
                    "without --for.",
                )
            caller = (run.caller, run.call.origin, run.call.scope)
            deadline, verdict = trio.current_time() + approval.lasts, run.verdict
            timed = _TimedApproval(
                caller, approval, bool(verdict.online), deadline, [*verdict.hosts], [*verdict.lent]
            )
            self._timed[run.caller, run.call.id] = timed
        run.approval.accept(approval, basis)
        run.approval.credit(self._describe(approval))
        run.changes.announce()

    def why_not_waiting(self, run: Run) -> MeshError:
        """The error that says why `run` no longer waits for a decision."""
        if run.state is State.EXPIRED:
            return MeshError(Code.EXPIRED, f"The call '{run.call.id}' has expired. Nothing ran.")
        who = run.approval.decider
        what = f"was already decided by {who}" if who else "does not wait"
        return MeshError(Code.DECIDED, f"The call '{run.call.id}' {what}. Its state: {run.state}.")

    def standing(self, viewer: str, policy: Policy) -> list[Standing]:
        """The approvals for a time that `viewer` may see."""
        return [
            self._standing(key, timed)
            for key, timed in self._unexpired().items()
            if viewer == key[0] or self.is_approver(viewer, policy)
        ]

    def _standing(self, key: tuple[str, str], timed: _TimedApproval) -> Standing:
        left = timed.deadline - trio.current_time()
        return Standing(key[1], self._peers.name_of(key[0]), timed.run[2], left)

    def revoke(self, id: str, viewer: str, policy: Policy | None) -> list[Standing]:
        """End the approvals for a time with this id that `viewer` may end, and return them.

        With no `policy`, those are only the ones given to or by the viewer.
        """
        may_revoke_all = policy is not None and self.is_approver(viewer, policy)
        revoked = []
        for key, timed in list(self._unexpired().items()):
            if key[1] == id and (may_revoke_all or viewer in (key[0], timed.approval.approver)):
                revoked.append(self._standing(key, self._timed.pop(key)))
        return revoked

    def forget(self, device: str) -> None:
        """End what was approved for or by an unpaired device, in case it pairs again."""
        for key, timed in list(self._timed.items()):
            if device in (key[0], timed.approval.approver):
                del self._timed[key]

    def _unexpired(self) -> dict[tuple[str, str], _TimedApproval]:
        now = trio.current_time()
        self._timed = {key: timed for key, timed in self._timed.items() if timed.deadline > now}
        return self._timed

    def _objection(self, run: Run, approval: Approval, policy: Policy) -> str:
        """Why the approval does not count. Empty if it does."""
        name = self._peers.name_of(approval.approver)
        if not self.is_approver(approval.approver, policy):
            return f"{name} is not one of its approvers (meshd grant {name} --approver)"
        # A run from the journal has no decision.
        if run.decision and run.verdict.needs_person and approval.by != "person":
            return "only a person can answer this call"
        if approval.by not in self.accepted_kinds(approval.approver, policy):
            return f"its policy does not list '{approval.by}' under `accept` for {name}"
        device = self._device
        if not (run.digest and is_genuine(approval, run.digest, device.id, device.epoch)):
            return "the signature is not for this call on this Hand"
        return ""

    def _describe(self, approval: Approval) -> str:
        how = ", ".join(
            filter(None, (approval.by, approval.via, "" if approval.allow else "denied"))
        )
        return f"{self._peers.name_of(approval.approver)} ({how})"


def may_last(verdict: Verdict) -> bool:
    """Whether an approval for a time can answer this verdict."""
    return verdict.routine and not verdict.needs_person
