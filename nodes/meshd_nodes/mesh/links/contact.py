"""Knowing when a peer was last heard."""

import time
from itertools import count
from typing import Final

import trio

from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Connection

_LOOK_INTERVAL: Final = 30.0
_LOOKS_PER_SAVE: Final = 120


async def track_contact(connection: Connection, peer: Peer, peers: Peers) -> None:
    """Keep `peer.last_contact` current until cancelled. It is stored then, and every hour.

    The time is counted on from the last look, not back from now: trio's clock stands still while
    this device sleeps, and a peer that was last heard before that must not seem to be heard after.
    """
    peer.last_contact = time.time()
    try:
        for looks in count():
            wall, clock = time.time(), trio.current_time()
            try:
                await trio.sleep(_LOOK_INTERVAL)
            finally:
                if connection.heard > clock:
                    peer.last_contact = wall + connection.heard - clock
            if looks % _LOOKS_PER_SAVE == 0:
                peers.save_contact(peer)
    finally:
        peers.save_contact(peer)
