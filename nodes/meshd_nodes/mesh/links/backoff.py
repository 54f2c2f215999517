"""When to dial a peer again: soon at first or while someone waits, and then less often."""

from collections.abc import Awaitable, Callable
from typing import Final

import trio

from meshd_nodes.mesh.links.state import LinkState

FIRST_PAUSE: Final = 0.1
# Under the time that a call waits for a link, since a firewall may leave the dialling to this end.
_LONGEST_PAUSE: Final = 4.0
_LONGEST_PAUSE_WHEN_WANTED: Final = 0.5


async def keep_dialling(
    state: LinkState, dial: Callable[[], Awaitable[None]], after: float = 0.0
) -> None:
    """Call `dial` whenever the peer has no good direct link, until it is unpaired."""
    pause = FIRST_PAUSE
    with state.while_paired:
        if after:
            await trio.sleep(after)
        while True:
            if link := state.good_link():
                await state.changes.until(lambda: not state.good_link())
                if trio.current_time() - link.since > _LONGEST_PAUSE:
                    pause = FIRST_PAUSE
                else:  # A link that keeps dying at once must not make a busy loop.
                    await _pause(state, min(pause, _LONGEST_PAUSE_WHEN_WANTED) / 5)
                continue
            await dial()
            await _pause(state, pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


async def _pause(state: LinkState, seconds: float) -> None:
    """Pause between dials. A good link, or a request to dial, ends the pause."""
    longest = _LONGEST_PAUSE_WHEN_WANTED if state.waiters else _LONGEST_PAUSE
    with trio.move_on_after(min(seconds, longest)):
        await state.changes.until(
            lambda: state.good_link() or state.dial_requests > state.requests_tried
        )
