"""Which rules with a `host` are about a forwarded port, by its name and by its addresses."""

import time
from functools import lru_cache
from ipaddress import ip_address
from typing import Final

import ifaddr

from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.mesh.forwards.sockets import resolve
from meshd_protocol.urls import Site, is_public

_REMEMBER_SECONDS: Final = 10


def allows(rule: Rule, site: Site, address: str) -> bool:
    """Whether an allow rule covers `site` at that one of its addresses. It may block."""
    if not rule.site or not rule.site.host.startswith("*."):
        return rule.reaches(site) or address in _named_by(rule, site)
    # Whoever can add a name beneath a wildcard can point it anywhere.
    return rule.reaches(site) and bool(address) and is_public(ip_address(address))


def binds(rule: Rule, site: Site, addresses: list[str], *, listens: bool) -> bool:
    """Whether a deny or an ask covers `site`, under any name or address of it. It may block."""
    named = _named_by(rule, site)
    return rule.reaches(site) or any(_overlap(a, b, listens) for a in named for b in addresses)


def _named_by(rule: Rule, site: Site) -> list[str]:
    """The addresses of the rule's host, if the rule is about that port."""
    if not rule.site or "*" in rule.site.host or rule.site.port not in (0, site.port):
        return []
    return _resolve(rule.site.host, time.monotonic() // _REMEMBER_SECONDS)


@lru_cache(maxsize=1024)
def _resolve(name: str, _period: float) -> list[str]:
    return resolve(name)


def _overlap(named: str, used: str, listens: bool) -> bool:
    if named == used:
        return True
    if not listens:  # One server may answer on all of this device's addresses.
        return _is_own(named) and _is_own(used)
    if ip_address(used).is_unspecified:
        return _is_own(named)
    if ip_address(used).is_loopback:
        return ip_address(named).is_loopback
    return ip_address(named).is_unspecified


def _is_own(text: str) -> bool:
    address = ip_address(text.partition("%")[0])
    if address.is_loopback or address.is_unspecified:
        return True
    own = (each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips)
    return any(address == ip_address(ip if isinstance(ip, str) else ip[0]) for ip in own)
