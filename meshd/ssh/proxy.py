"""The ProxyCommand, `python -m meshd.ssh.proxy HOST [MESHD_HOME]`: SSH on stdin and stdout.

Importing asyncssh takes as long as a whole login to sshd. So `server` has it, and stays for the
next connection, and this program only carries bytes.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from threading import Thread
from typing import Final

from meshd.launch import reach_daemon
from meshd.ssh.files import DOMAIN, SshFiles
from meshd_nodes.home import Home, private
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

assert sys.platform != "win32"

_SOCKET: Final = "socket"  # From the working folder, since a whole path can be too long for one.
_CHUNK: Final = 256 * 1024


def main(name: str, folder: str | None = None) -> int:
    """Carry one connection to the peer that `name` stands for. Returns the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # That is for ssh, whose end is ours too.
    try:
        server = _connect(Home(folder), name.removesuffix(DOMAIN))
    except (MeshError, OSError) as error:
        print(f"meshd: {error}", file=sys.stderr)
        return 255
    Thread(target=_send_input, args=[server], daemon=True).start()
    with suppress(OSError):
        _copy(server.fileno(), 1)
    return 0


def _connect(home: Home, peer: str) -> socket.socket:
    """Hand the server this program's login to the daemon, and its stderr.

    Without a login, whoever reaches the server's socket can do nothing.
    """
    files = SshFiles(home)
    for _ in range(2):  # A server may end just as it is reached.
        with reach_daemon(home.chosen) as daemon, files.locked():
            os.chdir(files.folder)
            server = socket.socket(host.LOCAL_FAMILY)
            if server.connect_ex(_SOCKET):
                _start_server(home)
                server.connect(_SOCKET)
            with suppress(ConnectionError):
                socket.send_fds(server, [os.fsencode(peer)[:256] + b"\n"], [daemon.fileno(), 2])
                if server.recv(1):
                    return server
    raise MeshError(Code.INTERNAL, f"The SSH end does not start. See {home.path('crash.log')}.")


def _start_server(home: Home) -> None:
    """Start it with a socket that already listens, so that there is nothing to wait for."""
    import subprocess

    with suppress(FileNotFoundError):
        os.unlink(_SOCKET)
    with (
        socket.create_server(_SOCKET, family=host.LOCAL_FAMILY, backlog=1024) as listener,
        open(home.path("crash.log"), "ab", opener=private) as errors,
    ):
        command = [sys.executable, "-P", "-X", "utf8", "-m", "meshd.ssh.server", home.state]
        subprocess.Popen(
            command, stdin=listener.fileno(), stdout=errors, stderr=errors, **host.DETACHED
        )


def _send_input(server: socket.socket) -> None:
    with suppress(OSError):
        try:
            _copy(0, server.fileno())
        finally:
            server.shutdown(socket.SHUT_WR)


def _copy(source: int, destination: int) -> None:
    while data := memoryview(os.read(source, _CHUNK)):
        while data:
            data = data[os.write(destination, data) :]


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
