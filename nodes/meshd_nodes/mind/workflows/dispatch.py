"""A turn of a conversation that has a brief."""

from typing import TYPE_CHECKING

from attrs import evolve

from meshd_nodes.mind.workflows.agents.delegate import relay
from meshd_nodes.mind.workflows.candidates.turn import Trying
from meshd_nodes.mind.workflows.mission.turn import pursue
from meshd_nodes.mind.workflows.places import held
from meshd_nodes.mind.workflows.projects.context import extras_for
from meshd_nodes.mind.workflows.teams.turn import lead
from meshd_protocol.workflows.specs import WorkflowSpec

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn


async def conduct(turn: "Turn", brief: WorkflowSpec) -> None:
    turn.conversation.context.catch_up()  # A review reads the user's words from it.
    if brief.place:
        place = held(turn, brief.place)
        project = brief.project and evolve(brief.project, place=place)
        brief = evolve(brief, place=place, project=project)
    if brief.kind == "agent" and brief.place:  # It reads AGENTS.md by itself.
        return await relay(turn, brief.agent, brief.place)
    extras = turn.extras = await extras_for(turn, brief)
    match brief.kind:
        case "mission":
            await pursue(turn, extras)
        case "team" if brief.team:
            await lead(turn, brief.team)
        case "candidates":
            await Trying(turn, brief).run()
        case _:
            await turn.equip(extras)
            await turn.converse()
