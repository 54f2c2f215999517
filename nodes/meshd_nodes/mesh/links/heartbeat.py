"""Keeping a quiet link alive, and closing a silent one."""

from typing import Final

import trio

from meshd_nodes.mesh.rpc.connection import Connection
from meshd_protocol.wire.frames import PING

_SHORTEST_PAUSE: Final = 0.05


async def beat(connection: Connection, our_silence: float, their_silence: float) -> None:
    """Send pings, and close the connection after `our_silence` seconds with nothing heard.

    A ping has no answer, so pings come often enough for the end with the shorter limit.
    """
    pause = max(_SHORTEST_PAUSE, min(our_silence, their_silence) / 3)
    # Pauses are summed, not clock time: when this end was asleep, the other was not silent.
    heard, quiet = connection.heard, 0.0
    while round(quiet, 6) < our_silence:
        connection.send(PING, 0)
        await trio.sleep(nap := min(pause, our_silence - quiet))
        if connection.heard == heard:
            quiet += nap
        else:
            heard = connection.heard
            quiet = min(nap, trio.current_time() - heard)
    connection.close()
