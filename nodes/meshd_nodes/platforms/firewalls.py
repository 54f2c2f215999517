"""Asking this system's firewall whether peers can get in. Nothing is sent, and nothing changed."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from meshd_nodes.platforms.programs import attempt, powershell


class Firewall(NamedTuple):
    """A firewall that is on, whether it lets the port through, and the command that opens it."""

    name: str
    open: bool | None  # None when only an administrator could tell.
    mend: str


def firewalls(port: int) -> list[Firewall]:
    """The firewalls that are switched on, and how each treats the TCP `port`."""
    if sys.platform == "win32":
        return [*_windows(port)]
    if sys.platform == "darwin":
        return [*_macos()]
    return [*_ufw(port), *_firewalld(port)] or [*_nftables(port)]


def _program(name: str) -> str:
    search = os.pathsep.join((os.environ.get("PATH", ""), "/usr/sbin", "/sbin"))
    return shutil.which(name, path=search) or name


def _ufw(port: int) -> Iterator[Firewall]:
    mend = f"sudo ufw allow {port}/tcp"
    status, said = attempt("env", "LC_ALL=C", _program("ufw"), "status", "verbose")
    if "Status: active" in said:
        targets = re.findall(r"(?m)^([\d,:]+)(?:/tcp)?\s.*\b(?:ALLOW|LIMIT) IN", said)
        spans = (span.split(":") for target in targets for span in target.split(","))
        listed = any(int(span[0]) <= port <= int(span[-1]) for span in spans)
        yield Firewall("ufw", listed or "allow (incoming)" in said, mend)
    elif status and attempt("grep", "-qx", "ENABLED=yes", "/etc/ufw/ufw.conf")[0] == 0:
        yield Firewall("ufw", None, mend)


def _firewalld(port: int) -> Iterator[Firewall]:
    if attempt("firewall-cmd", "--state")[1] == "running":
        said = attempt("firewall-cmd", f"--query-port={port}/tcp")[1]
        add = f"sudo firewall-cmd --permanent --add-port={port}/tcp --add-service=mdns"
        mend = f"{add} && sudo firewall-cmd --reload"
        yield Firewall("firewalld", {"yes": True, "no": False}.get(said), mend)


def _nftables(port: int) -> Iterator[Firewall]:
    """Read only the default and the rules that name the port, since rules can say anything."""
    status, said = attempt(_program("nft"), "--json", "list", "ruleset")
    listing = (
        [] if status or not said.endswith("}") else json.loads(said[said.index("{") :])["nftables"]
    )
    rules = [each["rule"] for each in listing if "rule" in each]
    for chain in (each["chain"] for each in listing if "chain" in each):
        if chain.get("hook") == "input":
            table = [chain["family"], chain["table"]]
            own = (rule["expr"] for rule in rules if [rule["family"], rule["table"]] == table)
            naming = (steps[-1] for steps in own if any(_names(step, port) for step in steps))
            verdicts = (
                "accept" in step for step in naming if {"accept", "drop", "reject"} & {*step}
            )
            is_open = next(verdicts, None if chain.get("policy") == "accept" else False)
            if is_open is not None:
                where = shlex.join([*table, chain["name"]])
                mend = f"sudo nft insert rule {where} tcp dport {port} accept"
                yield Firewall("nftables", is_open, mend)


def _names(step: dict[str, Any], port: int) -> bool:
    """Whether a step of an nftables rule matches on the TCP `port`."""

    def holds(value: Any) -> bool:
        if isinstance(value, dict) and "range" in value:
            return bool(value["range"][0] <= port <= value["range"][1])
        return any(map(holds, value.get("set", ()))) if isinstance(value, dict) else value == port

    match = step.get("match", {})
    on_port = match.get("left") == {"payload": {"protocol": "tcp", "field": "dport"}}
    return on_port and match["op"] == "==" and holds(match["right"])


def _interpreter() -> str:
    """The program that a firewall sees, which a virtual environment's `python` only leads to."""
    import psutil

    return psutil.Process().exe()


def _macos() -> Iterator[Firewall]:
    tool, python = "/usr/libexec/ApplicationFirewall/socketfilterfw", _interpreter()
    if re.search(r"State = [12]", state := attempt(tool, "--getglobalstate")[1]):
        mend = f"sudo {tool} --add {shlex.quote(python)} --unblockapp {shlex.quote(python)}"
        if "State = 2" in state:
            yield Firewall("The macOS firewall", False, f"sudo {tool} --setblockall off")
        else:
            said = attempt(tool, "--getappblocked", python)[1]
            known = re.search(r"is (permitted|not blocked|blocked)", said)
            yield Firewall("The macOS firewall", known and known[1] != "blocked", mend)


def _windows(port: int) -> Iterator[Firewall]:
    if "True" in powershell("(Get-NetFirewallProfile).Enabled"):
        name = f"meshd {port}"
        ours = powershell(f"(Get-NetFirewallRule -DisplayName '{name}').Enabled")
        mend = (
            f"New-NetFirewallRule -DisplayName '{name}' -Protocol TCP -LocalPort {port} "
            "-Profile Private -Action Allow  # In PowerShell, as an administrator"
        )
        yield Firewall("Windows Firewall", "True" in ours or None, mend)
