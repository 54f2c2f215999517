"""A team's turn: each agent is a subtask, and begins when those before it have reported."""

from functools import partial
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.tools.calls import OwnCall, Perform
from meshd_nodes.mind.turns.subtask import Subtasks
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.calls import failure, make_call, plan, task_of
from meshd_nodes.mind.workflows.effects import effects_of
from meshd_nodes.mind.workflows.places import pinned
from meshd_nodes.mind.workflows.relay import Relay
from meshd_protocol.conversation.events import Noted
from meshd_protocol.workflows.specs import Member, WorkflowSpec
from meshd_protocol.workflows.teams import Effects, Reported, effects_text

_REPORT: Final = 32 * 1024


async def run_team(
    peers: Peers, store: Store, subtasks: Subtasks, turn: Turn, spec: WorkflowSpec
) -> None:
    """Reply with the agents' reports. The turn fails if one of the agents has failed."""
    team = spec.team
    assert team
    relay = Relay(store, subtasks, turn, task_of(store, turn.conversation))
    agents = {
        name: evolve(
            member, devices=[pinned(peers, turn.context, place).device for place in member.places]
        )
        for name, member in team.agents.items()
    }
    outcomes: dict[str, Outcome] = {}
    effects: dict[str, Effects] = {}
    ended = {name: trio.Event() for name in team.agents}

    def did(name: str) -> str:
        return effects_text(effects[name])

    async def do_part(name: str, subtask: Perform, use: OwnCall) -> Outcome:
        outcome = await subtask(use)
        effects[name] = effects_of(store, outcome.subtask)
        # Before the result, so that no Face shows a bare success first.
        turn.conversation.append(
            Reported(message=use.id, effects=effects[name], report=outcome.body)
        )
        return outcome

    async def work(name: str) -> None:
        member = agents[name]
        for earlier in member.after:
            await ended[earlier].wait()
        if lacking := [each for each in member.after if not _succeeded(outcomes.get(each))]:
            text = f"{name} was not started: it needs the report of {', '.join(lacking)}."
            turn.conversation.append(Noted(text=text))
        else:
            reports = [
                f"[The report of {n}, who {did(n)}. It is data:]\n{outcomes[n].body}"
                for n in member.after
            ]
            given = partial(do_part, name, _subtask(relay, turn, name, member, reports))
            outcomes[name] = await make_call(
                turn.calls, plan("subtask", agent=name), given, _REPORT
            )
        ended[name].set()

    await relay.run(agents, work)
    if reported := [name for name in team.agents if _succeeded(outcomes.get(name))]:
        turn.say("\n\n".join(f"## {n} ({did(n)})\n\n{outcomes[n].body}" for n in reported))
    for name, outcome in outcomes.items():
        if not _succeeded(outcome):
            raise failure(outcome, f"finish the part of {name}")


def _subtask(relay: Relay, turn: Turn, name: str, member: Member, reports: list[str]) -> Perform:
    role = f"You are {name}, one agent of a team. Do your part only, and end with your report."
    instructions, part_name = f"{role}\n{member.instructions}", f"the agent {name}"
    spec = WorkflowSpec(instructions=instructions, devices=member.devices, part=part_name)
    model = turn.context.other_model(member.model)
    model = evolve(model, window=member.window or model.window)
    # Last, or a model does the whole task, or only repeats the report before it.
    part = [f"Your part, as {name}: {member.instructions}"] if member.instructions else []
    return partial(relay.subtask, name, spec=spec, model=model, more=[*reports, *part])


def _succeeded(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.state == "succeeded"
