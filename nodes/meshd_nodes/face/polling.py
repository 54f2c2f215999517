"""Keeping the answer to a query current by asking again, for the chat and the web page."""

import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")


class Poll(Generic[T]):
    """The latest answer to one query, which `run` asks again `every` so many seconds.

    A failure is set beside the last `value`, and never takes its place. `on_change` is called
    when either differs from before. A query that outlasts `timeout` fails as `timed_out`.
    """

    def __init__(
        self,
        fetch: Callable[[], Awaitable[T]],
        on_change: Callable[[], None],
        every: float,
        timeout: float = math.inf,
    ) -> None:
        self.value: T | None = None
        self.failure: MeshError | None = None
        self._fetch = fetch
        self._on_change = on_change
        self._every = every
        self._timeout = timeout
        self._due = anyio.Event()

    def hurry(self) -> None:
        """Ask again now, or as soon as the query that is under way has ended."""
        self._due.set()

    async def run(self) -> None:
        while True:
            before, self._due = (self.value, str(self.failure)), anyio.Event()
            try:
                with anyio.fail_after(self._timeout):
                    self.value, self.failure = await self._fetch(), None
            except MeshError as error:
                self.failure = error
            except TimeoutError:
                self.failure = MeshError(Code.TIMED_OUT, "It does not answer.")
            if before != (self.value, str(self.failure)):
                self._on_change()
            with anyio.move_on_after(self._every):
                await self._due.wait()


class Poller:
    """Runs the polls of one chat or one open page, each in a task, so that none delays another."""

    def __init__(self) -> None:
        self._polls: list[Poll[Any]] = []
        self._tasks: TaskGroup | None = None

    def start(self, tasks: TaskGroup) -> None:
        """Run all polls in `tasks`, also those that are added later, until it is cancelled."""
        self._tasks = tasks
        for poll in self._polls:
            tasks.start_soon(poll.run)

    def add(self, poll: Poll[T]) -> Poll[T]:
        self._polls.append(poll)
        if self._tasks:
            self._tasks.start_soon(poll.run)
        return poll

    def hurry(self) -> None:
        for poll in self._polls:
            poll.hurry()


class Absences:
    """Notices that devices have come back, so that the errors about them can go."""

    def __init__(self, on_return: Callable[[str], None]) -> None:
        self._on_return = on_return
        self._away: set[str] = set()

    def hear(self, online: Mapping[str, bool]) -> None:
        """Take in, by name, whether devices are within reach now."""
        before, self._away = self._away, {name for name in online if not online[name]}
        for name in before & (online.keys() - self._away):
            self._on_return(name)
