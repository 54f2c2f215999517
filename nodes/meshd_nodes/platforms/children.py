"""Child processes on this system. `posix/process.py` states their contracts."""

import sys

if sys.platform == "win32":
    from meshd_nodes.platforms.windows.process import PIPE_CAPACITY, Pipe, Process, kill_leftovers
else:
    from meshd_nodes.platforms.posix.process import PIPE_CAPACITY, Pipe, Process, kill_leftovers

__all__ = ["PIPE_CAPACITY", "Pipe", "Process", "kill_leftovers"]
