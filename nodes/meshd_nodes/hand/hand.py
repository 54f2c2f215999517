"""The Hand's wiring, and its handlers for the requests of peers and of its owner."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Final

import trio

from meshd_nodes.hand.changes.recorder import Recorder
from meshd_nodes.hand.erasing import Eraser
from meshd_nodes.hand.network.access import Gate
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.restart import HandRestart
from meshd_nodes.hand.runs import journal
from meshd_nodes.hand.runs.admission import Admission
from meshd_nodes.hand.runs.approvals import Approvals
from meshd_nodes.hand.runs.audit import AuditApi
from meshd_nodes.hand.runs.followers import Followers
from meshd_nodes.hand.runs.inbox import ApprovalApi
from meshd_nodes.hand.runs.newcomers import NewcomerApi
from meshd_nodes.hand.runs.oversight import OversightApi
from meshd_nodes.hand.runs.retention import Retention
from meshd_nodes.hand.runs.revocations import RevocationApi
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.runner import KillLeftovers, Runner
from meshd_nodes.hand.runs.search import WordIndex
from meshd_nodes.hand.runs.toolbox import Toolbox
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools import web_fetch
from meshd_nodes.hand.tools.agent_settings import AgentSettings
from meshd_nodes.hand.tools.built_in import BUILT_IN
from meshd_nodes.hand.tools.context import ToolContext, ToolFactory
from meshd_nodes.hand.tools.mcp.settings import ServerSettings
from meshd_nodes.hand.tools.mcp.tools import OwnTools
from meshd_nodes.hand.tools.overview import audit_overview, overview
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.platforms import children
from meshd_nodes.storage.database import Database
from meshd_protocol import methods
from meshd_protocol.crypto.digests import digest
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import AddRule, Check, Checked
from meshd_protocol.messages.changes import EndRecording
from meshd_protocol.messages.links import Empty, Problem
from meshd_protocol.messages.runs import (
    Attach,
    Call,
    Cancel,
    Nudge,
    Origin,
    Overview,
    Rehearse,
    Status,
    Survey,
    Tools,
)
from meshd_protocol.states import State
from meshd_protocol.tools import WebFetch

_SPILL_INTERVAL: Final = 1.0


class Hand:
    """Builds the parts of a Hand, and serves its methods on `node`.

    A call arrives at `_attach`, which makes a `Run` and gives it to the `Runner`. `servers` and
    `agents` are the owner's tools from config.toml. `resources` closes the journal.
    """

    def __init__(
        self,
        node: Node,
        policy: PolicyFile,
        nursery: trio.Nursery,
        resources: ExitStack,
        servers: dict[str, ServerSettings],
        agents: dict[str, AgentSettings],
        *,
        tools: Sequence[ToolFactory] = BUILT_IN,
        kill_leftovers: KillLeftovers = children.kill_leftovers,
    ) -> None:
        device = self._device = node.device
        self._peers = node.peers
        self._policy = policy
        self._nursery = nursery
        database = Database(device.home.path("journal.db"), journal.MIGRATIONS, disk=device.disk)
        resources.enter_context(closing(database))
        self._store = OutputStore(device.home.path("output"), device.limits)
        self._journal = journal.Journal(database, self._store, device.limits.refusals_kept)
        self._approvals = Approvals(device, node.peers)
        self._followers = Followers(nursery)
        self._homes = Homes(device.home, device.limits)
        recorder = self._recorder = Recorder(device, nursery, lambda: self._admission.protected())
        resources.callback(recorder.close)
        gate = Gate(device.name, self._current_evaluator, policy.current, self._journal)
        context = ToolContext(
            device, self._homes, nursery, node.forwards, recorder, self._reconsider, gate
        )
        offered = [make(context) for make in tools]
        if agents:
            from meshd_nodes.hand.tools.agent import tool as agent_tool

            offered += (agent_tool(context, name, agent) for name, agent in agents.items())
        code = [path for agent in agents.values() for path in agent.code]
        self._own_tools = OwnTools(servers, device, nursery)
        self._toolbox = Toolbox(device.name, offered, self._own_tools, code)
        self._admission = Admission(
            device, node.peers, policy, self._journal, self._approvals, self._toolbox
        )
        self._runner = Runner(
            device, self._admission, self._journal, nursery, kill_leftovers, recorder.around
        )
        policy.on_change += self._runner.reconsider, gate.reconsider
        self._retention = Retention(device, self._journal, self._store)
        kept = (self._store, self._journal, self._approvals, self._admission, self._runner)
        self.restart = HandRestart(node.peers, policy, context, *kept)
        node.on_unpair.append(self._stop_peer)
        node.roster.on_replace.append(self._homes.hand_over)
        serve = node.dispatcher.serve
        serve(methods.RUN_ATTACH, self._attach)
        serve(methods.RUN_CANCEL, self._cancel)
        serve(methods.RUN_NUDGE, self._nudge)
        serve(methods.RUN_REHEARSE, self._rehearse)
        serve(methods.RECORDING_END, self._end_recording)
        serve(methods.TOOL_LIST, self._list_tools)
        serve(methods.OVERVIEW, self._overview)
        parts = (self._approvals, self._admission, self._runner, self._journal, self._toolbox)
        inbox = ApprovalApi(device, node.peers, policy, *parts)
        serve(methods.APPROVAL_LIST, inbox.show)
        serve(methods.APPROVAL_DECIDE, inbox.decide)
        serve(methods.APPROVAL_REVOKE, inbox.revoke)
        serve(methods.APPROVAL_RECALL, inbox.recall)
        newcomers = NewcomerApi(node, policy, self._journal)
        serve(methods.PEER_INTRODUCE, newcomers.introduce)
        serve(methods.NEWCOMER_LIST, newcomers.list)
        serve(methods.NEWCOMER_DECIDE, newcomers.decide)
        revocations = RevocationApi(
            node, policy, self._approvals, newcomers, self._journal, self._store
        )
        serve(methods.PEER_REVOKE, revocations.revoke)
        serve(methods.POLICY_CHECK, self._check)
        serve(methods.POLICY_ADD, self._add_rule)
        self._index = WordIndex(database)
        trail = AuditApi(database, self._index, node.peers, policy)
        serve(methods.AUDIT, trail.read)
        serve(methods.AUDIT_READ, trail.read)
        oversight = OversightApi(node.peers, self._runner, self._journal)
        serve(methods.HAND_RUNS, oversight.list)
        serve(methods.HAND_CANCEL, oversight.cancel)
        Eraser(node, self._runner, self._journal, self._store, self._homes, recorder).serve()
        serve(methods.STORAGE_FREE, node.usage.free)

    @property
    def active(self) -> int:
        """How many runs have not ended."""
        return len(self._runner.live)

    def has_run(self, mark: int) -> bool:
        """Whether processes with that mark belong to a run that has not ended."""
        return any(run.entry.mark == mark for run in self._runner.live.values())

    async def start(self) -> None:
        """Settle what the last daemon left, and start the background tasks."""
        await self._own_tools.recover()
        handed_over = {run.name for run in self._runner.live.values()}
        await self._runner.recover(self.restart.entries)
        self._recorder.start(handed_over)
        self._homes.adopt_caches()
        for former in self._peers.own.former_keys:
            self._homes.hand_over(former, self._device.id)
        self._nursery.start_soon(self._tend_live_runs)
        self._nursery.start_soon(self._index.keep_current, self._runner.changes)
        self._nursery.start_soon(self._retention.keep_output_bounded)
        self._nursery.start_soon(self._retention.keep_homes_bounded, self._homes)

    async def stop(self) -> None:
        """Refuse new calls, stop every run, and wait until all have ended."""
        self._runner.closing = True
        for run in list(self._runner.live.values()):
            # The client of a forward starts another run, unless somebody meant to end it.
            code = Code.INTERRUPTED if run.call.tool in ("forward", "listen") else Code.CANCELLED
            run.stop(MeshError(code, f"meshd on {self._device.name} was stopped."))
        await self._runner.changes.until(lambda: not self._runner.live)
        with suppress(MeshError):
            self._journal.expiry.count()

    async def _reconsider(self, run: Run) -> None:
        await self._admission.reconsider(run)

    async def _current_evaluator(self, caller: str, origin: Origin) -> Evaluator:
        return self._admission.evaluator(await self._policy.current(), caller, origin)

    def _unknown(self) -> Status:
        return Status(
            State.LOST,
            error=Problem(
                Code.LOST,
                f"{self._device.name} has restarted and has no record of this call, so nobody "
                "knows whether it ran. It was not run again. To run it anew, use a new id.",
            ),
        )

    def _attach(self, request: Attach, channel: ServerChannel) -> None:
        """Follow the run with this id, and start it first if it is new. An id never runs twice."""
        caller, call = channel.caller.device, request.call
        call_digest = digest(caller, call) if call else None
        if run := self._runner.find(caller, request.id):
            if call and run.digest not in (None, call_digest):
                raise MeshError(
                    Code.CONFLICT,
                    f"{self._device.name} knows the id '{call.id}' for another call. "
                    "Choose a new id.",
                )
        elif call and request.epoch == self._device.epoch:
            run = Run(
                caller,
                call,
                call_digest,
                self._store,
                held=not request.detached,
                piped=request.piped,
            )
            self._runner.start(run)
        else:
            return channel.reply(self._unknown())  # The journal may have been restored or wiped.
        return self._followers.follow(run, request.watch, channel)

    async def _cancel(self, request: Cancel, channel: ServerChannel) -> Status:
        caller = channel.caller.device
        run = self._runner.find(caller, request.id)
        if run is None:
            if request.epoch != self._device.epoch:
                return self._unknown()
            run = Run(caller, Call(request.id, ""), None, self._store, held=False)
            self._runner.start(run)  # It overtook its call, which must find it here.
        if not request.only_if_input_open:
            run.stop(MeshError(Code.CANCELLED, "Cancelled by its caller."), request.signal)
        elif not run.input.stdin.ended:
            run.stop(MeshError(Code.CANCELLED, "Cancelled: the writer of its input was lost."))
        return run.status()

    async def _nudge(self, nudge: Nudge, channel: ServerChannel) -> Empty:
        if run := self._runner.live.get((channel.caller.device, nudge.id)):
            run.input.nudge(nudge)
        return Empty()

    async def _end_recording(self, request: EndRecording, channel: ServerChannel) -> Empty:
        await self._recorder.end(channel.caller.device, request.work, request.call)
        return Empty()

    def _stop_peer(self, device: str) -> None:
        self._approvals.forget(device)
        for run in list(self._runner.live.values()):
            if run.caller == device:
                run.stop(MeshError(Code.CANCELLED, "Its caller was unpaired."))

    async def _list_tools(self, _: Empty, channel: ServerChannel) -> Tools:
        evaluators = []
        with suppress(MeshError):  # A broken policy lets nobody use the owner's tools.
            policy, caller = await self._policy.current(), channel.caller.device
            evaluators = [
                self._admission.evaluator(policy, caller, origin) for origin in ("direct", "model")
            ]
        return await self._toolbox.describe(evaluators)

    async def _overview(self, survey: Survey, channel: ServerChannel) -> Overview:
        policy = await self._policy.current()
        evaluator = self._admission.evaluator(policy, channel.caller.device, "model")
        told = await read_in_thread(overview, evaluator, survey)
        audit_overview(self._journal, channel.caller.device, survey, told)
        return told

    async def _check(self, request: Check, _: ServerChannel) -> Checked:
        policy, caller = await self._policy.current(), self._peers.named(request.peer).id
        tool = self._toolbox.find(request.tool)
        evaluator = self._admission.evaluator(policy, caller, request.origin)
        arguments = tool.parse(request.args)
        verdict = await read_in_thread(evaluator.call, request.tool, tool.reach, arguments)
        if (
            isinstance(arguments, WebFetch)
            and verdict.effect != "deny"
            and (why := await web_fetch.objection(arguments, evaluator))
        ):
            verdict = verdict._replace(effect="deny", reason=why)
        direct = request.origin == "direct"
        answered = direct and self._approvals.answers_itself(caller, verdict, policy)
        hosts = [*verdict.hosts, *verdict.ruled_hosts]
        return Checked(
            verdict.effect, verdict.reason, verdict.sandboxed, verdict.online, answered, hosts
        )

    async def _rehearse(self, request: Rehearse, channel: ServerChannel) -> Checked:
        caller, call = channel.caller.device, Call("rehearsal", "run", request.args)
        await self._runner.rehearse(Run(caller, call, None, self._store, held=False))
        return await self._check(Check(caller, call.tool, call.args), channel)

    async def _add_rule(self, request: AddRule, _: ServerChannel) -> Empty:
        rule = dict(request.rule)
        if name := rule.get("peer"):
            peer = self._peers.named(str(name))
            self._policy.give(peer.id, peer.name, await self._policy.of(peer.id))
            rule["peer"] = (await self._policy.current()).label_of(peer.id, self._device.id)
        self._policy.add_rule(rule)
        return Empty()

    async def _tend_live_runs(self) -> None:
        """Every second while there are runs, save their output and look for a new policy."""
        while True:
            await self._runner.changes.until(lambda: self._runner.live)
            await trio.sleep(_SPILL_INTERVAL)
            self._spill_output()
            with suppress(MeshError):
                await self._policy.current()  # A change wakes the calls that wait.

    def _spill_output(self) -> None:
        for run in self._runner.live.values():
            if run.state is State.RUNNING:
                run.output.spill()  # So that it outlives a crash.
                run.changes.announce()  # A full disk may have room again.
