"""`uninstall`: taking this device out of the mesh, and removing all that meshd has made on it."""

import os
import shlex
import sys
import time
from contextlib import suppress
from typing import Any, Final

import click

from meshd import removal
from meshd.cli.terminal import output
from meshd.launch import ask_daemon, start_daemon, stop_daemon
from meshd.lock import is_locked
from meshd.services import installed_service
from meshd.ssh import config as ssh_config
from meshd_nodes.hand.policy.rules import DEFAULT_SHARE
from meshd_nodes.home import Home
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol.errors import Code, MeshError

_EXIT_TIMEOUT: Final = 10.0


@click.command()
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option("--delete-files", is_flag=True, help="Also sandbox homes, artifacts and skills.")
@click.option("--tell/--no-tell", default=True, help="Whether peers are told to unpair it.")
@click.option("--force", is_flag=True, help="Cancel this Hand's active runs.")
@output.json_option
def uninstall(yes: bool, dry_run: bool, delete_files: bool, tell: bool, force: bool) -> int:
    """Leave the mesh, and remove the service, keys, settings and records.

    Shared folders are never touched. Files that you may have made in meshd's own folders stay,
    unless you give --delete-files.
    """
    home = Home()
    service, found = installed_service(home), removal.take_inventory(home)
    doomed, kept = _split(found, delete_files)
    plan = "\n".join(
        [
            *(["Peers are told to unpair this device."] if tell else []),
            *([f"The {service.kind} {service.path} is removed."] if service else []),
            "The line that `meshd ssh-config --install` added is removed, if there is one.",
            "The device's key, settings, audit trail and conversations are deleted for good:",
            *(f"  {path}" for path in doomed),
            *_kept_lines(kept),
        ]
    )
    if dry_run:
        output.show({"service": service and service.path, "deleted": doomed, "kept": kept}, plan)
        return 0
    if not yes:
        _confirm(plan)
    _require_idle(home, force)
    peers = _tell_peers(home) if tell and os.path.exists(home.path("peers.db")) else []
    stop_daemon(home, force=True)  # A run that began just now has lost its caller.
    if service:
        service.uninstall()
    _require_unlocked(home)
    failures = []
    try:
        ssh_config.uninstall(home)
    except MeshError as error:
        failures.append(error.message)
    doomed, kept = _split(removal.take_inventory(home), delete_files)
    failures += removal.delete(home, doomed)
    with suppress(OSError):
        os.rmdir(os.path.expanduser(DEFAULT_SHARE))  # Only if nothing is in it.
    program = shlex.join([sys.executable, "-m", "pip", "uninstall", "meshd"])
    lines = [
        *map(_peer_line, peers),
        *failures,
        *_kept_lines(kept),
        f"{'The rest' if failures else 'All else that meshd made'} is removed. Remove the program "
        f"as you installed it, such as with: {program}",
    ]
    facts = {"service": service and service.path, "deleted": doomed, "kept": kept}
    output.show({**facts, "peers": peers, "problems": failures}, "\n".join(lines))
    return int(bool(failures))


def _split(found: removal.Inventory, delete_files: bool) -> tuple[list[str], list[str]]:
    """What is to be deleted, and what stays."""
    if delete_files:
        return [*found.personal, *found.own], found.foreign
    # Without their database, the delivered files have no names.
    names = [f"{path}.db{end}" for path in found.personal for end in ("", "-wal")]
    needed = [path for path in found.own if path in names]
    return [p for p in found.own if p not in needed], [*found.personal, *needed, *found.foreign]


def _kept_lines(kept: list[str]) -> list[str]:
    lines = []
    for path in kept:
        what = removal.PERSONAL.get(os.path.basename(path).partition(".db")[0])
        why = f"{what}; --delete-files deletes it" if what else "meshd did not make it"
        lines.append(f"Kept: {path} ({why}).")
    return lines


def _confirm(plan: str) -> None:
    if not sys.stdin.isatty() or output.as_json:
        raise MeshError(
            Code.USAGE, "This cannot be undone, so add --yes. --dry-run shows what it removes."
        )
    output.tell(plan)
    if not click.confirm("Go on?", err=True):
        raise MeshError(Code.CANCELLED, "Nothing was removed.")


def _require_idle(home: Home, force: bool) -> None:
    if not (runs := (ask_daemon(home, "status") or {}).get("runs")):
        return
    if MARK_VARIABLE in os.environ:
        raise MeshError(
            Code.BUSY, "Run through meshd, this would stop itself halfway. Run it on the device."
        )
    if not force:
        raise MeshError(Code.BUSY, f"Runs are active ({runs}). Wait for them, or add --force.")


def _require_unlocked(home: Home) -> None:
    deadline = time.monotonic() + _EXIT_TIMEOUT
    while is_locked(home):
        if time.monotonic() > deadline:
            raise MeshError(Code.BUSY, "A daemon still uses the state. `meshd doctor` says more.")
        time.sleep(0.1)


def _tell_peers(home: Home) -> list[dict[str, Any]]:
    try:
        if ask_daemon(home, "status") is None:
            start_daemon(home, {})
        return [{"error": None, **each} for each in ask_daemon(home, "leave")["peers"]]
    except MeshError as error:
        raise MeshError(
            error.code, f"Nothing was removed, as peers cannot be told. {error} Or add --no-tell."
        ) from None


def _peer_line(peer: dict[str, Any]) -> str:
    if not peer["error"]:
        return f"{peer['name']} was told, and unpairs this device."
    return f"{peer['name']} was not told. {peer['error']['message']}"
