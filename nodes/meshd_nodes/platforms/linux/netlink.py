"""Hearing from the kernel that a network address has come or gone, without listing them all."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Final

_ADDRESS_GROUPS: Final = 0x10 | 0x100  # RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR


@contextmanager
def address_news() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether an address may have changed since it was last called.

    Without netlink, it always says so.
    """
    news = None
    with ExitStack() as resources:
        if sys.platform == "linux":
            with suppress(OSError):
                kernel = resources.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
                kernel.bind((0, _ADDRESS_GROUPS))
                kernel.setblocking(False)
                news = partial(_drain, kernel)
        yield news or (lambda: True)


def _drain(kernel: socket.socket) -> bool:
    """Read all that the kernel has said, and return whether there was anything."""
    heard = False
    try:
        while kernel.recv(1):
            heard = True
    except BlockingIOError:
        return heard
    except OSError:  # More was said than the socket could hold.
        pass
    return True
