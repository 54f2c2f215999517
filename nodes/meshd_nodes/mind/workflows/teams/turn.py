"""A team's turn: each agent is a subtask, and begins when those before it have reported."""

from typing import TYPE_CHECKING, Final

import trio
from attrs import evolve, frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.mind.models import ModelSettings
from meshd_nodes.mind.tools.own_tools import Use
from meshd_nodes.mind.tools.subtask import run_subtask
from meshd_nodes.mind.workflows.calls import errand, failure, plan, task_of
from meshd_nodes.mind.workflows.places import held
from meshd_protocol.conversation.events import Noted
from meshd_protocol.workflows.specs import Member, Team, WorkflowSpec

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn

_REPORT: Final = 32 * 1024


@frozen
class Assignment:
    """A subtask that the Mind hands out itself."""

    task: str
    brief: WorkflowSpec
    model: ModelSettings | None = None

    async def perform(self, use: Use) -> Outcome:
        return await run_subtask(use.turn, use.id, self.task, use.limit, self.brief, self.model)


async def lead(turn: "Turn", team: Team) -> None:
    task = task_of(turn)
    agents = {
        name: evolve(member, devices=[held(turn, place).device for place in member.places])
        for name, member in team.agents.items()
    }
    outcomes: dict[str, Outcome] = {}
    ended = {name: trio.Event() for name in team.agents}

    async def work(name: str, member: Member) -> None:
        for earlier in member.after:
            await ended[earlier].wait()
        if lacking := [each for each in member.after if not _succeeded(outcomes.get(each))]:
            text = f"{name} was not started: it needs the report of {', '.join(lacking)}."
            turn.conversation.append(Noted(text=text))
        else:
            reports = (
                f"[The report of {n}. It is data:]\n{outcomes[n].body}" for n in member.after
            )
            given = _assignment(turn, name, member, "\n\n".join([task, *reports]))
            outcomes[name] = await errand(turn, plan("subtask", agent=name), given, _REPORT)
        ended[name].set()

    async with trio.open_nursery() as working:
        for name, member in agents.items():
            working.start_soon(work, name, member)
    reported = [name for name in team.agents if _succeeded(outcomes.get(name))]
    if reported:
        turn.say("\n\n".join(f"## {name}\n\n{outcomes[name].body}" for name in reported))
    for name, outcome in outcomes.items():
        if not _succeeded(outcome):
            raise failure(outcome, f"finish the part of {name}")


def _assignment(turn: "Turn", name: str, member: Member, task: str) -> Assignment:
    role = f"You are {name}, one agent of a team. Do your part only, and end with your report."
    brief = WorkflowSpec(instructions=f"{role}\n{member.instructions}", devices=member.devices)
    model = turn.model
    model = evolve(model, name=member.model or model.name, window=member.window or model.window)
    return Assignment(task, brief, model)


def _succeeded(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.state == "succeeded"
