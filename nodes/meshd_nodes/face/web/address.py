"""Where the page is served, and how other processes of this device find that out."""

import json
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Final

from attrs import asdict, frozen

from meshd_nodes.face.web.passes import Passes
from meshd_nodes.home import Home, private, replace_file
from meshd_nodes.mesh.transport.addresses import Address, hosts_of, is_ip, is_loopback, listen
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    import ssl

DEFAULT_PORT: Final = 7421


@frozen
class Published:
    """What a running server writes down, for `meshd web link` to read."""

    url: str
    fingerprint: str  # Empty without TLS.
    loopback: bool
    pid: int


@frozen
class Listening:
    socket: socket.socket
    tls: "ssl.SSLContext | None"
    hosts: frozenset[str]  # What a request's Host may name.
    published: Published


def claim(home: Home) -> Published | None:
    """The running server of this device. If there is none, this process takes its lock."""
    os.makedirs(home.path("web"), mode=0o700, exist_ok=True)
    lock = private(home.path("web", "lock"), os.O_CREAT | os.O_RDWR)
    if host.try_lock(lock):
        Path(home.path("web", "address.json")).unlink(missing_ok=True)
        return None
    os.close(lock)
    if not (running := last_published(home)):
        raise MeshError(Code.BUSY, "`meshd web` is just starting. Try again.")
    return running


def last_published(home: Home) -> Published | None:
    """Where the page is served, or was last."""
    try:
        return Published(**json.loads(Path(home.path("web", "address.json")).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def already_served(running: Published) -> MeshError:
    return MeshError(
        Code.BUSY,
        f"The page is already served at {running.url} by process {running.pid}. "
        "Stop that first, or get a link to it: meshd web link",
    )


def open_port(
    home: Home, where: str, names: list[str], cert: str | None, key: str | None
) -> Listening:
    """Listen, and publish the address. Any address but loopback gets TLS. Call `claim` first."""
    Passes(home).start_afresh()
    address = Address.parse(where, DEFAULT_PORT)
    names = [*map(_host_name, names)]
    try:
        listener = listen(address)
    except (OSError, UnicodeError) as error:
        raise MeshError(
            Code.FAILED, f"Cannot listen on {address}: {error}. Choose another with --listen."
        ) from None
    bound = Address.of(listener.getsockname())
    loopback = is_loopback(bound.host)
    own = [each for each in hosts_of(listener) if "%" not in each]  # No browser takes a zone.
    if address.host and not is_ip(address.host):
        own.insert(0, _host_name(address.host))
    own += ["localhost", "127.0.0.1", "::1"]
    tls, fingerprint = None, ""
    if cert or not loopback:
        from meshd_nodes.face.web import certificate

        if cert:
            found = certificate.load(cert, key)
            names += map(str.lower, found.names)
        else:
            found = certificate.generated(home.path("web", "certificate.pem"), names + own)
        tls, fingerprint = found.context, found.fingerprint
    url = f"{'https' if tls else 'http'}://{Address((names + own)[0], bound.port)}/"
    published = Published(url, fingerprint, loopback, os.getpid())
    replace_file(home.path("web", "address.json"), json.dumps(asdict(published)).encode())
    return Listening(listener, tls, frozenset(names + own), published)


def _host_name(text: str) -> str:
    """A host name in the form in which a browser sends it."""
    try:
        if name := Address.parse(text).host.encode("idna").decode().lower():
            return name
    except (MeshError, UnicodeError):
        pass
    raise MeshError(Code.USAGE, f"'{text}' is not a host name. Write, say, study.example.net.")
