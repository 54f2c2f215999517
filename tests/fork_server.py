"""Starts daemons by forking a process that has imported meshd, which is most of a start's work.

Each is the real daemon, in a process and a session of its own.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from functools import cache

_lock = threading.Lock()


def fork_daemon(environment, crash_log):
    """Start a daemon, and return its report: `{}` once it is up, or else an error.

    The variables that Python reads as it starts must be the same in every call.
    """
    with _lock:
        server = _server(*(environment[name] for name in ("PYTHONPATH", "LANG")))
        print(json.dumps([environment, str(crash_log)]), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())


@cache
def _server(path, language):
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"PYTHONPATH": path, "LANG": language},
        cwd="/",
        text=True,
    )


def _serve():
    """Returns only in a new daemon's process, whose stdout is then the pipe for its report."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        environment, crash_log = json.loads(line)
        ours, theirs = os.pipe()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(theirs, 1)
            os.dup2(os.open(crash_log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
            os.closerange(3, 64)
            os.environ.clear()
            os.environ.update(environment)
            return
        os.close(theirs)
        with open(ours) as report:
            print(report.readline().strip() or '"It ended as it started."', flush=True)
    sys.exit()


if __name__ == "__main__":
    import gc

    import meshd_nodes.mind.mind  # noqa: F401  # Not the Hand, which draws a key as it is imported.
    from meshd import daemon

    gc.freeze()
    _serve()
    sys.argv[1:] = "{}", "--report"  # A restart passes them on.
    sys.exit(daemon.main(*sys.argv[1:]))
