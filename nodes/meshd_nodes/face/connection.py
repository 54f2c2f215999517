"""A Face's connection to its daemon, which it may outlive."""

import socket
from collections.abc import Callable

from meshd_nodes.client.asynchronous import AsyncMesh


class DaemonConnection:
    """Connects when it is first used, and again after the daemon has restarted."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self._open: tuple[socket.socket, AsyncMesh] | None = None

    def mesh(self) -> AsyncMesh:
        """The open connection, or a new one if that has closed. Raises if there is no daemon."""
        if self._open and _has_closed(self._open[0]):
            self.close()
        if not self._open:
            connected = self._connect()
            self._open = connected, AsyncMesh(connected)
        return self._open[1]

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None


def _has_closed(connected: socket.socket) -> bool:
    try:
        return not connected.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
