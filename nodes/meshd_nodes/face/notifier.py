"""The Face role in the daemon: a desktop notification when a call waits and no Face is open."""

from typing import Final

import trio

from meshd_nodes.desktop import notify
from meshd_nodes.mesh.attention import Attention, PendingNotice
from meshd_protocol.text import one_line

_GRACE: Final = 1.0  # A mode may answer it, and calls that come together make one notification.
_QUIET: Final = 10.0  # After each, so that a peer cannot flood the desktop.
_LISTED, _LENGTH = 3, 120


class Notifier:
    """Announces each pending call at most once, if it still waits and no open Face shows it."""

    active = 0

    def __init__(self, attention: Attention, nursery: trio.Nursery) -> None:
        self._attention = attention
        self._nursery = nursery

    async def start(self) -> None:
        self._nursery.start_soon(self._run)

    async def stop(self) -> None:
        pass

    async def _run(self) -> None:
        while True:
            await self._attention.changes.until(self._attention.unseen)
            await trio.sleep(_GRACE)
            if notices := self._attention.unseen():
                for notice in notices:
                    notice.announced = True
                await _notify(notices)
                await trio.sleep(_QUIET)


async def _notify(notices: list[PendingNotice]) -> None:
    title = "A call waits" if len(notices) == 1 else f"{len(notices)} calls wait"
    lines = [one_line(notice.what[:_LENGTH]) for notice in notices[:_LISTED]]
    body = "\n".join([*lines, "To answer: meshd chat, or meshd approvals"])
    await notify(f"{title} for your approval", body)
