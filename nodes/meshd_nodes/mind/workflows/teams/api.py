"""The `team.*` methods."""

from collections.abc import Callable

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.places import current, shown
from meshd_nodes.mind.workflows.specs import begin, in_project
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.projects import Named, RunTeam, Teams
from meshd_protocol.workflows.specs import Place, Team, WorkflowSpec


async def save(desk: ConversationApi, team: Team, _: ServerChannel) -> Team:
    return await definitions.save(desk.faculties.store, _with_devices(desk, team, current))


async def remove(desk: ConversationApi, request: Named, _: ServerChannel) -> Team:
    return await definitions.remove(desk.faculties.store, Team, request.name)


async def list(desk: ConversationApi, _: Empty, __: ServerChannel) -> Teams:
    found = definitions.every(desk.faculties.store, Team)
    return Teams([_with_devices(desk, team, shown) for team in found])


async def run(desk: ConversationApi, request: RunTeam, channel: ServerChannel) -> Saved:
    async def brief() -> WorkflowSpec:
        team = definitions.named(desk.faculties.store, Team, request.team)
        setting = await in_project(desk, request.project) if request.project else WorkflowSpec()
        return evolve(setting, kind="team", team=_with_devices(desk, team, current))

    return await begin(desk, request, channel, brief)


def _with_devices(desk: ConversationApi, team: Team, find: Callable[[Peers, Place], Place]) -> Team:
    agents = {}
    for name, member in team.agents.items():
        places = [find(desk.faculties.node.peers, place) for place in member.places]
        agents[name] = evolve(
            member, devices=[p.device for p in places], keys=[p.key for p in places]
        )
    return evolve(team, agents=agents)
