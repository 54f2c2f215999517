"""Forwarded ports as text: an endpoint, and a map from where one listens to where that leads.

An endpoint is HOST:PORT, with an IPv6 address in brackets, or the absolute path of a Unix socket.
One that listens may have the port 0, for any free one, and the host `*`, for every address.
"""

import re
from typing import Final, NamedTuple

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.urls import Site, site_pattern

LOOPBACK: Final = "localhost"
MOST_PORTS: Final = 256  # Of one forward.

_HOST: Final = r"\[[^]]*]|[^:/]*[^:/0-9][^:/]*"  # Digits alone are a port.
_MAP: Final = re.compile(
    rf"(?:(?:(?:(?P<bind>{_HOST}):)?(?P<local>[0-9]+)|(?P<socket>/[^:]*)):)?"
    rf"(?:(?:(?P<host>{_HOST}):)?(?P<port>[0-9]+)|(?P<path>/.*))"
)


class PortMap(NamedTuple):
    """A connection to the endpoint `listen`, on one device, leads to `target`, on the other."""

    listen: str
    target: str

    @property
    def port(self) -> int:
        """The port that listens. It is 0 for a Unix socket."""
        return 0 if self.listen.startswith("/") else int(self.listen.rpartition(":")[2])


def endpoint(host: str, port: int | str) -> str:
    """The text of an endpoint. An IPv6 `host` may be bare."""
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def parse_endpoint(text: str, *, listens: bool = False) -> Site | str:
    """A host and port, or the path of a Unix socket. Raises `invalid`."""
    if text.startswith("/") and text.isprintable() and len(text) <= 4096:
        return text
    host, _, port = text.rpartition(":")
    site = site_pattern(f"{host}:1")
    is_host = site and site.port and ("*" not in host or (listens and host == "*"))
    if not (site and is_host and re.fullmatch("[0-9]{1,5}", port)):
        complaint = "is not like localhost:3000, [::1]:3000 or /run/app.sock"
    elif not (0 if listens else 1) <= int(port) < 65536:
        complaint = "needs a port from 1 to 65535"
    else:
        return Site(site.host, int(port))
    raise MeshError(Code.INVALID, f"{text[:300]!r} {complaint}.")


def parse_map(text: str) -> PortMap:
    """Read `[[ADDRESS:]LOCAL:][HOST:]PORT`, where either side may be a path. Raises `invalid`."""
    found = _MAP.fullmatch(text) if len(text) <= 8192 else None
    if not (found and (found["local"] or found["socket"] or found["port"])):
        raise MeshError(
            Code.INVALID,
            f"{text[:300]!r} is not [LOCAL:][HOST:]PORT. Examples: 3000, 8080:3000, "
            "5432:db.lan:5432, '[::1]:3000', 0.0.0.0:8080:3000, 2375:/run/docker.sock",
        )
    target = found["path"] or endpoint(found["host"] or LOOPBACK, found["port"])
    listen = found["socket"] or endpoint(found["bind"] or LOOPBACK, found["local"] or found["port"])
    parse_endpoint(target)
    parse_endpoint(listen, listens=True)
    return PortMap(listen, target)
