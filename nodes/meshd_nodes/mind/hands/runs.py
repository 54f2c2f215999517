"""The runs that the Mind has sent to Hands: following, cancelling and recording their ends."""

from contextlib import suppress
from typing import Any

import trio

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.model_calls import ModelCall, SentRuns
from meshd_nodes.client.outcome import Progress
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import Caller
from meshd_nodes.mind.hands.local_client import connect_as
from meshd_nodes.mind.log.conversation import Conversation
from meshd_protocol.conversation import events
from meshd_protocol.conversation.state import OpenCall
from meshd_protocol.errors import MeshError


class Runs(SentRuns):
    """Reaches Hands through this daemon, as a client whose origin is a model."""

    def __init__(self, node: Node, nursery: trio.Nursery) -> None:
        self.time_to_stop = node.device.limits.kill_grace_seconds + 2  # For a cancelled run.
        self._node = node
        self._nursery = nursery
        self._watched: set[str] = set()
        super().__init__(self.connect(""))

    def connect(self, scope: str) -> AsyncMesh:
        """A new connection. An approval for a time covers the calls of one `scope`."""
        caller = Caller(self._node.device.id, True, "model", scope)
        return connect_as(self._node, self._nursery, caller)

    def cancel_soon(self, device: str, id: str) -> None:
        """`cancel`, in a task of its own, for a caller that is itself being cancelled."""
        self._nursery.start_soon(self.cancel, device, id)

    def watch(self, conversation: Conversation) -> None:
        """Record how each run ends that the model has been told is still going."""
        for call in conversation.head.calls:
            if call.answered and call.id not in self._watched:
                self._watched.add(call.id)
                self._nursery.start_soon(self._watch, conversation, call)

    async def _watch(self, conversation: Conversation, call: OpenCall) -> None:
        def record(**facts: Any) -> None:
            where: dict[str, Any] = {"message": call.id, "turn": call.turn, "tool": call.tool}
            with suppress(MeshError):  # Unsaved, it is asked for again after the next start.
                conversation.append(events.Progress(**where, device=call.device, **facts))

        def hear(progress: Progress) -> None:
            if progress.state == "waiting":  # Its turn is over, so nobody is there to be asked.
                self.cancel_soon(call.device, call.id)
            elif (progress.state, progress.stale) != known[-1]:
                known[-1] = (progress.state, progress.stale)
                record(state=progress.state, stale=progress.stale)

        known = [(call.state, False)]
        with ModelCall(self.follow(call.device, call.id, holds=False, output=False)) as seen:
            await seen.until(hear)
            outcome = seen.outcome()
        reason = outcome.error.message if outcome.error else ""
        record(state=outcome.state, exit_code=outcome.exit_code, reason=reason)
        self._watched.discard(call.id)
