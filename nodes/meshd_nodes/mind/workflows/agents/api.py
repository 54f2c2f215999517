"""The `agent.*` methods."""

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.workflows.reader import Reader
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.agents import Agents, AskAgent, agents_in
from meshd_protocol.workflows.specs import WorkflowSpec


class AgentApi:
    """Lists the agents that Hands offer, and starts a conversation with one."""

    def __init__(self, catalogue: Catalogue, reader: Reader, specs: Specs) -> None:
        self._catalogue = catalogue
        self._reader = reader
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.AGENT_LIST, self.list)
        dispatcher.serve(methods.AGENT_ASK, self.ask)

    async def list(self, _: Empty, __: ServerChannel) -> Agents:
        return Agents(agents_in(await self._catalogue.offers()))

    async def ask(self, request: AskAgent, channel: ServerChannel) -> Saved:
        async def spec() -> WorkflowSpec:
            place = await self._reader.existing(request.place)
            known = (await self.list(Empty(), channel)).agents
            if request.agent not in (names := [a.name for a in known if a.device == place.device]):
                hint = (
                    nearest(request.agent, names)
                    or " Its owner can add [agents.NAME] to config.toml."
                )
                raise MeshError(
                    Code.NOT_FOUND, f"{place.device} has no agent '{request.agent:.70}'.{hint}"
                )
            return WorkflowSpec("agent", place, agent=request.agent)

        return await self._specs.begin(request, channel, spec)
