"""Unpairing a device because an approver asks for it."""

import os
from contextlib import suppress

import trio

from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.runs.approvals import Approvals
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.newcomers import NewcomerApi
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import DEVICE_ID, ById, Empty, Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import State
from meshd_protocol.wire.convert import require


class RevocationApi:
    """The handler of `peer.revoke`. Each request, also a refused one, enters the audit trail."""

    def __init__(
        self,
        node: Node,
        policy: PolicyFile,
        approvals: Approvals,
        newcomers: NewcomerApi,
        journal: Journal,
        store: OutputStore,
    ) -> None:
        self._node = node
        self._policy = policy
        self._approvals = approvals
        self._newcomers = newcomers
        self._journal = journal
        self._store = store

    async def revoke(self, request: ById, channel: ServerChannel) -> Empty:
        """Unpair a device. The answer does not tell whether it was paired."""
        require(DEVICE_ID.fullmatch(request.id), "id", "is not a device id")
        caller, policy = channel.caller.device, await self._policy.current()
        args = {"peer": self._node.peers.name_of(request.id), "id": request.id}
        entry = Run(caller, Call(os.urandom(8).hex(), "unpair", args), b"", self._store, held=False)
        with trio.CancelScope(shield=True):
            try:
                if not self._approvals.is_approver(caller, policy):
                    raise MeshError(
                        Code.DENIED,
                        f"This device is not one of its approvers. Run on {self._node.device.name}:"
                        f" meshd unpair {request.id}",
                    )
                if request.id in (caller, self._node.device.id):
                    raise MeshError(Code.INVALID, "A revocation names a third device.")
                await self._unpair(request.id, entry)
            except MeshError as error:
                entry.outcome.error = Problem.of(error)
                await self._conclude(
                    entry, State.FAILED if entry.approval.decided_by else State.REJECTED
                )
                raise
            await self._conclude(entry, State.SUCCEEDED)
        return Empty()

    async def _unpair(self, id: str, entry: Run) -> None:
        entry.approval.credit(f"{self._node.peers.name_of(entry.caller)} (direct)")
        # Only an entry that was recorded first is kept for good. The others are bounded.
        # Whoever holds a lost device must not escape by giving it a new key.
        for peer in [each for each in self._node.peers if id in (each.id, *each.former_keys)]:
            with suppress(MeshError):  # A full disk must not leave a lost device its access.
                self._journal.record(entry, State.RUNNING)
            await self._node.unpair(peer)
        self._newcomers.forget(id)

    async def _conclude(self, entry: Run, state: State) -> None:
        with suppress(MeshError):
            self._journal.conclude(entry, state, None, None)
            await self._journal.database.synced()
