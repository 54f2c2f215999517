"""The `team.*` methods."""

from collections.abc import Callable

from attrs import evolve

from meshd_nodes.mesh.connection import Serving
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.desk import Desk
from meshd_nodes.mind.work import definitions
from meshd_nodes.mind.work.briefs import begin, in_project
from meshd_nodes.mind.work.places import current, shown
from meshd_protocol.conversation import Saved
from meshd_protocol.messages import Empty
from meshd_protocol.projects import Named, RunTeam, Teams
from meshd_protocol.work import Brief, Place, Team


async def save(desk: Desk, team: Team, _: Serving) -> Team:
    return await definitions.save(desk.faculties.store, _with_devices(desk, team, current))


async def remove(desk: Desk, request: Named, _: Serving) -> Team:
    return await definitions.remove(desk.faculties.store, Team, request.name)


async def list(desk: Desk, _: Empty, __: Serving) -> Teams:
    found = definitions.every(desk.faculties.store, Team)
    return Teams([_with_devices(desk, team, shown) for team in found])


async def run(desk: Desk, request: RunTeam, channel: Serving) -> Saved:
    async def brief() -> Brief:
        team = definitions.named(desk.faculties.store, Team, request.team)
        setting = await in_project(desk, request.project) if request.project else Brief()
        return evolve(setting, kind="team", team=_with_devices(desk, team, current))

    return await begin(desk, request, channel, brief)


def _with_devices(desk: Desk, team: Team, find: Callable[[Peers, Place], Place]) -> Team:
    agents = {}
    for name, member in team.agents.items():
        places = [find(desk.faculties.node.peers, place) for place in member.places]
        agents[name] = evolve(
            member, devices=[p.device for p in places], keys=[p.key for p in places]
        )
    return evolve(team, agents=agents)
