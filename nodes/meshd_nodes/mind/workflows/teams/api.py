"""The `team.*` methods."""

from collections.abc import Callable
from functools import partial

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.places import current, shown
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.projects import EditTeam, Named, RunTeam, Teams
from meshd_protocol.workflows.specs import Place, Team, WorkflowSpec


class TeamApi:
    """Stores teams by name, and starts a conversation for one."""

    def __init__(self, peers: Peers, store: Store, specs: Specs) -> None:
        self._peers = peers
        self._store = store
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.TEAM_SAVE, self.save)
        dispatcher.serve(methods.TEAM_EDIT, self.edit)
        dispatcher.serve(methods.TEAM_REMOVE, self.remove)
        dispatcher.serve(methods.TEAM_LIST, self.list)
        dispatcher.serve(methods.TEAM_RUN, self.run)

    async def save(self, team: Team, _: ServerChannel) -> Team:
        return await definitions.save(self._store, self._with_devices(team, current))

    async def edit(self, request: EditTeam, _: ServerChannel) -> Team:
        team = self._with_devices(request.team, current)
        as_shown = partial(self._with_devices, find=shown)
        return await definitions.replace(self._store, request.before, team, as_shown)

    async def remove(self, request: Named, _: ServerChannel) -> Team:
        return await definitions.remove(self._store, Team, request.name)

    async def list(self, _: Empty, __: ServerChannel) -> Teams:
        found = definitions.every(self._store, Team)
        return Teams([self._with_devices(team, shown) for team in found])

    async def run(self, request: RunTeam, channel: ServerChannel) -> Saved:
        async def spec() -> WorkflowSpec:
            team = definitions.named(self._store, Team, request.team)
            setting = (
                await self._specs.in_project(request.project) if request.project else WorkflowSpec()
            )
            return evolve(setting, kind="team", team=self._with_devices(team, current))

        return await self._specs.begin(request, channel, spec)

    def _with_devices(self, team: Team, find: Callable[[Peers, Place], Place]) -> Team:
        agents = {}
        for name, member in team.agents.items():
            places = [find(self._peers, place) for place in member.places]
            agents[name] = evolve(
                member, devices=[p.device for p in places], keys=[p.key for p in places]
            )
        return evolve(team, agents=agents)
