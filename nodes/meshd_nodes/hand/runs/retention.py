"""Keeping what a Hand stores within its limits, in the background."""

from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.sandbox.homes import Homes
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import MeshError

_LONGEST_INTERVAL: Final = 3600.0
_BATCH_PAUSE: Final = 0.02


class Retention:
    """The tasks that expire output, results and models' private homes. They never return."""

    def __init__(self, device: Device, journal: Journal, store: OutputStore) -> None:
        self._journal = journal
        self._store = store
        self._seconds = device.limits.output_days * 86400
        self._interval = min(_LONGEST_INTERVAL, max(1.0, self._seconds))

    async def keep_output_bounded(self) -> None:
        await self._store.measure()
        while True:
            await self._store.expire(self._seconds)
            due = trio.current_time() + self._interval
            while trio.current_time() < due:
                await self._expire_journal()
                with trio.move_on_at(due):
                    await self._journal.expiry.growth()

    async def keep_homes_bounded(self, homes: Homes) -> None:
        while True:
            with suppress(OSError):  # Most often, no command has been sandboxed yet.
                await homes.expire()
            await trio.sleep(self._interval)

    async def _expire_journal(self) -> None:
        batches = 0
        try:
            while self._journal.expiry.advance(self._seconds):
                batches += 1
                await trio.sleep(_BATCH_PAUSE)
            if batches > 2:  # Else new runs are about to fill the room again.
                self._journal.database.shrink()
        except MeshError:  # Calls report it. Here, only a busy loop must be avoided.
            await trio.sleep(1)
