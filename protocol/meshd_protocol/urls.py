"""Where a URL leads. A policy and a fetch must agree on that, so both ask here."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Final, NamedTuple
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

_PORTS: Final = {"http": 80, "https": 443}
_NAT64: Final = ip_network("64:ff9b::/96")
_IPV6_INTERNET: Final = ip_network("2000::/3")
# Called global by some versions of Python. The last is Azure's service for its own machines.
_NOT_PUBLIC: Final = tuple(
    map(ip_network, ("192.0.0.0/24", "2001::/23", "2002::/16", "3fff::/20", "168.63.129.16/32"))
)


class Site(NamedTuple):
    """A host and a port: where a URL leads, or a pattern for that in a policy."""

    host: str  # In ASCII and lower case, with no final dot. An address is in its usual form.
    port: int  # In a pattern, 0 is any.

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def covers(self, site: "Site") -> bool:
        """Whether this pattern matches `site`. `*.example.org` is every name beneath that one."""
        beneath = self.host.startswith("*") and site.host.endswith(self.host[1:])
        return (beneath or self.host == site.host) and self.port in (0, site.port)

    def overlaps(self, other: "Site") -> bool:
        """Whether some site matches both patterns."""
        one, two = (
            Site(self.host, self.port or other.port),
            Site(other.host, other.port or self.port),
        )
        return one.covers(two) or two.covers(one)

    @property
    def is_loopback(self) -> bool:
        """Whether the host means "this machine" as it is written, with no lookup."""
        with suppress(ValueError):
            return (address := ip_address(self.host)).is_loopback or address.is_unspecified
        return f".{self.host}".endswith(".localhost")


def site_of(url: str) -> Site | None:
    """Where `url` leads. None unless it is a plain http or https URL, with no user or password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _PORTS and url.isprintable() and (site := _site(parts.netloc)):
            return Site(site.host, site.port or _PORTS[parts.scheme])
    return None


def site_pattern(text: str) -> Site | None:
    """Read a policy's pattern. None unless it is HOST or HOST:PORT, perhaps after `*.`.

    `*:PORT` is that port of every host.
    """
    if text.startswith("*:"):
        site = _site(f"any{text[1:]}")
        return site and Site("*", site.port)
    name = text.removeprefix("*.")
    site = _site(name) or _site(f"[{name}]")
    return site and Site(text.removesuffix(name) + site.host, site.port)


def _site(authority: str) -> Site | None:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)]|([^:]+))(?::([0-9]{1,5}))?", authority)
    if not found or not 0 < int(found[3] or 1) < 65536:
        return None
    try:
        host = str(plain_address(found[1])) if found[1] else _name(found[2])
    except ValueError:
        return None
    return Site(host, int(found[3] or 0))


def _name(name: str) -> str:
    if not name.isascii():
        import idna

        name = idna.encode(name, uts46=True).decode()
    name = name.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", name):
        raise ValueError(name)
    return name


def plain_address(text: str) -> Address:
    """Parse an IP address. An IPv4 address written as IPv6 comes back as IPv4."""
    address = ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def is_public(address: Address) -> bool:
    """Whether `address` is on the internet, and not local, private or reserved."""
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _IPV6_INTERNET:
        return False
    special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not special
