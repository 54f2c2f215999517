"""Handing a task to an agent: the `delegate` tool, and a conversation that does nothing else."""

from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.client.reports import Clip, Outcome
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.tools.calls import Offers, OwnCall, OwnTool
from meshd_nodes.mind.turns.turn import Turn
from meshd_nodes.mind.workflows.agents.worker import Worker, Workers
from meshd_nodes.mind.workflows.calls import failure, make_call, plan, task_of
from meshd_nodes.mind.workflows.places import pinned
from meshd_protocol.conversation.events import Noted
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.text import well_formed
from meshd_protocol.tools import argument
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.agents import agents_in
from meshd_protocol.workflows.specs import Place, WorkflowSpec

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


class Delegation:
    """Hands tasks to agents: `tool` for a model, and `run` for a conversation with an agent."""

    def __init__(self, peers: Peers, store: Store, rules: DenyRules, workers: Workers) -> None:
        self._peers = peers
        self._store = store
        self._rules = rules
        self._workers = workers
        self.tool = OwnTool("delegate", Delegate, self._delegate, _offer)

    async def run(self, turn: Turn, spec: WorkflowSpec) -> None:
        """Pass the input on, and the reply back. A new agent is told the whole conversation."""
        assert spec.place
        agent, place = spec.agent, pinned(self._peers, turn.context, spec.place)
        is_new = not self._workers.usable(turn.conversation, agent, place)
        task = task_of(
            self._store, turn.conversation, lambda input: is_new or input == turn.input.message
        )
        planned = plan("delegate", about=agent, agent=agent, device=place.device)
        perform = partial(self._hand_over, agent, place, task, say_if_new=False)
        outcome = await make_call(turn.calls, planned, perform, _LONGEST_REPLY)
        if outcome.body:
            turn.say(outcome.body)
        if outcome.state != "succeeded":
            raise outcome.error.error() if outcome.error else failure(outcome, "finish")

    async def _delegate(self, job: Delegate, use: OwnCall) -> Outcome:
        workspace, device = use.calls.workspace, self._peers.named(job.device).name
        workspace.require(device)
        folder = workspace.placed(device, "run", {"cwd": job.folder})["cwd"]
        place = Place(device, folder or ".")
        return await self._hand_over(job.agent, place, job.task, use, say_if_new=True)

    async def _hand_over(
        self, agent: str, place: Place, task: str, use: OwnCall, *, say_if_new: bool
    ) -> Outcome:
        """Give the task to the agent in that folder, which is started if need be."""
        conversation, task, reply = use.turn.conversation, well_formed(task), Clip(_LONGEST_REPLY)
        self._check_rules(use.turn, place)
        known = self._workers.usable(conversation, agent, place)
        worker = known or self._workers.new(conversation, agent, place)
        try:
            if not known:
                await worker.start(use.calls, task)
                if say_if_new:
                    reply.add(b"[This agent is new, and knows only this task.]\n")
            elif refusal := await worker.authorize(use.calls, "prompt", task):
                worker.rest()
                return Outcome.refusal(refusal)
            ending = await _prompt(use, agent, worker, task, reply)
            await use.calls.end_recording(place.device, worker.task)
        except BaseException as error:
            worker.kill()  # It may be in the middle of anything.
            if not isinstance(error, MeshError):
                raise
            problem = Problem(error.code, f"The agent {agent} on {place.device}: {error}")
        else:
            worker.rest()
            problem = Problem(Code.FAILED, f"The agent stopped early: {ending:.40}.")
            if ending == "end_turn":
                return use.text(reply.text(use.id, _LONGEST_REPLY))
        text = reply.text(use.id, _LONGEST_REPLY)
        return Outcome.of_text(use.id, text, use.limit, "failed", error=problem)

    def _check_rules(self, turn: TurnContext, place: Place) -> None:
        """Deny rules treat an agent as a shell that reads its commands from elsewhere."""
        for rule in self._rules.in_force(turn):
            try:
                self._rules.check([rule], place.device, "run", {"command": "sh"})
            except MeshError:
                raise MeshError(
                    Code.DENIED,
                    f"An agent can run any command, so it cannot be shown to keep the Mind's deny "
                    f"rule ({rule}). Nothing was sent.",
                ) from None


def _offer(turn: TurnContext, offers: Offers) -> str | None:
    agents = ", ".join(f"{each.name} on {each.device}" for each in agents_in(offers))
    return f"Agents for `delegate`: {agents}." if agents else None


async def _prompt(use: OwnCall, agent: str, worker: Worker, task: str, reply: Clip) -> str:
    """Show the agent's work, log its steps, and add its words to `reply`. Returns why it ended."""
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
        apart = b"\n\n" if reply.size else b""

    def did(step: str) -> None:
        use.turn.conversation.append(Noted(text=f"{agent}: {step}"))

    async def may(what: str) -> bool:
        return not await worker.authorize(use.calls, "permission", what)

    return await worker.prompt(task, Listener(says, does, did, may))
