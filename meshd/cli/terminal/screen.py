"""This process's terminal, while a program on another device draws on it."""

import threading
from collections.abc import Callable
from contextlib import suppress

from meshd_protocol.modes import Modes


class LocalScreen:
    """Passes output to `write`, and puts back the modes that it set. Threads may share it."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._modes = Modes()
        self._styled = False
        self._closed = False
        self._lock = threading.RLock()  # A signal's handler may close it in the middle of a write.

    def draw(self, data: bytes) -> None:
        with self._lock:
            if not self._closed:
                self._styled = self._styled or b"\x1b" in data
                self._modes.feed(data)
                self._write(data)

    def reset(self) -> None:
        """Leave the terminal as a shell expects it: normal screen, cursor shown, no mouse."""
        with self._lock:
            if self._styled:
                self.draw(b"\x1b[m" + self._modes.change_to({}))

    def close(self) -> None:
        """Reset it, and draw nothing more. The terminal may have hung up."""
        with self._lock, suppress(OSError):
            try:
                self.reset()
            finally:
                self._closed = True
