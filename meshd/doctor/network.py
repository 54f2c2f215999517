"""Checks of how peers reach this device, and how it reaches them."""

import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psutil

from meshd.doctor.device import Findings, open_read_only
from meshd.doctor.findings import DeviceFacts, Finding
from meshd.lock import is_locked
from meshd_nodes.mesh.transport.addresses import DEFAULT_PORT, Address, is_ip, is_loopback, listen
from meshd_nodes.platforms.firewalls import firewalls
from meshd_protocol import RELEASE, methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import PeerInfo
from meshd_protocol.wire.codec import unpack


def port(facts: DeviceFacts) -> Findings:
    address = facts.address
    where = str(address) if address.host else f"port {address.port} of every interface"
    if not facts.status and not is_locked(facts.home):
        try:
            listen(address).close()
        except (OSError, UnicodeError) as error:
            yield _cannot_listen(facts, where, getattr(error, "strerror", None) or str(error))
            return
    if _only_local(address):
        message = f"It listens on {where}, which no other machine can reach."
        yield Finding("warning", message, f"meshd up --listen :{DEFAULT_PORT}")
    else:
        yield Finding("ok", f"It {'listens' if facts.status else 'can listen'} on {where}.")


def _cannot_listen(facts: DeviceFacts, where: str, cause: str) -> Finding:
    setting, host = facts.config.listen, facts.address.host
    message = f"Cannot listen on {where}: {cause}."
    try:
        listen(Address(host, 0)).close()
    except (OSError, UnicodeError):
        return Finding("problem", message, f"meshd up --listen :{DEFAULT_PORT}")
    if setting and Address.parse(setting).port:
        return Finding(
            "problem", message, f"meshd up --listen {shlex.quote(str(Address(host, 0)))}"
        )
    return Finding("warning", f"{message} It will take another port.", "meshd up")


def firewall(facts: DeviceFacts) -> Findings:
    address = facts.address
    if _only_local(address) or not address.port:
        return
    found = firewalls(address.port)
    for each in found:
        if each.open:
            yield Finding("ok", f"{each.name} lets port {address.port} through.")
        else:
            verb = "may block" if each.open is None else "blocks"
            message = f"{each.name} {verb} port {address.port}. Then only this device can dial."
            yield Finding("warning", message, each.mend)
    if not found:
        yield Finding("ok", "No firewall that you can see is in the way.")


def multicast(facts: DeviceFacts) -> Findings:
    status = facts.status
    if not (status.discovery if status else facts.config.discovery):
        yield Finding("ok", "Discovery is off. Pair with --at HOST:PORT.")
        return
    interfaces = {
        name: stats.flags.split(",")
        for name, stats in psutil.net_if_stats().items()
        if stats.isup and "loopback" not in stats.flags
    }
    able = [name for name, flags in interfaces.items() if "multicast" in flags or flags == [""]]
    at = "meshd pair CODE --at HOST:PORT"
    if failures := [it for it in (status.problems if status else ()) if "Discovery" in it]:
        yield Finding("warning", failures[0], at)
    elif not interfaces:
        yield Finding("warning", "No network is up. Discovery starts when one is.", at)
    elif not able:
        enable = f"sudo ip link set {shlex.quote(min(interfaces))} multicast on"
        message = "No interface carries multicast, so nearby devices are not found."
        yield Finding("warning", message, enable if sys.platform == "linux" else at)
    elif sys.platform == "darwin" and status and not status.online:
        pane = "x-apple.systempreferences:com.apple.preference.security?Privacy_LocalNetwork"
        message = (
            "No peer is online. macOS may be denying Python the local network. Allow it, or use "
            "`meshd service install --system`, which needs no permission."
        )
        yield Finding("warning", message, f"open '{pane}'")
    else:
        yield Finding("ok", f"Discovery can use {', '.join(able)}.")


def peers(facts: DeviceFacts) -> Findings:
    if listing := facts.status and (facts.ask(methods.PEERS_CHECK) or facts.ask(methods.PEERS)):
        found = [_peer_finding(peer) for peer in listing.peers if peer.paired]
    else:
        found = [
            Finding("ok", f"{name} was not tried ({details}).")
            for name, details in _stored_peers(facts)
        ]
    yield from found or [Finding("warning", "No device is paired.", "meshd pair")]


def _peer_finding(peer: PeerInfo) -> Finding:
    name, details = peer.name, _details(peer.release, peer.addresses)
    if peer.clone:
        message = f"{name}: {peer.problem}."
        return Finding("problem", message, "meshd rekey --fresh  # on the copy")
    if not peer.online:
        message = f"{name} is offline: {peer.problem or 'no answer'} ({details})."
        return Finding("warning", message, f"meshd doctor  # on {name}")
    if peer.problems:
        message = f"{name} is online ({details}). {' '.join(peer.problems)}"
        return Finding("warning", message, f"meshd doctor  # on {name}")
    if peer.release != RELEASE:
        message = f"{name} is online ({details}), and this is meshd {RELEASE}."
        return Finding("warning", message, "pip install --upgrade meshd  # on the older one")
    where = peer.address if peer.via else f"at {peer.address}"
    return Finding("ok", f"{name} is online {where} ({details}).")


def _details(release: str, addresses: list[str]) -> str:
    known = ", ".join(addresses) or "none"
    return f"meshd {release or 'of an unknown version'}; addresses: {known}"


def _stored_peers(facts: DeviceFacts) -> list[tuple[str, str]]:
    """Each peer's name and details, read from the database because no daemon answers."""
    path = Path(facts.home.path("peers.db"))
    if not path.exists():
        return []
    try:
        with closing(open_read_only(path)) as database:
            stored = [unpack(record) for (record,) in database.execute("SELECT record FROM peers")]
    except sqlite3.Error as error:
        raise MeshError(Code.STORAGE, f"{path}: {error}.") from None
    return [
        (peer["name"], _details(peer.get("release", ""), peer.get("addresses", [])))
        for peer in stored
    ]


def _only_local(address: Address) -> bool:
    return address.host == "localhost" or (is_ip(address.host) and is_loopback(address.host))
