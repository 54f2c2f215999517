"""Checks of how peers reach this device, and how it reaches them."""

import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psutil

from meshd.doctor.device import Findings, open_read_only
from meshd.doctor.findings import Examined, Finding
from meshd.lock import is_locked
from meshd_nodes.mesh.transport.addresses import DEFAULT_PORT, Address, is_ip, is_loopback, listen
from meshd_nodes.platforms.firewalls import firewalls
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import unpack


def port(patient: Examined) -> Findings:
    address = patient.address
    where = str(address) if address.host else f"port {address.port} of every interface"
    if not patient.status and not is_locked(patient.home):
        try:
            listen(address).close()
        except (OSError, UnicodeError) as error:
            yield _cannot_listen(patient, where, getattr(error, "strerror", None) or str(error))
            return
    if _only_local(address):
        message = f"It listens on {where}, which no other machine can reach."
        yield Finding("warning", message, f"meshd up --listen :{DEFAULT_PORT}")
    else:
        yield Finding("ok", f"It {'listens' if patient.status else 'can listen'} on {where}.")


def _cannot_listen(patient: Examined, where: str, cause: str) -> Finding:
    setting, host = patient.config.listen, patient.address.host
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


def firewall(patient: Examined) -> Findings:
    address = patient.address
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


def multicast(patient: Examined) -> Findings:
    status = patient.status
    if not (status["discovery"] if status else patient.config.discovery):
        yield Finding("ok", "Discovery is off. Pair with --at HOST:PORT.")
        return
    interfaces = {
        name: facts.flags.split(",")
        for name, facts in psutil.net_if_stats().items()
        if facts.isup and "loopback" not in facts.flags
    }
    able = [name for name, flags in interfaces.items() if "multicast" in flags or flags == [""]]
    at = "meshd pair CODE --at HOST:PORT"
    if failures := [it for it in (status["problems"] if status else ()) if "Discovery" in it]:
        yield Finding("warning", failures[0], at)
    elif not interfaces:
        yield Finding("warning", "No network is up. Discovery starts when one is.", at)
    elif not able:
        enable = f"sudo ip link set {shlex.quote(min(interfaces))} multicast on"
        message = "No interface carries multicast, so nearby devices are not found."
        yield Finding("warning", message, enable if sys.platform == "linux" else at)
    elif sys.platform == "darwin" and status and not status["online"]:
        pane = "x-apple.systempreferences:com.apple.preference.security?Privacy_LocalNetwork"
        message = "No peer is online. macOS may be denying Python the local network."
        yield Finding("warning", message, f"open '{pane}'")
    else:
        yield Finding("ok", f"Discovery can use {', '.join(able)}.")


def peers(patient: Examined) -> Findings:
    listing = patient.status and patient.ask("peers")
    known = [peer for peer in listing["peers"] if peer["paired"]] if listing else _stored(patient)
    for peer in known:
        name, release = peer["name"], peer.get("release") or "of an unknown version"
        addresses = ", ".join(peer.get("addresses", ())) or "none"
        facts = f"meshd {release}; addresses: {addresses}"
        if not listing:
            yield Finding("ok", f"{name} was not tried ({facts}).")
        elif not peer["online"]:
            message = f"{name} is offline: {peer['problem'] or 'no answer'} ({facts})."
            yield Finding("warning", message, f"meshd doctor  # on {name}")
        elif release != RELEASE:
            message = f"{name} is online ({facts}), and this is meshd {RELEASE}."
            yield Finding("warning", message, "pip install --upgrade meshd  # on the older one")
        else:
            where = peer["address"] if peer.get("via") else f"at {peer['address']}"
            yield Finding("ok", f"{name} is online {where} ({facts}).")
    if not known:
        yield Finding("warning", "No device is paired.", "meshd pair")


def _stored(patient: Examined) -> list[dict[str, str]]:
    path = Path(patient.home.path("peers.db"))
    if not path.exists():
        return []
    try:
        with closing(open_read_only(path)) as database:
            return [unpack(record) for (record,) in database.execute("SELECT record FROM peers")]
    except sqlite3.Error as error:
        raise MeshError(Code.STORAGE, f"{path}: {error}.") from None


def _only_local(address: Address) -> bool:
    return address.host == "localhost" or (is_ip(address.host) and is_loopback(address.host))
