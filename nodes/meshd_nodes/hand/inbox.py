"""The calls that wait for approval, as approvers see and answer them."""

from contextlib import suppress
from functools import partial
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.hand.approvals import Approvals
from meshd_nodes.hand.clearance import Clearance
from meshd_nodes.hand.journal import Journal
from meshd_nodes.hand.judge import Judge
from meshd_nodes.hand.policy_file import PolicyFile
from meshd_nodes.hand.run import Run
from meshd_nodes.hand.runner import Runner
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.toolbox import Toolbox
from meshd_nodes.mesh.connection import Serving
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_protocol import messages
from meshd_protocol.convert import encode, structure
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages import Empty
from meshd_protocol.states import State

_INBOX_OVERHEAD: Final = 16 * 1024


@frozen
class Inbox:
    _device: Device
    _peers: Peers
    _policy: PolicyFile
    _approvals: Approvals
    _clearance: Clearance
    _runner: Runner
    _journal: Journal
    _toolbox: Toolbox

    async def show(self, _: Empty, channel: Serving) -> messages.Inbox:
        """An approver sees all that waits. Any other device sees its own calls, to relay them."""
        policy, viewer = await self._policy.current(), channel.caller.device
        accepts = self._approvals.accepted_kinds(viewer, policy)
        sight = self._clearance.judge(policy, viewer, "direct")
        pending, left_out, room = [], 0, self._device.message_limit - _INBOX_OVERHEAD
        for run in list(self._runner.live.values()):
            waits = run.state is State.WAITING and not run.approval
            if waits and (accepts or run.caller == viewer):
                shown = await self._pending(run, sight, accepts)
                # A few large calls must not make the whole list too large to send.
                if (size := len(encode(shown))) > room:
                    size = len(encode(shown := evolve(shown, preview="")))
                if size > room:
                    left_out += 1
                else:
                    pending.append(shown)
                    room -= size
        return messages.Inbox(pending, self._approvals.standing(viewer, policy), left_out)

    async def _pending(self, run: Run, sight: Judge, accepts: list[str]) -> messages.Pending:
        verdict, preview = run.verdict, ""
        reading = partial(sight.path, "read_file", verdict.path, write=False)
        sees = (await read_in_thread(reading)).effect
        with suppress(MeshError, OSError):  # The arguments themselves are shown instead.
            tool = self._toolbox.find(run.call.tool)
            preview = await tool.preview(run, sees == "allow" or (sees == "ask" and bool(accepts)))
        return messages.Pending(
            caller=run.caller,
            caller_name=self._peers.name_of(run.caller),
            call=run.call,
            reason=verdict.reason,
            expires_in=max(0.0, run.approval_deadline - trio.current_time()),
            folder=verdict.path,
            sandboxed=verdict.sandboxed,
            online=verdict.online,
            preview=preview,
            accepts=accepts,
        )

    async def decide(self, request: messages.Decide, _: Serving) -> Empty:
        approval = structure(request.approval, messages.Approval, closed=True)
        policy = await self._policy.current()
        if not (run := self._runner.find(request.caller, request.id)):
            raise MeshError(Code.NOT_FOUND, f"No call with the id '{request.id}' waits here.")
        self._approvals.decide(run, approval, policy)
        if approval.lasts:
            self._runner.reconsider()
        return Empty()

    async def revoke(self, request: messages.ById, channel: Serving) -> Empty:
        self._approvals.revoke(request.id, channel.caller.device, await self._policy.current())
        return Empty()

    async def recall(self, request: messages.ById, channel: Serving) -> Empty:
        """Tell an approver who came too late what became of the call."""
        messages.require_id(request.id)
        if self._approvals.is_approver(channel.caller.device, await self._policy.current()):
            for run in self._journal.with_id(request.id):
                raise self._approvals.fate(self._runner.live.get((run.caller, request.id), run))
        return Empty()
