"""An MCP client's turns. It tells of none, so a pause in its calls ends one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

import anyio

from meshd_nodes.face.connection import DaemonConnection
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.changes import EndRecording

PAUSE: Final = 120.0
_END_TIMEOUT: Final = 2.0


class McpTurns:
    """Gives the turn under which Hands record a call's changes, for `meshd undo`."""

    def __init__(self, daemon: DaemonConnection, scope: str) -> None:
        self.left_running: set[str] = set()  # The devices of this turn's background runs.
        self._daemon = daemon
        self._scope = scope
        self._number = 1
        self._client = ""
        self._requests = 0
        self._pause: anyio.CancelScope | None = None

    @property
    def current(self) -> str:
        return f"{self._number} {self._client}"

    @contextmanager
    def request(self, client: str) -> Iterator[None]:
        """The turn goes on meanwhile."""
        self._client = self._client or "".join(filter(str.isprintable, client[:60]))
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    async def end_at_pauses(self) -> None:
        """It never returns."""
        while True:
            with anyio.CancelScope() as self._pause:
                await anyio.sleep_forever()
            self._pause = None
            await self.end()

    async def end(self) -> None:
        """What changes from now on is not the doing of a server that the turn has left running."""
        devices, self.left_running = self.left_running, set()
        self._number += 1
        for device in devices:
            with anyio.move_on_after(_END_TIMEOUT), suppress(MeshError):
                ending = EndRecording(self._scope)
                await self._daemon.mesh().send(methods.RECORDING_END, ending, device)

    def _count(self, requests: int) -> None:
        self._requests += requests
        if self._pause:
            self._pause.deadline = math.inf if self._requests else anyio.current_time() + PAUSE
