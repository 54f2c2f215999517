"""Handing a task to an agent: the `delegate` tool, and a conversation that does nothing else."""

from functools import partial
from typing import TYPE_CHECKING, Final

from attrs import frozen

from meshd_nodes.client.reports import Clip, Outcome
from meshd_nodes.mind.hands import deny_rules
from meshd_nodes.mind.tools.own_tools import Use
from meshd_nodes.mind.workflows.agents.worker import Worker, key
from meshd_nodes.mind.workflows.calls import errand, failure, plan, task_of
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.specs import Place

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn

_LONGEST_REPLY: Final = 1024 * 1024


@frozen
class Delegate:
    """Hand a job to a coding agent on a device, and get its reply.

    A later call with the same agent and folder reaches the same one, which remembers.
    """

    task: str = argument("All that the agent needs to know, and what to report.")
    device: str = argument("The device that has the agent.")
    agent: str = argument("The agent's name.")
    folder: str = argument("Where it works. A relative path starts as other paths do.", default="")

    def __attrs_post_init__(self) -> None:
        require(self.task.strip(), "task", "is empty")

    async def perform(self, use: Use) -> Outcome:
        turn = use.turn
        device = turn.faculties.node.peers.named(self.device).name
        turn.extras.require(device)
        folder = turn.extras.placed(device, "run", {"cwd": self.folder})["cwd"]
        return await _Job(self.agent, Place(device, folder or "."), self.task).perform(use)


async def relay(turn: "Turn", agent: str, place: Place) -> None:
    """An agent that is new to the conversation is told all of it."""
    is_new = not _usable(turn, agent, place)
    task = task_of(turn, lambda input: is_new or input == turn.input.message)
    planned = plan("delegate", about=agent, agent=agent, device=place.device)
    outcome = await errand(
        turn, planned, _Job(agent, place, task, tells_news=False), _LONGEST_REPLY
    )
    if outcome.body:
        turn.say(outcome.body)
    if outcome.state != "succeeded":
        raise outcome.error.error() if outcome.error else failure(outcome, "finish")


@frozen
class _Job:
    agent: str
    place: Place
    task: str
    tells_news: bool = True

    async def perform(self, use: Use) -> Outcome:
        turn, task, reply = use.turn, well_formed(self.task), Clip(_LONGEST_REPLY)
        _check_gate(turn, self.place)
        known = _usable(turn, self.agent, self.place)
        worker = known or Worker(turn, self.agent, self.place)
        try:
            if not known:
                await worker.start(turn, task)
                reply.add(b"[This agent is new, and knows only this task.]\n" * self.tells_news)
            elif refusal := await worker.clear(turn, "prompt", task):
                worker.rest()
                return Outcome.refusal(refusal)
            ending = await self._prompt(use, worker, task, reply)
        except BaseException as error:
            worker.kill()  # It may be in the middle of anything.
            if not isinstance(error, MeshError):
                raise
            problem = Problem(error.code, f"The agent {self.agent} on {self.place.device}: {error}")
        else:
            worker.rest()
            problem = Problem(Code.FAILED, f"The agent stopped early: {ending:.40}.")
            if ending == "end_turn":
                return use.text(reply.text(use.id, _LONGEST_REPLY))
        text = reply.text(use.id, _LONGEST_REPLY)
        return Outcome.of_text(use.id, text, use.limit, "failed", error=problem)

    async def _prompt(self, use: Use, worker: Worker, task: str, reply: Clip) -> str:
        from meshd_nodes.mind.workflows.agents.acp import Listener

        show = partial(use.turn.conversation.stream, use.id, output=True)
        apart = b""  # Between what it says before a step and after.

        def says(text: str) -> None:
            nonlocal apart
            show(text)
            reply.add(apart + text.encode())
            apart = b""

        def does(title: str) -> None:
            nonlocal apart
            show(f"\n[{title}]\n")
            apart = b"\n\n" * bool(reply.size)

        async def may(what: str) -> bool:
            return not await worker.clear(use.turn, "permission", what)

        return await worker.prompt(task, Listener(says, does, may))


def _usable(turn: "Turn", agent: str, place: Place) -> Worker | None:
    worker: Worker | None = turn.faculties.workers.get(key(turn, agent, place))
    return worker if worker and worker.usable else None


def _check_gate(turn: "Turn", place: Place) -> None:
    """An agent is like a shell that reads its commands from elsewhere."""
    faculties = turn.faculties
    for rule in (*turn.settings.deny, *faculties.settings().deny):
        try:
            deny_rules.check([rule], faculties.names_of(place.device), "run", {"command": "sh"})
        except MeshError:
            raise MeshError(
                Code.DENIED,
                f"An agent can run any command, so it cannot be shown to keep the Mind's deny "
                f"rule ({rule}). Nothing was sent.",
            ) from None
