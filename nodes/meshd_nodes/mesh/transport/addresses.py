"""Network addresses: as people type them, and as this machine has them."""

import ipaddress
import re
import socket
from typing import Any, Final, NamedTuple, Self

import ifaddr

from meshd_protocol.errors import Code, MeshError

DEFAULT_PORT: Final = 7420
# Not digits alone: a resolver takes "7420" or "10.1" for an IPv4 address.
_HOST_NAME: Final = re.compile(r"(?![\d.]+$)[\w.-]{0,253}")


class Address(NamedTuple):
    """A host, by name or IP address, and a port. `str` gives the form that `parse` reads."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """Read HOST, HOST:PORT or [IPV6]:PORT. Raises `invalid` for anything else."""
        text = text.strip()
        host, colon, port = text.rpartition(":")
        if not colon or (":" in host and not host.endswith("]")):
            host, port = text, str(default_port)
        host = host.strip("[]")
        is_port = port.isdecimal() and len(port) <= 5 and int(port) < 65536
        if not (is_port and (is_ip(host) or _HOST_NAME.fullmatch(host))):
            raise MeshError(
                Code.INVALID,
                f"'{text}' is not an address. Write HOST:PORT, such as 192.168.1.20:{default_port}"
                f" or [fd00::20]:{default_port}.",
            )
        return cls(host, int(port))

    @classmethod
    def of(cls, socket_address: Any) -> Self:
        """The address of a socket's end: IPv4 in its plain form, IPv6 with its interface."""
        host, port, *rest = socket_address
        if host.startswith("::ffff:") and "." in host:
            host = host.removeprefix("::ffff:")
        elif rest and rest[1] and "%" not in host:
            host = f"{host}%{rest[1]}"
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def machine_hosts() -> list[str]:
    """Every address that this machine has, IPv4 first. A link-local one carries its interface."""
    ips = [each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips]
    ipv6 = [f"{ip[0]}%{ip[2]}" if ip[2] else ip[0] for ip in ips if isinstance(ip, tuple)]
    return [ip for ip in ips if isinstance(ip, str)] + ipv6


def likeliest_first(hosts: list[str]) -> list[str]:
    """Of another machine's addresses, those that can be dialled, starting with our own networks."""
    own = [
        ipaddress.ip_interface((it.ip if isinstance(it.ip, str) else it.ip[0], it.network_prefix))
        for adapter in ifaddr.get_adapters()
        for it in adapter.ips
    ]

    def distance(host: str) -> tuple[bool, bool]:
        ip = ipaddress.ip_address(host.partition("%")[0])
        # A container bridge has the same address on every machine.
        near = any(ip in each.network for each in own) and all(ip != each.ip for each in own)
        return not near, "%" in host

    # A link-local address leads nowhere without the interface that it was heard on.
    return sorted((h for h in hosts if "%" in h or not h.startswith("fe80:")), key=distance)


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return len(host) < 64  # The name of its interface can be any text.


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def hosts_of(listener: socket.socket) -> list[str]:
    """The addresses at which others can reach `listener`. Loopback only if there is no other."""
    bound = Address.of(listener.getsockname()).host
    if bound not in ("0.0.0.0", "::"):
        return [bound]
    hosts = [host for host in machine_hosts() if bound == "::" or ":" not in host]
    return [host for host in hosts if not is_loopback(host)] or hosts[:1]


def listen(address: Address) -> socket.socket:
    """Open a TCP port. An empty host stands for every interface, IPv4 and IPv6."""
    everywhere = address.host in ("", "::") and socket.has_dualstack_ipv6()
    if everywhere:
        family, where = socket.AF_INET6, ("::", address.port)
    else:
        found = socket.getaddrinfo(address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM)
        family, where = found[0][0], found[0][4]  # type: ignore[assignment]
    return socket.create_server(where, family=family, backlog=1024, dualstack_ipv6=everywhere)
