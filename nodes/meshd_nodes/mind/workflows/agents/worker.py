"""One running agent. It is a background run of its conversation, so a stop there kills it."""

import posixpath
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Final

import trio

from meshd_nodes.client import requests
from meshd_nodes.client.asynchronous import AsyncRun
from meshd_nodes.mind.workflows.calls import errand, failure, plan
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.agents import PREFIX
from meshd_protocol.workflows.specs import Place

if TYPE_CHECKING:
    from meshd_nodes.mind.faculties import Faculties
    from meshd_nodes.mind.turns.turn import Turn
    from meshd_nodes.mind.workflows.agents.acp import AcpSession, Listener

_TO_START: Final = 60.0
_IDLE: Final = 1800.0


class Worker:
    _session: "AcpSession"

    def __init__(self, turn: "Turn", agent: str, place: Place) -> None:
        self.conversation = turn.conversation
        self._key = key(turn, agent, place)
        self._faculties = turn.faculties
        self._tool, self._place = PREFIX + agent, place
        self._run = ""
        self._life = trio.CancelScope()  # Its deadline is set while the agent has no task.
        self._at_work = True

    @property
    def usable(self) -> bool:
        calls = self.conversation.head.calls
        running = any(call.id == self._run and call.state == "running" for call in calls)
        return running and not self._life.cancel_called

    async def start(self, turn: "Turn", task: str) -> None:
        acp = await trio.to_thread.run_sync(import_module, "meshd_nodes.mind.workflows.agents.acp")
        planned = plan(
            self._tool, self._place.device, about="start", text=task, cwd=self._place.folder
        )
        # Its input comes from this connection, so closing it, or a crash, cancels the run.
        mesh = self._faculties.runs.connect(turn.root.conversation.id)
        try:
            if (outcome := await errand(turn, planned, feeder=mesh)).error:
                raise failure(outcome, "start")
        except BaseException:
            mesh.close()
            raise
        self._run = planned.id
        self._faculties.runs.watch(self.conversation)
        self._faculties.workers[self._key] = self
        self._faculties.nursery.start_soon(self._live, mesh.close)
        following = mesh.act(requests.follow, mesh.session, planned.device, planned.id, feeds=True)
        self._session = acp.AcpSession(AsyncRun(mesh, following))
        with trio.move_on_after(_TO_START):
            await self._session.open()
            return
        raise MeshError(Code.TIMED_OUT, f"It did not answer in {_TO_START:g} s. Does it speak ACP?")

    async def clear(self, turn: "Turn", step: str, text: str) -> MeshError | None:
        """Have a step judged by the Mind's mode and the Hand's policy. None if it may be taken."""
        self._life.deadline, self._at_work = float("inf"), True
        about, folder = f"{step}: {' '.join(text[:300].split())}", self._place.folder
        planned = plan(
            self._tool, self._place.device, about=about, text=text, step=step, cwd=folder
        )
        outcome = await errand(turn, planned)
        return None if outcome.state == "succeeded" else failure(outcome, "tell it")

    async def prompt(self, text: str, listener: "Listener") -> str:
        return await self._session.prompt(text, listener)

    def rest(self) -> None:
        self._life.deadline, self._at_work = trio.current_time() + _IDLE, False
        self.conversation.changes.announce()

    def kill(self) -> None:
        self._life.cancel()

    async def gone(self) -> None:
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
                await self._faculties.runs.cancel(self._place.device, self._run)
        finally:
            disconnect()
            if self._faculties.workers.get(self._key) is self:
                del self._faculties.workers[self._key]


def key(turn: "Turn", agent: str, place: Place) -> tuple[str, str, Place]:
    return turn.conversation.id, agent, Place(place.device, posixpath.normpath(place.folder))


async def dismiss(faculties: "Faculties", root: str) -> None:
    """End the agents of a conversation and of its subtasks, and wait until that is recorded."""
    for worker in [*faculties.workers.values()]:
        if root in (worker.conversation.id, worker.conversation.head.root):
            worker.kill()
            await worker.gone()
