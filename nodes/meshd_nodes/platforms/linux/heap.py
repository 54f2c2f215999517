"""glibc keeps what a large call has freed, unless it is asked to give it back."""

import ctypes
import sys
from typing import Final

import trio

_INTERVAL: Final = 5.0
_M_ARENA_MAX: Final = -8


async def return_freed_memory() -> None:
    """Have glibc return freed memory every few seconds, until this is cancelled.

    Start it before any thread. With another C library it returns at once.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)  # The end of a thread's own arena cannot be trimmed.
        while True:
            await trio.sleep(_INTERVAL)
            libc.malloc_trim(0)
