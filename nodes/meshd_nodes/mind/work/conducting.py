"""A turn of a conversation that has a brief."""

from typing import TYPE_CHECKING

from attrs import evolve

from meshd_nodes.mind.work.delegating import relay
from meshd_nodes.mind.work.mission import pursue
from meshd_nodes.mind.work.places import held
from meshd_nodes.mind.work.project import extras_for
from meshd_nodes.mind.work.team import lead
from meshd_nodes.mind.work.trial import Trying
from meshd_protocol.work import Brief

if TYPE_CHECKING:
    from meshd_nodes.mind.turn import Turn


async def conduct(turn: "Turn", brief: Brief) -> None:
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
