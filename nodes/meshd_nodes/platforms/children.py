"""Child processes on this system. `posix/process.py` states their contracts."""

import sys

if sys.platform == "win32":
    from meshd_nodes.platforms.windows.process import (
        PIPE_CAPACITY,
        Pipe,
        Process,
        adopt_origins,
        hand_over_origins,
        kill_leftovers,
    )
else:
    from meshd_nodes.platforms.posix.process import PIPE_CAPACITY, Pipe, Process, kill_leftovers
    from meshd_nodes.platforms.posix.supervision import adopt_origins, hand_over_origins

__all__ = [
    "PIPE_CAPACITY",
    "Pipe",
    "Process",
    "adopt_origins",
    "hand_over_origins",
    "kill_leftovers",
]
