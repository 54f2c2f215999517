"""The page's server as a child of the daemon. Its argument is the `WebSettings`, as JSON.

One line on stdout says `{}` once it listens, or what went wrong. It ends when its stdin does, so it
never outlives the daemon. It also ends when the machine's addresses change, to be started on those.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from typing import Final

from meshd.page.settings import WebSettings
from meshd_nodes.face.web.address import already_served, claim, open_port
from meshd_nodes.home import Home
from meshd_nodes.mesh.transport.addresses import hosts_of
from meshd_protocol.errors import MeshError

_LOOK_INTERVAL: Final = 5.0


def main(settings: WebSettings) -> int:
    home = Home()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C on a daemon in a terminal comes here too.
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    cert, key = (os.path.expanduser(path) or None for path in (settings.cert, settings.key))
    try:
        if running := claim(home):
            raise already_served(running)
        listening = open_port(home, settings.listen, settings.hosts, cert, key)
    except MeshError as error:
        print(json.dumps(error.as_dict()), flush=True)
        return 1
    watched = listening.socket.dup(), listening.hosts
    threading.Thread(target=_end_at_new_address, args=watched, daemon=True).start()
    print("{}", flush=True)
    from meshd_nodes.face.web.server import serve  # Slow, so not for an attempt that fails.

    serve(home, listening)
    return 0


def _end_with_stdin() -> None:
    os.read(0, 1)
    os._exit(0)  # It has nothing to save, and the next daemon waits for its port.


def _end_at_new_address(listener: socket.socket, known: frozenset[str]) -> None:
    while all(host in known or "%" in host for host in hosts_of(listener)):
        time.sleep(_LOOK_INTERVAL)
    os._exit(0)


if __name__ == "__main__":
    sys.exit(main(WebSettings(**json.loads(sys.argv[1]))))
