"""The owner's view of what others run on this Hand now."""

from attrs import frozen

from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.runner import Runner
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import HandRun, HandRuns, StopRun
from meshd_protocol.messages.links import Empty, require_id


@frozen
class OversightApi:
    """The handlers of `hand.runs` and `hand.cancel`. They work under a broken policy too."""

    _peers: Peers
    _runner: Runner
    _journal: Journal

    async def list(self, _: Empty, __: ServerChannel) -> HandRuns:
        return HandRuns([*map(self._describe, self._runner.live.values())])

    async def cancel(self, request: StopRun, _: ServerChannel) -> HandRun:
        """Stop a run, and reply once it has ended."""
        run = self._find(request)
        run.stop(MeshError(Code.CANCELLED, f"Cancelled by the owner of {self._peers.own.name}."))
        await run.changes.until(lambda: run.ended)
        return self._describe(run)

    def _find(self, request: StopRun) -> Run:
        require_id(request.id)
        caller = request.peer and self._peers.named(request.peer).id
        live = [run for run in self._runner.live.values() if run.call.id == request.id]
        for runs in (live, self._journal.with_id(request.id)):
            found = [run for run in runs if caller in ("", run.caller)]
            if len(found) > 1:
                names = ", ".join(self._peers.name_of(run.caller) for run in found)
                raise MeshError(
                    Code.CONFLICT, f"{names} each have a run '{request.id}'. Name one with --from."
                )
            if found:
                return found[0]
        raise MeshError(
            Code.NOT_FOUND,
            f"No run here{' for that device' if caller else ''} has the id '{request.id}'. "
            "`meshd jobs --here` lists them.",
        )

    def _describe(self, run: Run) -> HandRun:
        sql = "SELECT created, summary FROM runs WHERE rowid = ?"
        rows = self._journal.database.read(sql, run.entry.row)
        created, text = rows[0] if rows else (None, summary(run.call))
        call, peer = run.call, self._peers.name_of(run.caller)
        return HandRun(
            call.id, peer, call.origin, call.tool, text, run.state, created, run.entry.row
        )
