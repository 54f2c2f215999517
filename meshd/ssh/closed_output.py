"""Hearing ssh say that a channel's output has closed, as after `| head`.

asyncssh has no callback for that request, and reports it only in its log.
"""

import logging
from collections.abc import Callable
from typing import Final

import asyncssh

_REQUEST: Final = "eow@openssh.com"


class ClosedOutputs(logging.Handler):
    """Takes asyncssh's log, and keeps none of it."""

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[str, Callable[[], None]] = {}  # By how a channel's records start.
        asyncssh.set_log_level(logging.DEBUG)
        logging.getLogger("asyncssh").addHandler(self)

    def watch(
        self, channel: asyncssh.SSHServerChannel[bytes], on_closed: Callable[[], None]
    ) -> Callable[[], object]:
        """Call `on_closed` when that channel's output closes. Returns what ends the watch."""
        start, _ = channel.logger.process("", {})
        self._watched[start] = on_closed
        return lambda: self._watched.pop(start)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG and record.args == (_REQUEST,):
            for start, on_closed in self._watched.items():
                if record.msg.startswith(start):
                    on_closed()
