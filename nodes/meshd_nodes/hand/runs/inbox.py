"""The calls that wait for approval, as approvers see and answer them."""

import os
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.policy.rules import Policy
from meshd_nodes.hand.runs.admission import Admission
from meshd_nodes.hand.runs.approvals import Approvals, may_last
from meshd_nodes.hand.runs.cards import ApprovalCard
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.runner import Runner
from meshd_nodes.hand.runs.toolbox import Toolbox
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.errors import Code, MeshError, changed_since_shown
from meshd_protocol.messages.approvals import Approval, Decide, Inbox, ListPending, Pending, Settled
from meshd_protocol.messages.links import ById, Empty, require_id
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import State
from meshd_protocol.wire.convert import encode, structure

_INBOX_OVERHEAD: Final = 16 * 1024
_UNSENT_CARD_SECONDS: Final = 4.0
_UNSEEN: Final = "unseen"  # The basis of a card that could not be made.


@frozen
class ApprovalApi:
    """The handlers of the methods that list, answer and revoke approvals."""

    _device: Device
    _peers: Peers
    _policy: PolicyFile
    _approvals: Approvals
    _admission: Admission
    _runner: Runner
    _journal: Journal
    _toolbox: Toolbox

    async def show(self, request: ListPending, channel: ServerChannel) -> Inbox:
        """List the calls that wait: all for an approver, and its own for any other device."""
        policy, viewer = await self._policy.current(), channel.caller.device
        if request.unsent:
            listed = await self._foresee(request.unsent, viewer, policy)
        else:
            listed = await self._waiting(request.id, viewer, policy)
        pending, left_out, bytes_left = [], 0, self._device.message_limit - _INBOX_OVERHEAD
        for shown in listed:
            # A few large calls must not make the whole list too large to send.
            if (size := len(encode(shown))) > bytes_left:
                size = len(encode(shown := evolve(shown, preview="")))
            if size > bytes_left:
                left_out += 1
            else:
                pending.append(shown)
                bytes_left -= size
        approver = self._approvals.is_approver(viewer, policy)
        settled = self._settled(request.id, viewer, approver) if request.id and not listed else []
        return Inbox(pending, self._approvals.standing(viewer, policy), left_out, approver, settled)

    def _settled(self, id: str, viewer: str, sees_all: bool) -> list[Settled]:
        return [
            Settled(run.caller, self._journal.scope(stored), run.state, run.approval.decider)
            for stored in self._journal.with_id(id)
            for run in [self._runner.live.get((stored.caller, id), stored)]
            if (sees_all or run.caller == viewer) and not _waits(run)
        ]

    async def _waiting(self, id: str, viewer: str, policy: Policy) -> list[Pending]:
        await self._runner.decided()
        sees_all = self._approvals.is_approver(viewer, policy)
        cards: dict[Run, ApprovalCard | None] = {
            run: None
            for run in self._runner.live.values()
            if _waits(run) and (sees_all or run.caller == viewer) and id in ("", run.call.id)
        }

        async def fetch(run: Run) -> None:
            cards[run] = await self._card(run, viewer, policy)

        async with trio.open_nursery() as fetching:
            for run in cards:
                fetching.start_soon(fetch, run)
        return [
            self._pending(run, card, viewer, policy) for run, card in cards.items() if _waits(run)
        ]

    async def _foresee(self, call: Call, viewer: str, policy: Policy) -> list[Pending]:
        run = self._journal.unrecorded(viewer, call)
        with trio.move_on_after(_UNSENT_CARD_SECONDS):
            await self._admission.foresee(run)
            if card := await self._card(run, viewer, policy):
                if card.file_state:
                    self._admission.expect(run, card.file_state)
                pending = self._pending(run, card, viewer, policy)
                return [pending if card.verdict.effect == "ask" else evolve(pending, reason="")]
        return []

    async def _card(self, run: Run, viewer: str, policy: Policy) -> ApprovalCard | None:
        evaluator = self._admission.evaluator(policy, viewer, "direct")
        approver = self._approvals.is_approver(viewer, policy)
        with suppress(MeshError):
            tool = self._toolbox.find(run.call.tool)
            return await self._runner.cards.shown_to(
                viewer, evaluator, run, tool, approver=approver
            )
        return None

    def _pending(self, run: Run, card: ApprovalCard | None, viewer: str, policy: Policy) -> Pending:
        verdict, preview, basis, _ = card or ApprovalCard(run.verdict, "", _UNSEEN)
        accepts = self._approvals.accepted_kinds(viewer, policy)
        hosts = [*verdict.hosts, *verdict.ruled_hosts]
        return Pending(
            caller=run.caller,
            caller_name=self._peers.name_of(run.caller),
            call=run.call,
            reason=verdict.reason if card else f"{verdict.reason}. Its folder does not answer",
            expires_in=max(0.0, run.approval.deadline - trio.current_time()),
            folder=verdict.path,
            sandboxed=verdict.sandboxed,
            online=bool(hosts) or verdict.online,  # An older Face must not call it offline.
            preview=preview,
            accepts=[kind for kind in accepts if kind == "person" or not verdict.needs_person],
            git=verdict.git,
            needs_person=verdict.needs_person,
            may_last=may_last(verdict),
            basis=basis,
            hosts=hosts,
        )

    async def decide(self, request: Decide, _: ServerChannel) -> Empty:
        """Take a signed answer. A yes is refused if the card has changed since it was shown."""
        approval = structure(request.approval, Approval, closed=True)
        await self._runner.decided()
        policy = await self._policy.current()
        if not (run := self._runner.find(request.caller, request.id)):
            raise MeshError(Code.NOT_FOUND, f"No call with the id '{request.id}' waits here.")
        basis = request.basis
        if approval.allow:
            self._approvals.require_open(run, approval, policy)
            if basis is None:  # It may be for the first card, until its approver has been told.
                basis = run.approval.basis_known_to(approval.approver)
            card = await self._card(run, approval.approver, policy)
            if card and card.basis != basis:
                run.approval.warn(approval.approver, card.basis)
                raise changed_since_shown(request.id)
        self._approvals.decide(run, approval, basis, await self._policy.current())
        if approval.lasts:
            self._runner.reconsider()
        return Empty()

    async def revoke(self, request: ById, channel: ServerChannel) -> Empty:
        """End an approval for a time, and enter that in the audit trail."""
        viewer = channel.caller.device
        self._revoke(request.id, viewer, None)  # Its own need no policy, which may be broken.
        self._revoke(request.id, viewer, await self._policy.current())
        return Empty()

    def _revoke(self, id: str, viewer: str, policy: Policy | None) -> None:
        for ended in self._approvals.revoke(id, viewer, policy):
            args = {"approval": id, "caller": ended.caller_name, "scope": ended.scope}
            entry = self._journal.unrecorded(viewer, Call(os.urandom(8).hex(), "revoke", args))
            entry.approval.credit(f"{self._peers.name_of(viewer)} (direct)")
            with suppress(MeshError):  # A full disk must not keep an approval alive.
                self._journal.record(entry, State.RUNNING)
                self._journal.conclude(entry, State.SUCCEEDED, None, None)

    async def recall(self, request: ById, channel: ServerChannel) -> Empty:
        """Tell an approver who came too late what became of the call."""
        require_id(request.id)
        if self._approvals.is_approver(channel.caller.device, await self._policy.current()):
            for run in self._journal.with_id(request.id):
                raise self._approvals.why_not_waiting(
                    self._runner.live.get((run.caller, request.id), run)
                )
        return Empty()


def _waits(run: Run) -> bool:
    return run.state is State.WAITING and bool(run.decision) and not run.approval.answer
