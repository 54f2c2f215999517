"""Reaching the daemon of a state folder."""

import socket

from meshd_nodes.home import Home
from meshd_nodes.platforms import host
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import pack, unpack


def open_socket(home: Home, origin: str = "direct", scope: str = "") -> socket.socket:
    """Connect and log in to the daemon of `home`. Raises `no_daemon` when none answers."""
    try:
        with open(home.endpoint, "rb") as file:
            endpoint = unpack(file.read())
        address = endpoint["address"]
        on_path = isinstance(address, str)
        connected = socket.socket(host.LOCAL_FAMILY if on_path else socket.AF_INET)
    except PermissionError:
        raise MeshError(Code.DENIED, f"{home.state} belongs to another user.") from None
    except (OSError, MeshError):
        raise not_running() from None
    try:
        # As the daemon's bytes, whatever this program's locale is.
        connected.connect(address.encode(errors="surrogateescape") if on_path else tuple(address))
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024 * 1024)
        login = pack({"token": endpoint["token"], "origin": origin, "scope": scope})
        connected.sendall(len(login).to_bytes(2) + login)
    except OSError:
        connected.close()
        raise not_running() from None
    if endpoint["version"] != MAJOR_VERSION:
        connected.close()
        raise MeshError(Code.VERSION, "The daemon is another version of meshd. Restart it.")
    return connected


def not_running() -> MeshError:
    return MeshError(Code.NO_DAEMON, "meshd is not running. Start it with `meshd up`.")
