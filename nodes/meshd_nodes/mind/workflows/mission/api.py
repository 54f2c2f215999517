"""The `mission.*` methods."""

from attrs import evolve

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.workflows.calls import existing
from meshd_nodes.mind.workflows.mission.ledger import ledger_of
from meshd_nodes.mind.workflows.places import shown
from meshd_nodes.mind.workflows.specs import begin, briefed, in_project, latest
from meshd_protocol.conversation.events import Resumed
from meshd_protocol.conversation.requests import ByConversation, Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.missions import Amend, Amended, Mission, Missions, StartMission
from meshd_protocol.workflows.specs import MOST_CHECKS, Latest, WorkflowSpec


async def start(desk: ConversationApi, request: StartMission, channel: ServerChannel) -> Saved:
    async def brief() -> WorkflowSpec:
        if request.place:
            return WorkflowSpec(
                "mission", await existing(desk.faculties, request.place), request.checks
            )
        return evolve(
            await in_project(desk, request.project), kind="mission", checks=request.checks
        )

    return await begin(desk, request, channel, brief)


async def amend(desk: ConversationApi, request: Amend, channel: ServerChannel) -> Mission:
    conversation = briefed(desk, request.conversation, "mission")
    store, head = desk.faculties.store, conversation.head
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
        await desk.accept(send, channel, before=[amended, *[Resumed()] * bool(head.held)])
    await store.database.synced()
    return _report(desk, conversation.id)


async def show(desk: ConversationApi, request: ByConversation, _: ServerChannel) -> Mission:
    return _report(desk, briefed(desk, request.conversation, "mission").id)


async def list(desk: ConversationApi, request: Latest, _: ServerChannel) -> Missions:
    found = latest(desk.faculties.store, "mission", request.limit)
    return Missions([_report(desk, id, brief=True) async for id in found])


def _report(desk: ConversationApi, id: str, *, brief: bool = False) -> Mission:
    faculties = desk.faculties
    mission = ledger_of(faculties.store, id).report(faculties.head(id), brief=brief)
    return evolve(mission, place=shown(faculties.node.peers, mission.place))
