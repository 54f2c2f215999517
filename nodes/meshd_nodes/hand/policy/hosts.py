"""Which rules with a `host` are about a connection, by its name and by its addresses."""

import shlex
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Final

import ifaddr

from meshd_nodes.hand.policy.rules import Rule
from meshd_nodes.mesh.forwards.sockets import resolve
from meshd_protocol.urls import Address, Site, is_public, site_pattern

_REMEMBER_SECONDS: Final = 10


def patterns(hosts: Iterable[str]) -> list[Site]:
    return [*filter(None, map(site_pattern, hosts))]


def is_named(rules: list[Rule], approved: Iterable[str], site: Site) -> bool:
    """Whether a command that was `approved` for some hosts may connect to `site`, but for a deny.

    `site` may be a pattern, of which all must then be named.
    """
    if any(pattern.covers(site) for pattern in patterns(approved)):
        return True
    closed = any(r.site and r.effect == "ask" and r.site.overlaps(site) for r in rules)
    return not closed and any(rule.effect == "allow" and rule.reaches(site) for rule in rules)


def is_named_in_full(site: Site, rules: list[Rule], owners: Sequence[str]) -> bool:
    """Whether the Hand's owner names the site with no wildcard: by a rule, or among `owners`.

    Whoever can add a name beneath a wildcard can point it anywhere.
    """
    named = patterns([*owners, *(rule.host for rule in rules if rule.effect != "deny")])
    return any(each.covers(site) and "*" not in each.host for each in named)


def objection(
    site: Site, addresses: list[str], rules: list[Rule], remedy: str, owners: Sequence[str] = ()
) -> str:
    """Why an allowed site may not be reached at these addresses. Empty if it may.

    A rule may close one. A private one needs a site that `is_named_in_full`. `remedy` says how
    to add such a rule.
    """
    in_full = is_named_in_full(site, rules, owners)
    for address in map(ip_address, addresses):
        numeric = Site(str(address), site.port)
        for rule in rules:
            if rule.effect != "allow" and rule.reaches(numeric) and not rule.reaches(site):
                return f"{site.host} is {address}, and a rule says `{rule}`."
        if not in_full and (not is_public(address) or _is_nearby(address)):
            return (
                f"{site.host} is on this device or a private network, so it needs a rule. {remedy}"
            )
    return ""


def allowing_command(peer: str, site: Site, *flags: str) -> str:
    """The command line that adds a rule for the site, as it can be pasted."""
    return shlex.join(["meshd", "policy", "allow", peer, *flags, "--host", str(site)])


def _is_nearby(address: Address) -> bool:
    """Whether it is this device's own, or with IPv6 a neighbour's. Those may look public."""
    return any(
        address in ip_network(own.ip if isinstance(own.ip, str) else (own.ip[0], 64), strict=False)
        for adapter in ifaddr.get_adapters()
        for own in adapter.ips
    )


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
