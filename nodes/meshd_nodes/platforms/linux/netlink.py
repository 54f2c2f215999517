"""The kernel's word that an address has come or gone, which costs less than listing them."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Final

_ADDRESS_GROUPS: Final = 0x10 | 0x100  # RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR


@contextmanager
def address_news() -> Iterator[Callable[[], bool]]:
    """Gives a test of whether any may have changed since the last. Without netlink, any may."""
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
    heard = False
    try:
        while kernel.recv(1):
            heard = True
    except BlockingIOError:
        return heard
    except OSError:  # More was said than the socket could hold.
        pass
    return True
