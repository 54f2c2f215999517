"""Waking the tasks that wait for something to change."""

from collections.abc import Callable

from trio.lowlevel import ParkingLot


class Changes:
    """A condition variable with no lock: `announce` wakes every task that waits.

    Nothing is remembered, so a task that starts to wait later needs another announcement.
    """

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []  # Called at once, for what needs no task.
        self._waiting = ParkingLot()

    def announce(self) -> None:
        for listener in self.listeners[:]:
            listener()
        if self._waiting:
            self._waiting.unpark_all()

    async def next(self) -> None:
        """Wait for the next announcement."""
        await self._waiting.park()

    async def until(self, holds: Callable[[], object]) -> None:
        """Wait until `holds()`, testing it at each announcement.

        If it holds already, this returns without letting another task run.
        """
        while not holds():
            await self._waiting.park()
