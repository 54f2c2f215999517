"""Noticing that this machine has new addresses, or has been asleep."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.mesh.transport.addresses import machine_hosts
from meshd_nodes.platforms.linux.netlink import address_news

_INTERVAL: Final = 1.5
_ASLEEP: Final = 6.0


async def watch_network(changed: Callable[[list[str]], Awaitable[None]]) -> None:
    with address_news() as has_news:
        hosts, outdated = machine_hosts(), False
        while True:
            before, fell_asleep = hosts, time.time()
            await trio.sleep(_INTERVAL)
            if outdated := has_news() or outdated:
                with suppress(OSError):  # Out of descriptors, most likely. The next look may work.
                    hosts, outdated = machine_hosts(), False
            # The monotonic clock stands still during sleep. A false alarm costs only a ping.
            if hosts != before or time.time() - fell_asleep > _ASLEEP:
                await changed(hosts)
