"""One timer for all schedules. It begins each firing at its time, and owns those that are open."""

import math
import time
from contextlib import suppress
from functools import cache, partial
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.changes import Changes
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import Caller
from meshd_nodes.mind.hands.local_client import connect_as
from meshd_nodes.mind.schedules.entry import StoredSchedule
from meshd_nodes.mind.schedules.firing import FiringTask
from meshd_nodes.mind.schedules.questions import Questions
from meshd_nodes.mind.schedules.store import ScheduleStore
from meshd_protocol.errors import MeshError
from meshd_protocol.workflows.schedules import Firing

# A sleep does not notice that the machine was suspended, or that its clock was set.
_LONGEST_SLEEP: Final = 5.0


class Clock:
    """Fires the schedules of `store` from the moment it is made, and resumes open firings.

    Announce `changes` after saving a schedule. `problem` says why none can fire, if so.
    """

    def __init__(
        self, node: Node, store: ScheduleStore, questions: Questions, nursery: trio.Nursery
    ) -> None:
        self.changes = Changes()
        self.problem = ""
        self._node = node
        self.store = store
        self._nursery = nursery
        self._questions = questions
        self._connect = cache(partial(connect_as, node, nursery))
        self._last_seen = math.inf  # The clock may have been set back while the daemon was down.
        self._ticking = trio.CancelScope()
        self._open: dict[str, trio.CancelScope] = {}
        self.tasks: dict[str, FiringTask] = {}  # By the firing's id.
        for entry in store.all():
            if entry.firing:
                self._follow(entry, store.firings(entry, 1)[0])
        nursery.start_soon(self._tick)

    @property
    def mesh(self) -> AsyncMesh:
        """The client that makes the firings' calls."""
        return self._connect(Caller(self._node.device.id, local=True))

    def forget(self, entry: StoredSchedule) -> None:
        """Cancel the firing of a removed schedule. A run or turn that it began goes on."""
        if scope := self._open.get(entry.id):
            scope.cancel()

    def stop(self) -> None:
        """Fire no more. The open firings stay open in the store, for the next start."""
        for scope in (self._ticking, *self._open.values()):
            scope.cancel()

    async def _tick(self) -> None:
        with self._ticking:
            while True:
                await trio.lowlevel.checkpoint()
                try:
                    seconds, self.problem = self._begin_next(), ""
                except MeshError as error:
                    seconds, self.problem = _LONGEST_SLEEP, f"No schedule can fire. {error}"
                if seconds:
                    with trio.move_on_after(min(seconds, _LONGEST_SLEEP)):
                        await self.changes.next()

    def _begin_next(self) -> float:
        """Begin the earliest firing, if it is due. Returns the seconds until the next is."""
        if (now := time.time()) < self._last_seen:
            self._rewind(now)
        entry, self._last_seen = self.store.earliest(), now
        if not entry or entry.due > now:
            return entry.due - now if entry else _LONGEST_SLEEP
        try:
            restored = entry.restored(now)
            entry, firing = entry.begin(now)
        except MeshError as error:  # Its time zone has gone, most likely. The others go on.
            self.store.save(evolve(entry, stopped=f"has stopped. {error}"))
            return 0
        if restored:
            self.store.save(restored)
        else:
            self.store.record(entry, firing, {})
            self._follow(entry, firing)
        return 0

    def _rewind(self, now: float) -> None:
        moved = []
        for entry in self.store.all():
            with suppress(MeshError):  # Its next firing reports that.
                if entry.next and (rewound := entry.rewound(now)) != entry:
                    moved.append(rewound)
        for entry in moved:
            self.store.save(entry)

    def _follow(self, entry: StoredSchedule, firing: Firing) -> None:
        async def follow() -> None:
            with scope:
                await task.run()
            del self._open[entry.id], self.tasks[firing.id]
            self.store.database.sync_soon(self._nursery)
            self.changes.announce()

        task = FiringTask(self._node, self.store, self._connect, self._questions, entry, firing)
        self.tasks[firing.id] = task
        scope = self._open[entry.id] = trio.CancelScope()
        self._nursery.start_soon(follow)
