"""When to dial a peer again: soon at first or while someone waits, and then less often."""

from collections.abc import Awaitable, Callable
from typing import Final

import trio

from meshd_nodes.mesh.links.contact import Contact

FIRST_PAUSE: Final = 0.1
# Under the time that a call waits for a link, since a firewall may leave the dialling to this end.
_LONGEST_PAUSE: Final = 4.0
_LONGEST_PAUSE_WHEN_WANTED: Final = 0.5


async def keep_dialling(contact: Contact, dial: Callable[[], Awaitable[None]]) -> None:
    pause = FIRST_PAUSE
    with contact.life:
        while True:
            if link := contact.content():
                await contact.changes.until(lambda: not contact.content())
                if trio.current_time() - link.since > _LONGEST_PAUSE:
                    pause = FIRST_PAUSE
                else:  # A link that keeps dying at once must not make a busy loop.
                    await _rest(contact, min(pause, _LONGEST_PAUSE_WHEN_WANTED) / 5)
                continue
            await dial()
            await _rest(contact, pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


async def _rest(contact: Contact, seconds: float) -> None:
    longest = _LONGEST_PAUSE_WHEN_WANTED if contact.wanted else _LONGEST_PAUSE
    with trio.move_on_after(min(seconds, longest)):
        await contact.changes.until(
            lambda: contact.content() or contact.nudges > contact.nudges_tried
        )
