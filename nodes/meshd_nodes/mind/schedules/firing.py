"""One firing, from its record to its outcome. After a crash it is simply done again.

That is safe because its runs and its input carry its id, which no Hand or Mind takes twice.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

import structlog
import trio
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.model_calls import SentRuns
from meshd_nodes.desktop import notify
from meshd_nodes.mesh.attention import Notice
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.rpc.connection import Caller
from meshd_nodes.mind.schedules.commands import run_command
from meshd_nodes.mind.schedules.entry import StoredSchedule
from meshd_nodes.mind.schedules.monitor import Observation, change
from meshd_nodes.mind.schedules.questions import Questions, follow_turn
from meshd_nodes.mind.schedules.store import ScheduleStore
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Send
from meshd_protocol.errors import Code, MeshError, unexpected
from meshd_protocol.text import one_line
from meshd_protocol.workflows.schedules import FiredRun, Firing

log = structlog.get_logger()

_LINK_SECONDS: Final = 60.0  # A machine that has just woken has no network yet.
_RETRY_PAUSE: Final = 1.0
_NOTIFIED_LINES, _NOTIFIED_WIDTH = 6, 120
_NO_FAILURE: Final = ("succeeded", "cancelled", "stopped")  # Who stops it knows.
_TOLD: Final = {"untold": False}
Connect = Callable[[Caller], AsyncMesh]


class FiringTask:
    """Does the work of one firing, and records each step, so that a repeat skips what is done."""

    def __init__(
        self,
        node: Node,
        store: ScheduleStore,
        connect: Connect,
        questions: Questions,
        entry: StoredSchedule,
        firing: Firing,
    ) -> None:
        self._node = node
        self._store = store
        self._connect = connect
        self._mesh = connect(Caller(node.device.id, local=True))
        self._entry = entry  # As it was. A pause or an unpairing may change it meanwhile.
        self.orders = entry.orders
        self._firing = firing
        self._waits: dict[str, str] = {}
        self._questions = questions
        self._link_waits: list[trio.CancelScope] = []

    async def cancel(self, who: str) -> None:
        """Have it start nothing more, even after a restart. It ends when its work has."""
        with suppress(MeshError):  # A full disk must not hold up a cancel.
            self._record({}, {}, cancelled_by=who)
        for scope in self._link_waits:
            scope.cancel()
        for device in self.orders.devices:  # This also catches a call that is on its way.
            await SentRuns(self._mesh).cancel(device, self._firing.id)

    async def run(self) -> None:
        """Returns once the outcome is stored. If it is cancelled, the firing stays open."""
        try:
            state, reason = await self._work()
        except MeshError as error:
            state, reason = "failed", error.message
        except Exception as error:  # One schedule must not take the daemon down.
            log.exception("firing failed", id=self._firing.id)
            state, reason = "failed", unexpected("The Mind", error).message
        await self._record_until_saved(state=state, reason=reason, ended=time.time())
        with suppress(MeshError):
            self._tell()

    def _tell(self) -> None:
        """Tell the owner of a change, and of a failure unless the firing before failed too."""
        if not (entry := self._store.with_id(self._entry.id)):
            return
        firing, name = self._firing, entry.plan.name  # It may have been renamed meanwhile.
        tell, card = self._node.device.attention.tell, ("schedules", {"name": name})
        if firing.change:
            told = partial(self._note_told, entry.changed)
            tell(Notice(f"The monitor {name} saw a change", firing.change, *card, on_sent=told))
        earlier = self._store.firings(entry, 2)[1:]
        if firing.state not in _NO_FAILURE and all(each.state in _NO_FAILURE for each in earlier):
            tell(Notice(f"The schedule {name} has failed", firing.reason, *card))

    def _note_told(self, changed: float | None) -> None:
        with suppress(MeshError):
            if (entry := self._store.with_id(self._entry.id)) and entry.changed == changed:
                self._store.save(evolve(entry, untold=False))

    async def _work(self) -> tuple[str, str]:
        plan = self.orders.plan
        await self._store.database.synced()  # Even after a power cut, it is counted.
        if not plan.target:
            return await self._ask()
        if not self._firing.runs:
            await self._run_everywhere()
        outcome = _outcome(self._firing.runs, monitor=plan.monitor)
        if not self._firing.change:
            return outcome
        if plan.ask:
            answered = await self._ask()
            return outcome if answered[0] == "succeeded" else answered
        lines = self._firing.change.splitlines()[:_NOTIFIED_LINES]
        body = "\n".join(one_line(line[:_NOTIFIED_WIDTH]) for line in lines)
        if await notify(f"{plan.name} has changed", body):
            await self._record_until_saved(amend=_TOLD)
        return outcome

    async def _run_everywhere(self) -> None:
        runs: dict[str, FiredRun] = {}
        observations: dict[str, Observation] = {}
        hands = [*filter(None, map(self._node.peers.get, self.orders.devices))]
        if not hands:
            raise MeshError(Code.LOST, "Its device was unpaired, so its outcome is unknown.")

        async def run_on(hand: Peer) -> None:
            waits = partial(self._wait, hand.id)
            if not self._firing.cancelled_by:
                await self._wait_for_link(hand)
            if self._firing.cancelled_by:  # A call that is cancelled in advance is never sent.
                await SentRuns(self._mesh).cancel(hand.id, self._firing.id)
            what = (hand, self._firing.id, self.orders.plan.args)
            runs[hand.id], observation = await run_command(self._node, self._mesh, *what, waits)
            if observation and self.orders.plan.monitor:
                observations[hand.id] = observation
            waits("")

        async with trio.open_nursery() as running:
            for hand in hands:
                running.start_soon(run_on, hand)
        before = self._store.observations(self._entry)
        changes = (
            change(h.name, before.get(h.id), observations[h.id], runs[h.id].stderr)
            for h in hands
            if h.id in observations
        )
        text = "\n".join(filter(None, changes))
        amend = {"changed": time.time(), "untold": True} if text else {}
        await self._record_until_saved(
            observations, amend, runs=[runs[hand.id] for hand in hands], change=text
        )

    async def _wait_for_link(self, hand: Peer) -> None:
        if not self._node.links.standing(hand):
            self._wait(hand.id, f"{hand.name} is out of reach.")
            seconds = min(_LINK_SECONDS, max(0, self._entry.due - time.time()))
            self._link_waits.append(scope := trio.move_on_after(seconds))
            with scope, suppress(MeshError):  # The call will tell why.
                await self._node.links.wait_for(hand)
            self._wait(hand.id, "")

    async def _ask(self) -> tuple[str, str]:
        plan, id = self.orders.plan, self._firing.id
        change = self._firing.change
        if not (self._firing.conversation or self._firing.cancelled_by):
            send = Send(
                id,
                plan.ask,
                plan.conversation,
                change,
                mode=plan.mode,
                model=plan.model,
                scheduled=True,
            )
            # As its owner, who is thus held to the grant and the modes that it has now.
            as_owner = self._connect(Caller(self.orders.owner))
            saved = await as_owner.send(methods.MIND_SEND, send)
            await self._record_until_saved(
                amend=_TOLD, conversation=saved.conversation, seq=saved.seq
            )
        if who := self._firing.cancelled_by:  # Perhaps while the question was on its way.
            await self._questions.cancel(id, who)
            if not self._firing.conversation:
                return "cancelled", f"{who} cancelled it."
        return await follow_turn(self._mesh, self._firing, partial(self._wait, ""))

    def _wait(self, part: str, reason: str) -> None:
        """Show what one part of the firing waits for. An empty `reason` clears that."""
        if self._waits.get(part, "") != reason:
            self._waits[part] = reason
            reason = " ".join(filter(None, self._waits.values()))
            with suppress(MeshError):  # It is only for show.
                self._record({}, {}, state="waiting" if reason else "running", reason=reason)

    async def _record_until_saved(
        self,
        observations: dict[str, Observation] | None = None,
        amend: dict[str, Any] | None = None,
        **facts: Any,
    ) -> None:
        while True:
            try:
                return self._record(observations or {}, amend or {}, **facts)
            except MeshError:  # The disk is full. It is not over until that is recorded.
                await trio.sleep(_RETRY_PAUSE)

    def _record(
        self, observations: dict[str, Observation], amend: dict[str, Any], **facts: Any
    ) -> None:
        self._firing = evolve(self._firing, **facts)
        if entry := self._store.with_id(self._entry.id):
            if (entry.plan.args, entry.plan.monitor) != (self.orders.plan.args, True):
                observations = {}  # The next firing has another command.
            self._store.record(evolve(entry, **amend), self._firing, observations)


def _outcome(runs: list[FiredRun], *, monitor: bool) -> tuple[str, str]:
    """The state of the first run that did not succeed. Only a monitor depends on the output."""
    bad = [run for run in runs if run.state != "succeeded" or (monitor and run.error)]
    reasons = (
        f"{run.device}: {run.error.message if run.error else f'exit code {run.exit_code}.'}"
        for run in bad
    )
    states = ("failed" if run.state == "succeeded" else run.state for run in bad)
    return next(states, "succeeded"), " ".join(reasons)
