"""The `agent.*` methods."""

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.workflows.calls import existing
from meshd_nodes.mind.workflows.specs import begin
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.agents import Agents, AskAgent, agents_in
from meshd_protocol.workflows.specs import WorkflowSpec


async def list(desk: ConversationApi, _: Empty, __: ServerChannel) -> Agents:
    return Agents(agents_in(await desk.faculties.catalogue.offers()))


async def ask(desk: ConversationApi, request: AskAgent, channel: ServerChannel) -> Saved:
    async def brief() -> WorkflowSpec:
        place = await existing(desk.faculties, request.place)
        known = (await list(desk, Empty(), channel)).agents
        if request.agent not in (names := [a.name for a in known if a.device == place.device]):
            hint = (
                nearest(request.agent, names) or " Its owner can add [agents.NAME] to config.toml."
            )
            raise MeshError(
                Code.NOT_FOUND, f"{place.device} has no agent '{request.agent:.70}'.{hint}"
            )
        return WorkflowSpec("agent", place, agent=request.agent)

    return await begin(desk, request, channel, brief)
