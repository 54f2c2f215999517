"""`uninstall`: taking this device out of the mesh, and removing all that meshd has made on it.

Run as a module, it does so once the daemon has no runs.
"""

import math
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, Final

import click

from meshd import removal
from meshd.cli.terminal import output
from meshd.launch import ask_daemon, own_mark, start_daemon, start_detached, stop_daemon
from meshd.lock import is_locked
from meshd.services import installed_service
from meshd.services.base import Service, root_prefix
from meshd.ssh import config as ssh_config
from meshd.upgrade import wait_until_idle
from meshd_nodes.hand.policy.rules import DEFAULT_SHARE
from meshd_nodes.home import Home
from meshd_nodes.platforms.marks import MARK_VARIABLE
from meshd_protocol.errors import Code, MeshError

_EXIT_TIMEOUT: Final = 10.0
_FORCED_WAIT: Final = 3.0
_LAST_REPLY: Final = 1.0  # For the caller of the last run to hear how it ended.
_PENDING: Final = "This is done as soon as this run has ended. The program itself stays installed."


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
    runs = (ask_daemon(home, "status") or {}).get("runs", 0)
    is_a_run = bool(runs and own_mark())
    if runs > is_a_run and not force:
        active = runs - is_a_run
        raise MeshError(Code.BUSY, f"Runs are active ({active}). Wait for them, or add --force.")
    if is_a_run:  # Stopping the daemon would end this very command halfway.
        flags = {"--delete-files": delete_files, "--no-tell": not tell, "--force": force}
        _leave_to_successor(home, service, [flag for flag in flags if flags[flag]])
        facts = {"pending": True, "service": service and service.path, "deleted": doomed}
        output.show({**facts, "kept": kept}, f"{plan}\n{_PENDING}")
        return 0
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


def _leave_to_successor(home: Home, service: Service | None, flags: list[str]) -> None:
    """Start a process that outlasts this run and the daemon. Nobody will see its errors."""
    needs_sudo = service and service.system_wide and root_prefix()
    # In a session of its own, as the successor is, where no password typed here counts.
    check = ["sudo", "--non-interactive", "true"]
    if needs_sudo and subprocess.run(check, capture_output=True, start_new_session=True).returncode:
        raise MeshError(
            Code.DENIED,
            "Nothing was removed. Its service needs root to remove, and sudo wants a password. "
            "Run this on the device.",
        )
    del os.environ[MARK_VARIABLE]
    start_detached(home, [sys.executable, "-P", "-m", __name__, *flags], subprocess.DEVNULL)


def _uninstall_when_idle(flags: list[str]) -> None:
    """It gives up if anyone else stops or replaces the daemon."""
    patience = _FORCED_WAIT if "--force" in flags else math.inf
    if wait_until_idle(Home(), patience):
        time.sleep(_LAST_REPLY)
        uninstall.main(["--yes", "--force", *flags])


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


if __name__ == "__main__":
    _uninstall_when_idle(sys.argv[1:])
