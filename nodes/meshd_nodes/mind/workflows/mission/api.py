"""The `mission.*` methods."""

from functools import partial

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.conversation import Conversation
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
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.workflows.missions import (
    Amend,
    Amended,
    Mission,
    Missions,
    RemoveCheck,
    StartMission,
)
from meshd_protocol.workflows.specs import MOST_CHECKS, ListWork, WorkflowSpec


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
        dispatcher.serve(methods.MISSION_REMOVE_CHECK, self.remove_check)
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
        amended = Amended(message=request.id, text=request.text, checks=request.checks)
        await self._amend(conversation, amended, channel)
        return self._report(conversation.id)

    async def remove_check(self, request: RemoveCheck, channel: ServerChannel) -> Mission:
        """Remove a check. The dispatcher lets no model ask for this."""
        conversation = self._specs.find(request.conversation, "mission")
        ledger = ledger_of(self._store, conversation.id)
        if request.id not in ledger.amendments:
            _require_removable(request, [check.command for check in ledger.checks])
        instead = [request.instead] if request.instead else []
        amended = Amended(message=request.id, checks=instead, removed=request.check)
        await self._amend(conversation, amended, channel)
        return self._report(conversation.id)

    async def _amend(
        self, conversation: Conversation, amended: Amended, channel: ServerChannel
    ) -> None:
        id, head = amended.message, conversation.head
        ledger = ledger_of(self._store, conversation.id)
        amended = evolve(amended, who=self._peers.name_of(channel.caller.device))
        state, news = ledger.state(head), _for_the_model(amended)
        checks = {*amended.checks, *(check.command for check in ledger.checks)}
        if len(checks - {amended.removed}) > MOST_CHECKS:
            raise MeshError(Code.TOO_LARGE, f"A mission has at most {MOST_CHECKS} checks.")
        stays_complete = state == "complete" and not (amended.text or amended.checks)
        if known := ledger.amendments.get(id):
            if _for_the_model(known) != news:
                raise MeshError(Code.CONFLICT, f"The id '{id}' was used for other input.")
        elif news and (stays_complete or state in ("paused", "pausing")):
            conversation.append(amended)
        elif news or state not in ("running", "complete"):
            send = Send(id, news or "Go on with the mission.", conversation.id, interject=True)
            before = [amended, Resumed()] if head.held else [amended]
            await self._intake.accept(send, channel, before=before)
        await self._store.database.synced()

    async def show(self, request: ByConversation, _: ServerChannel) -> Mission:
        return self._report(self._specs.find(request.conversation, "mission").id)

    async def list(self, request: ListWork, _: ServerChannel) -> Missions:
        report = partial(self._report, short=True)
        return Missions(*await self._specs.page("mission", request, report))

    def _report(self, id: str, *, short: bool = False) -> Mission:
        mission = ledger_of(self._store, id).report(self._conversations.head(id), short=short)
        return evolve(mission, place=shown(self._peers, mission.place))


def _require_removable(request: RemoveCheck, checks: list[str]) -> None:
    if request.check not in checks:
        hint = nearest(request.check, checks) or " `meshd mission show` lists its checks."
        raise MeshError(Code.NOT_FOUND, f"The mission has no check '{request.check:.200}'.{hint}")
    if len(checks) == 1 and not request.instead:
        raise MeshError(
            Code.INVALID,
            "That is its only check, and only checks can show a mission complete. "
            "Give one to use instead.",
        )


def _for_the_model(amended: Amended) -> str:
    lines = [
        amended.text,
        amended.removed and f"This check no longer counts: {amended.removed}",
        *(f"This check must pass too: {check}" for check in amended.checks),
    ]
    return "\n".join(filter(None, lines))
