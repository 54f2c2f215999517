"""The Mind as a role: the one place where its parts are made and given to each other."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import structlog
import trio

from meshd_nodes.home import Home
from meshd_nodes.mesh.device import Grants
from meshd_nodes.mesh.node import Node
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.approvals.inbox import ApprovalInbox
from meshd_nodes.mind.approvals.permission import Permission
from meshd_nodes.mind.artifacts.api import ArtifactApi
from meshd_nodes.mind.artifacts.deliver import deliver_tool
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.mind.deletion import Deletion
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.hands.overviews import Overviews
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import Models, transcription
from meshd_nodes.mind.schedules.api import ScheduleApi
from meshd_nodes.mind.schedules.questions import Questions
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.tools.calls import TurnCalls
from meshd_nodes.mind.tools.long_work import long_work_tools
from meshd_nodes.mind.tools.own_tools import BasicTools
from meshd_nodes.mind.tools.send_file import send_file_tool
from meshd_nodes.mind.tools.toolset import Toolsets
from meshd_nodes.mind.turns.ending import TurnEnder
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.turns.loops import Loops
from meshd_nodes.mind.turns.news import tell_of_end
from meshd_nodes.mind.turns.runner import TurnRunner
from meshd_nodes.mind.turns.subtask import Subtasks
from meshd_nodes.mind.turns.workflow import Workflow
from meshd_nodes.mind.workflows.table import workflow_table
from meshd_protocol.errors import MeshError
from meshd_protocol.handover import HandedTurn
from meshd_protocol.messages.links import FaceGrant

log = structlog.get_logger()


class Mind:
    """Serves conversations, workflows, schedules and artifacts on `node`.

    Its tasks run in `nursery`, and its files are closed with `resources`. `mind.db` is opened by
    the first request that needs it, or by `start` if the last daemon left work unfinished.
    """

    def __init__(
        self,
        node: Node,
        grants: Grants,
        settings: Callable[[], MindSettings],
        nursery: trio.Nursery,
        resources: ExitStack,
        models: Callable[[Home], Models] = Models,
    ) -> None:
        self._node = node
        self._grants = grants
        device, peers, dispatcher = node.device, node.peers, node.dispatcher

        store = Store(device.home.path("mind.db"), device.disk, resources)
        conversations = ConversationRegistry(store, device)
        model_client = models(device.home)
        catalogue = Catalogue(node, nursery)
        runs = Runs(node, nursery)
        rules = DenyRules(peers, settings)
        inbox = ApprovalInbox()
        new_permission = partial(Permission, node, rules, inbox, runs)
        new_calls = partial(TurnCalls, store, runs, new_permission)

        # These two are filled below: workflows and some tools start turns themselves.
        workflows: dict[str, Workflow] = {}
        toolsets = Toolsets(device, catalogue, Overviews(node, rules))
        ender = TurnEnder(store, conversations, runs, workflows, nursery)
        runner = TurnRunner(store, settings, model_client, toolsets, new_calls, workflows, ender)
        loops = Loops(device.id, store, conversations, runs, runner, self._grant_of, nursery)
        intake = Intake(
            device, peers, store, conversations, settings, model_client, workflows, loops
        )
        subtasks = Subtasks(store, conversations, loops)
        artifacts = ArtifactStore(device.home, device.disk, resources)
        questions = Questions(store, conversations, loops)
        schedules = ScheduleApi(node, intake, questions, nursery, resources)

        toolsets.add(BasicTools(store, catalogue, runs).all())
        toolsets.add([send_file_tool(node.peers)])
        toolsets.add([deliver_tool(peers, artifacts), subtasks.tool, *long_work_tools(store)])
        transcribe = partial(transcription.transcribe, device.home, model_client)
        workflows |= workflow_table(
            peers,
            store,
            conversations,
            catalogue,
            runs,
            rules,
            loops,
            intake,
            subtasks,
            transcribe,
            partial(transcription.load, device.home),
            nursery,
        )
        for workflow in workflows.values():
            toolsets.add(workflow.tools)
            workflow.serve(dispatcher)
        api = ConversationApi(peers, store, conversations, intake, loops, inbox, self._grant_of)
        api.serve(dispatcher)
        ArtifactApi(artifacts, conversations).serve(dispatcher)
        schedules.serve(dispatcher)
        deletion = Deletion(
            node, store, conversations, loops, artifacts, schedules, settings, nursery
        )
        deletion.serve()

        store.on_open += [loops.recover, deletion.wake]
        ender.on_end.append(partial(tell_of_end, device.attention, store))
        node.on_unpair.append(loops.stop_peer)
        grants.on_change.append(loops.grants_changed.announce)
        self._store = store
        self._loops = loops
        self._schedules = schedules
        self._deletion = deletion
        self._nursery = nursery

    @property
    def active(self) -> int:
        """How many conversations have work. A schedule's work is counted where it runs."""
        return self._loops.active

    def problems(self) -> list[str]:
        """The lines about schedules and deletions that `meshd status` shows."""
        return [*self._schedules.problems(), *filter(None, [self._deletion.problem])]

    def obstacles(self) -> list[str]:
        """The conversations whose turns could not go on after a restart now."""
        return self._loops.obstacles()

    def hand_over(self) -> list[HandedTurn]:
        return self._loops.hand_over()

    def adopt(self, turns: list[HandedTurn]) -> None:
        """Have the last daemon's turns go on. Call it before `start`."""
        self._loops.adopt(turns)

    async def start(self) -> None:
        """Take up unfinished work and start the schedules. A failure spares the other roles."""
        try:
            if self._store.has_unfinished_work():
                self._store.open()
        except MeshError as error:  # Each Face is told the same, when it asks.
            log.error("the Mind cannot start", cause=error.message)
        self._schedules.start()
        self._nursery.start_soon(self._deletion.keep_to_retention)

    async def stop(self) -> None:
        self._schedules.stop()
        await self._loops.close()

    async def _grant_of(self, device: str) -> FaceGrant:
        if device == self._node.device.id:
            return "operator"
        return (await self._grants.of(device)).face if self._node.peers.get(device) else "none"
