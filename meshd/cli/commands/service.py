"""`service install`, `uninstall` and `show`, for the services of `meshd.services`."""

import os
from contextlib import suppress
from pathlib import Path

import click

from meshd.cli.terminal import output
from meshd.launch import keep_proxies, start_daemon, start_service, stop_daemon
from meshd.services import installed_service, services
from meshd.services.base import Service
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

_system = click.option(
    "--system", is_flag=True, help="A system-wide service that runs as you (asks sudo)."
)
_force = click.option("--force", is_flag=True, help="Cancel this Hand's active runs.")


@click.group()
@output.json_option
def service() -> None:
    """Start the daemon with the machine."""
    if os.environ.get("SUDO_USER", "root") != "root" and os.environ.get("USER") == "root":
        raise MeshError(
            Code.USAGE,
            "Under sudo this would be root's meshd, not yours. Run it without sudo, which "
            "--system asks for by itself. For root's own, first unset SUDO_USER.",
        )


@service.command()
@_system
@_force
@output.json_option
def install(system: bool, force: bool) -> None:
    """Install the service, and hand the daemon over to it."""
    from meshd.config import load_config

    home = Home()
    wanted, before = _chosen(home, system), installed_service(home)
    if before and before.path != wanted.path:
        raise MeshError(
            Code.CONFLICT, f"A {before.kind} is installed. First run: meshd service uninstall"
        )
    load_config(home, {})
    home.create()
    previous = _stored(wanted)
    was_running = stop_daemon(home, force=force)
    keep_proxies(home)
    try:
        wanted.install()
        start_service(home, wanted)
        wanted.enable()  # Last, so that a failure leaves what starts with the machine as it was.
    except BaseException:  # Ctrl-C too.
        _put_back(wanted, previous)
        if was_running:  # The device must not drop out of reach.
            start_daemon(home, {})
        raise
    _show(wanted)


@service.command()
@_force
@output.json_option
def uninstall(force: bool) -> None:
    """Stop the daemon and remove the service. Keys, peers and settings stay."""
    home = Home()
    if found := installed_service(home):
        stop_daemon(home, force=force)
        found.uninstall()
    said = "Removed. `meshd up` starts the daemon by hand." if found else "No service is installed."
    output.show({"removed": bool(found)}, said)


@service.command()
@_system
@output.json_option
def show(system: bool) -> None:
    """Show the service, or what `install` would write."""
    home = Home()
    found = _chosen(home, True) if system else installed_service(home) or _chosen(home, False)
    _show(found, with_definition=True)


def _stored(found: Service) -> bytes | None:
    return Path(found.path).read_bytes() if os.path.isfile(found.path) else None


def _put_back(found: Service, previous: bytes | None) -> None:
    """Undo a failed install: stop the service, and restore its `previous` definition."""
    with suppress(MeshError):
        found.stop()
    if _stored(found) != previous:
        with suppress(MeshError):
            if previous is None:
                found.uninstall()
            else:
                found.register(previous)


def _chosen(home: Home, system: bool) -> Service:
    own, *system_wide = services(home)
    if system and not system_wide:
        raise MeshError(Code.USAGE, f"There is no --system here: the service is a {own.kind}.")
    return system_wide[0] if system else own


def _show(found: Service, *, with_definition: bool = False) -> None:
    installed = found.installed
    state = found.state() if installed else "not installed"
    definition = found.saved() if installed else found.definition()
    lacks = found.shortcomings() if installed else []
    facts = {
        "kind": found.kind,
        "path": found.path,
        "installed": installed,
        "state": state,
        "definition": definition,
        "problems": [{"message": message, "mend": mend} for message, mend in lacks],
    }
    lines = [
        f"{found.kind} {found.path}: {state}",
        *(f"{message}\nTo mend: {mend}" for message, mend in lacks),
        *([f"\n{definition.rstrip()}"] if with_definition else []),
    ]
    output.show(facts, "\n".join(lines))
