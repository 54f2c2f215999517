"""The `mission.*` methods."""

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.workflows.mission.ledger import ledger_of
from meshd_nodes.mind.workflows.places import shown
from meshd_nodes.mind.workflows.reader import Reader
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation.events import Resumed
from meshd_protocol.conversation.requests import ByConversation, Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.missions import Amend, Amended, Mission, Missions, StartMission
from meshd_protocol.workflows.specs import MOST_CHECKS, Latest, WorkflowSpec


class MissionApi:
    """Starts, amends and reports missions. A pause is an ordinary stop of the conversation."""

    def __init__(
        self,
        peers: Peers,
        store: Store,
        conversations: ConversationRegistry,
        intake: Intake,
        reader: Reader,
        specs: Specs,
    ) -> None:
        self._peers = peers
        self._store = store
        self._conversations = conversations
        self._intake = intake
        self._reader = reader
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.MISSION_START, self.start)
        dispatcher.serve(methods.MISSION_AMEND, self.amend)
        dispatcher.serve(methods.MISSION_SHOW, self.show)
        dispatcher.serve(methods.MISSION_LIST, self.list)

    async def start(self, request: StartMission, channel: ServerChannel) -> Saved:
        async def spec() -> WorkflowSpec:
            if request.place:
                return WorkflowSpec(
                    "mission", await self._reader.existing(request.place), request.checks
                )
            return evolve(
                await self._specs.in_project(request.project), kind="mission", checks=request.checks
            )

        return await self._specs.begin(request, channel, spec)

    async def amend(self, request: Amend, channel: ServerChannel) -> Mission:
        """Add a requirement or checks. With neither, resume the mission."""
        conversation = self._specs.find(request.conversation, "mission")
        store, head = self._store, conversation.head
        ledger = ledger_of(store, conversation.id)
        amended = Amended(message=request.id, text=request.text, checks=request.checks)
        state, adds = ledger.state(head), request.text or request.checks
        if len({*request.checks, *(check.command for check in ledger.checks)}) > MOST_CHECKS:
            raise MeshError(Code.TOO_LARGE, f"A mission has at most {MOST_CHECKS} checks.")
        if known := ledger.amendments.get(request.id):
            if (known.text, known.checks) != (amended.text, amended.checks):
                raise MeshError(Code.CONFLICT, f"The id '{request.id}' was used for other input.")
        elif adds and state in ("paused", "pausing"):
            conversation.append(amended)
        elif adds or state not in ("running", "complete"):
            checks = "".join(f"\nThis check must pass too: {check}" for check in request.checks)
            text = (request.text + checks if adds else "Go on with the mission.").removeprefix("\n")
            send = Send(request.id, text, conversation.id, interject=True)
            before = [amended, Resumed()] if head.held else [amended]
            await self._intake.accept(send, channel, before=before)
        await store.database.synced()
        return self._report(conversation.id)

    async def show(self, request: ByConversation, _: ServerChannel) -> Mission:
        return self._report(self._specs.find(request.conversation, "mission").id)

    async def list(self, request: Latest, _: ServerChannel) -> Missions:
        found = self._specs.latest("mission", request.limit)
        return Missions([self._report(id, short=True) async for id in found])

    def _report(self, id: str, *, short: bool = False) -> Mission:
        mission = ledger_of(self._store, id).report(self._conversations.head(id), short=short)
        return evolve(mission, place=shown(self._peers, mission.place))
