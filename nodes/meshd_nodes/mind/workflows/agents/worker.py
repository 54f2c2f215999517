"""The agents that are running. Each is a background run, so a stop of its conversation kills it."""

import posixpath
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

import trio

from meshd_nodes.client import requests
from meshd_nodes.client.asynchronous import AsyncRun
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.tools.calls import TurnCalls
from meshd_nodes.mind.workflows.calls import failure, make_call, plan
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.agents import PREFIX
from meshd_protocol.workflows.specs import Place

if TYPE_CHECKING:
    from meshd_nodes.mind.workflows.agents.acp import AcpSession, Listener

_START_TIMEOUT: Final = 60.0
_IDLE_TIMEOUT: Final = 1800.0


class Worker:
    """One agent on a Hand. It lives on between tasks, until it is killed or has idled too long."""

    _session: "AcpSession"

    def __init__(
        self,
        runs: Runs,
        nursery: trio.Nursery,
        running: set["Worker"],
        conversation: Conversation,
        agent: str,
        place: Place,
    ) -> None:
        self.conversation = conversation
        self._runs = runs
        self._nursery = nursery
        self._running = running  # It is in this set from its start to its end.
        self._tool, self._place = PREFIX + agent, place
        self.task = ""  # The id of the call that gave it its latest task.
        self._run = ""
        self._life = trio.CancelScope()  # Its deadline is set while the agent has no task.
        self._at_work = True

    @property
    def usable(self) -> bool:
        calls = self.conversation.head.calls
        running = any(call.id == self._run and call.state == "running" for call in calls)
        return running and not self._life.cancel_called

    def is_for(self, conversation: Conversation, agent: str, place: Place) -> bool:
        return (
            (self.conversation.id, self._tool) == (conversation.id, PREFIX + agent)
            and self._place.device == place.device
            and posixpath.normpath(self._place.folder) == posixpath.normpath(place.folder)
        )

    async def start(self, calls: TurnCalls, task: str) -> None:
        """Get the first task approved, start the agent, and open its session."""
        new_session = await trio.to_thread.run_sync(_load_acp)
        planned = plan(
            self._tool, self._place.device, about="start", text=task, cwd=self._place.folder
        )
        # Its input comes from this connection, so closing it, or a crash, cancels the run.
        mesh = self._runs.connect(calls.turn.root.conversation.id)
        try:
            if (outcome := await make_call(calls, planned, piped_from=mesh)).error:
                raise failure(outcome, "start")
        except BaseException:
            mesh.close()
            raise
        self._run = self.task = planned.id
        self._runs.watch(self.conversation)
        self._running.add(self)
        self._nursery.start_soon(self._live, mesh.close)
        exchange = mesh.act(requests.follow, mesh.session, planned.device, planned.id, feeds=True)
        errors_size = partial(self._runs.errors_size, planned.device, planned.id)
        self._session = new_session(AsyncRun(mesh, exchange), errors_size)
        with trio.move_on_after(_START_TIMEOUT):
            await self._session.open()
            return
        raise MeshError(
            Code.TIMED_OUT, f"It did not answer in {_START_TIMEOUT:g} s. Does it speak ACP?"
        )

    async def authorize(self, calls: TurnCalls, step: str, text: str) -> MeshError | None:
        """Put a step to the Mind's mode and the Hand's policy. Returns the refusal, if any."""
        self._life.deadline, self._at_work = float("inf"), True
        about, folder = f"{step}: {' '.join(text[:300].split())}", self._place.folder
        planned = plan(
            self._tool, self._place.device, about=about, text=text, step=step, cwd=folder
        )
        if step == "prompt":
            self.task = planned.id
        outcome = await make_call(calls, planned)
        return None if outcome.state == "succeeded" else failure(outcome, "tell it")

    async def prompt(self, text: str, listener: "Listener") -> str:
        return await self._session.prompt(text, listener)

    def rest(self) -> None:
        """Its task is done, and its idle time begins."""
        self._life.deadline, self._at_work = trio.current_time() + _IDLE_TIMEOUT, False
        self.conversation.changes.announce()

    def kill(self) -> None:
        self._life.cancel()

    async def gone(self) -> None:
        """Wait until the log has the end of its run."""
        await self.conversation.changes.until(
            lambda: all(call.id != self._run for call in self.conversation.head.calls)
        )

    async def _live(self, disconnect: Callable[[], None]) -> None:
        try:
            with self._life:
                await self.gone()
                # Its last words may not have been read yet.
                await self.conversation.changes.until(lambda: not self._at_work)
            if self._life.cancelled_caught:
                await self._runs.cancel(self._place.device, self._run)
        finally:
            disconnect()
            self._running.remove(self)


class Workers:
    """Makes workers, and finds those that are running."""

    def __init__(self, runs: Runs, nursery: trio.Nursery) -> None:
        self._runs = runs
        self._nursery = nursery
        self._running: set[Worker] = set()

    def new(self, conversation: Conversation, agent: str, place: Place) -> Worker:
        return Worker(self._runs, self._nursery, self._running, conversation, agent, place)

    def usable(self, conversation: Conversation, agent: str, place: Place) -> Worker | None:
        """The one that this conversation has started in that folder, if it still runs."""
        found = (each for each in self._running if each.is_for(conversation, agent, place))
        return next((each for each in found if each.usable), None)

    async def dismiss(self, root: str) -> None:
        """End the agents of a conversation and of its subtasks, and wait until that is logged."""
        for worker in [*self._running]:
            if root in (worker.conversation.id, worker.conversation.head.root):
                worker.kill()
                await worker.gone()


def _load_acp() -> "type[AcpSession]":
    """ACP's library is large and slow to import, so that is done late, and in a thread."""
    from meshd_nodes.mind.workflows.agents.acp import AcpSession

    return AcpSession
