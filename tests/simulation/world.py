"""Playing one history: two machines, their users, and faults at the steps that it names."""

from collections import deque

import trio
import trio.testing
from trio._core._run import _r as scheduling

from tests.simulation import users
from tests.simulation.history import SIDES, Job
from tests.simulation.machine import Machine
from tests.simulation.truth import ARRIVES, Truth

_TWIN_LAG = 0.0005  # Less than a round trip, so that both are on their way at once.
_RESULT_TIMEOUT = 120.0  # Virtual seconds, after which a result will never arrive.


class Broken(AssertionError):
    """A promise was broken. Its name is the first argument."""


class World:
    def __init__(self, history, folder):
        self.history = history
        self.folder = folder
        self.machines = {name: Machine(self, name) for name in SIDES}
        jobs = {f"job{number}": job for number, job in enumerate(history.jobs)}
        self.truths = {name: Truth(self, name, job) for name, job in jobs.items()}
        self.links, self.clients, self.model_requests = [], [], []
        self.trace = []  # Each step and fault, with its time.
        self.struck = 0
        self.broken = None
        self._faults = deque()
        self._steps = 0
        self._parted_until = 0.0
        self._scope = trio.CancelScope()

    @property
    def is_connected(self):
        return trio.current_time() >= self._parted_until

    def require(self, holds, promise, *details):
        """Not an exception, which the daemon would catch as it does any tool's."""
        if not holds and not self._scope.cancel_called:
            self.broken = Broken(promise, *details)
            self._scope.cancel()

    def plan_command(self):
        name = f"model{len(self.truths)}"
        truth = self.truths[name] = Truth(self, name, Job(pause=self.history.talk.pause))
        truth.stop_was_asked = True  # The Mind cancels what is left when a turn ends early.
        return name

    def step(self, what):
        """Comes just before each commit, sync, send and start. So a fault falls between any two."""
        while self._faults and self._faults[0].after <= self._steps:
            self._steps = 0
            self._strike(self._faults.popleft())
        self._steps += 1
        self.trace.append((trio.current_time(), what))

    async def play(self):
        with self._scope:
            async with trio.open_nursery() as machines:
                for machine in self.machines.values():
                    machines.start_soon(machine.run)
                with trio.move_on_after(_RESULT_TIMEOUT) as waiting:
                    await self._use()
                self.require(not waiting.cancelled_caught, ARRIVES, "someone waits for ever")
                self._scope.cancel()

    async def _use(self):
        node = (await self.machines["laptop"].daemon()).node
        await node.links.wait_for(node.peers.named("study"))
        self.trace.clear()
        self._faults.extend(self.history.faults)
        self._steps = 0
        async with trio.open_nursery() as people:
            for truth in self.truths.values():
                people.start_soon(users.call, self, truth)
                if self.history.twins and truth.job.chosen_id:
                    people.start_soon(users.call, self, truth, _TWIN_LAG)
                if truth.job.stop_at is not None:
                    people.start_soon(users.stop, self, truth)
            if self.history.talk:
                people.start_soon(users.converse, self)
        await users.check_jobs(self)
        if self.struck:  # Whoever asks again later hears the same, and starts nothing.
            for truth in self.truths.values():
                if truth.job.chosen_id and truth.name.startswith("job"):
                    await users.call(self, truth)

    def _strike(self, fault):
        self.struck += 1
        self.trace.append((trio.current_time(), fault.kind.upper()))
        until = trio.current_time() + fault.lasts
        match fault.kind.split(maxsplit=1):
            case ["reset" | "silence" as how]:
                self._parted_until = until
                while self.links:
                    wire = self.links.pop()
                    (wire.reset if how == "reset" else wire.fall_silent)(fault.survives)
            case ["client", _]:
                for wire in self.clients:
                    wire.close()
            case [side, "disk full"]:
                self.machines[side].full_until = until
            case [side, how]:
                self.machines[side].crash(fault, power=how == "loses power")


def play(history, folder):
    """Inside `simulated_edges()`. Raises `Broken`, with the history and all its steps."""

    async def main():
        world = World(history, folder)
        await world.play()
        return world

    scheduling.seed(history.schedule)
    world = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    if world.broken:
        steps = (f"{time:8.3f} {what}" for time, what in world.trace[:300])
        world.broken.add_note("\n".join([repr(history), *steps]))
        raise world.broken
    return world
