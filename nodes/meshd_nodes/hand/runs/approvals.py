"""The Hand's half of approvals: whose signature answers an ask, once or for a time."""

from typing import NamedTuple

import trio

from meshd_nodes.hand.policy.evaluate import Verdict
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol.crypto.digests import is_genuine
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Approval, Standing
from meshd_protocol.states import State


class _Cover(NamedTuple):
    """An approval for a time."""

    run: tuple[str, str, str]  # Caller, origin and scope.
    approval: Approval
    online: bool
    deadline: float


class Approvals:
    def __init__(self, device: Device, peers: Peers) -> None:
        self._device = device
        self._peers = peers
        self._covers: dict[tuple[str, str], _Cover] = {}  # By caller and the approved call's id.

    def is_approver(self, device: str, policy: Policy) -> bool:
        listed = policy.of(policy.label_of(device, self._device.id)).grant.approver
        return listed and self._peers.get(device) is not None

    def accepted_kinds(self, device: str, policy: Policy) -> list[str]:
        if not self.is_approver(device, policy):
            return []
        return ["person", *policy.of(policy.label_of(device, self._device.id)).accept]

    def answers_itself(self, caller: str, verdict: Verdict, policy: Policy) -> bool:
        """For a direct call. Its link proves who sent it, so a signature would add nothing."""
        needs_more = verdict.by_rule or verdict.needs_person
        return verdict.effect == "ask" and not needs_more and self.is_approver(caller, policy)

    def answerer(self, run: Run, policy: Policy) -> str | None:
        """Who has answered the ask in `run.verdict`, as this policy sees it."""
        if run.approval.vouched and self.answers_itself(run.caller, run.verdict, policy):
            return f"{self._peers.name_of(run.caller)} (direct)"
        answer = run.approval.answer
        if answer and answer.allow and not self._objection(run, answer, policy):
            return self._describe(answer)
        caller = (run.caller, run.call.origin, run.call.scope)
        for (_, id), cover in self._live_covers().items():
            covered = may_last(run.verdict) and (cover.online or not run.verdict.online)
            covered = covered and id != run.call.id  # That one was approved as its card showed it.
            still_valid = cover.approval.by in self.accepted_kinds(cover.approval.approver, policy)
            if cover.run == caller and covered and still_valid:
                return f"{self._describe(cover.approval)}, for a time with {id}"
        return None

    def require_open(self, run: Run, approval: Approval, policy: Policy) -> None:
        """Raises unless `approval` is valid, and `run` still waits for one."""
        if objection := self._objection(run, approval, policy):
            raise MeshError(Code.DENIED, f"{self._device.name} refused the approval: {objection}.")
        if run.state is not State.WAITING or run.approval.answer or run.scope.cancel_called:
            raise self.fate(run)

    def decide(self, run: Run, approval: Approval, basis: str | None, policy: Policy) -> None:
        """`basis` is that of the card that was answered. It is checked again before the start."""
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
            deadline = trio.current_time() + approval.lasts
            cover = _Cover(caller, approval, bool(run.verdict.online), deadline)
            self._covers[run.caller, run.call.id] = cover
        run.approval.accept(approval, basis)
        run.approval.credit(self._describe(approval))
        run.changes.announce()

    def fate(self, run: Run) -> MeshError:
        """Why `run` no longer waits for a decision."""
        if run.state is State.EXPIRED:
            return MeshError(Code.EXPIRED, f"The call '{run.call.id}' has expired. Nothing ran.")
        who = (run.approval.decided_by or "").partition(" ")[0]  # How is for the audit trail.
        what = f"was already decided by {who}" if who else "does not wait"
        return MeshError(Code.DECIDED, f"The call '{run.call.id}' {what}. Its state: {run.state}.")

    def standing(self, viewer: str, policy: Policy) -> list[Standing]:
        return [
            self._standing(key, cover)
            for key, cover in self._live_covers().items()
            if viewer == key[0] or self.is_approver(viewer, policy)
        ]

    def _standing(self, key: tuple[str, str], cover: _Cover) -> Standing:
        left = cover.deadline - trio.current_time()
        return Standing(key[1], self._peers.name_of(key[0]), cover.run[2], left)

    def revoke(self, id: str, viewer: str, policy: Policy | None) -> list[Standing]:
        """End those with this id, and return them. With no `policy`, only the viewer's own."""
        may_revoke_all = policy is not None and self.is_approver(viewer, policy)
        revoked = []
        for key, cover in list(self._live_covers().items()):
            if key[1] == id and (may_revoke_all or viewer in (key[0], cover.approval.approver)):
                revoked.append(self._standing(key, self._covers.pop(key)))
        return revoked

    def forget(self, device: str) -> None:
        """What was approved for or by an unpaired device does not come back if it pairs again."""
        for key, cover in list(self._covers.items()):
            if device in (key[0], cover.approval.approver):
                del self._covers[key]

    def _live_covers(self) -> dict[tuple[str, str], _Cover]:
        now = trio.current_time()
        self._covers = {key: cover for key, cover in self._covers.items() if cover.deadline > now}
        return self._covers

    def _objection(self, run: Run, approval: Approval, policy: Policy) -> str:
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
    """Whether an approval for a time can answer it."""
    return verdict.routine and not verdict.needs_person
