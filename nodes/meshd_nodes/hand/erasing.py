"""Deleting on request what a Hand stores: a deleted conversation's part, or all of one kind."""

from contextlib import suppress

import trio
from attrs import frozen

from meshd_nodes.hand.changes.recorder import Recorder
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.runner import Runner
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.mesh.calls.outbox import Erasure, scope_of
from meshd_nodes.mesh.node import Node
from meshd_protocol.errors import Code, MeshError


@frozen
class Eraser:
    """Only this device's own Mind and owner reach it. No peer can erase a Hand's records."""

    _node: Node
    _runner: Runner
    _journal: Journal
    _output: OutputStore
    _homes: Homes
    _recorder: Recorder

    def serve(self) -> None:
        self._node.on_erase.append(self._erase)
        self._node.usage.freers |= {
            "output": self._output.clear,
            "undo": self._recorder.clear,
            "homes": self._clear_homes,
        }

    async def _erase(self, erasure: Erasure) -> None:
        """End the runs of those conversations, and take out all but their ids and outcomes."""
        own = self._node.peers.own
        callers = [own.id, *own.former_keys]

        def live() -> list[Run]:
            ours = (run for run in self._runner.live.values() if run.caller in callers)
            return [run for run in ours if scope_of(run.call) in erasure.scopes]

        for run in live():
            run.stop(MeshError(Code.CANCELLED, "Its conversation was deleted."))
        with trio.move_on_after(self._node.device.limits.kill_grace_seconds + 30):
            await self._runner.changes.until(lambda: not live())
        if left := live():
            raise MeshError(Code.BUSY, f"The run {left[0].call.id} has not ended.")
        for name in self._journal.erase(callers, erasure):
            self._output.delete_run(name)
        for caller in callers:
            await self._homes.erase(caller, erasure.scopes)
        await self._recorder.erase(callers, erasure.scopes)

    async def _clear_homes(self) -> None:
        with suppress(FileNotFoundError):
            await self._homes.expire(everything=True)
