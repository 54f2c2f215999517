"""`up`, `down` and `status`: starting, stopping and showing this device's daemon."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from meshd.cli.terminal import output
from meshd.launch import (
    OUTDATED,
    ask_daemon,
    daemon_command,
    keep_proxies,
    own_mark,
    start_daemon,
    stop_daemon,
)
from meshd.services import installed_service
from meshd_nodes.client.endpoint import not_running
from meshd_nodes.home import Home
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    from meshd.config import Config


@click.command()
@click.option("--name", help="What other devices call this one. The default is the host name.")
@click.option("--role", metavar="mind,hand,face", help="The roles to take. The default is all.")
@click.option("--listen", metavar="HOST:PORT", help="The default is every interface, port 7420.")
@click.option("--discovery/--no-discovery", default=None, help="Advertise and look with zeroconf.")
@click.option("--foreground", is_flag=True, help="Stay in this terminal, and log to it.")
@output.json_option
def up(
    name: str | None, role: str | None, listen: str | None, discovery: bool | None, foreground: bool
) -> None:
    """Start the daemon.

    The options are remembered. A daemon that has other settings, or is not the installed version,
    is restarted as by `meshd restart`, and its runs go on. A new --listen, or giving up the role
    hand, needs a stop: that is refused while runs are active.
    """
    home = Home()
    roles = None if role is None else [*dict.fromkeys(role.lower().replace(",", " ").split())]
    given = {"name": name, "roles": roles, "listen": listen, "discovery": discovery}
    options = {key: value for key, value in given.items() if value is not None}
    running = ask_daemon(home, "status")
    wanted = _settings(home, options) if options or running else None
    if foreground:
        host.become(daemon_command(options))
    keep_proxies(home)
    if not (running and wanted):
        _start(home, options)
    elif _needs_stop(running, wanted):
        _stop_and_start(home, options)
    elif running.get("settings") != wanted.fingerprint or _is_outdated(running):
        _restart(home, options)
    _show_status(home)


@click.command()
@click.option("--force", is_flag=True, help="Cancel this Hand's active runs, and stop.")
@click.option(
    "--stay-down", is_flag=True, help="Even from within a run, which locks its caller out."
)
@output.json_option
def down(force: bool, stay_down: bool) -> None:
    """Stop the daemon. Its service, if it has one, starts it again with the machine."""
    home = Home()
    stopped = stop_daemon(home, force=force, mark=0 if stay_down else own_mark())
    trying = ("restarting",) if stopped else ("restarting", "running")
    if (service := installed_service(home)) and service.state() in trying:
        service.stop()
        stopped = True
    output.show({"stopped": stopped}, "Stopped." if stopped else "meshd is not running.")


@click.command()
@output.json_option
def status() -> None:
    """Show the daemon. Exits with 1 if it is not running."""
    _show_status(Home())


def _show_status(home: Home) -> None:
    if not (facts := ask_daemon(home, "status")):
        raise not_running()
    if _is_outdated(facts) and not facts.get("outdated"):  # It is too old to know.
        facts = facts | {"outdated": True, "problems": [*facts["problems"], OUTDATED]}
    lines = [
        f"{facts['name']} is up as {', '.join(facts['roles'])} "
        f"(port {facts['port']}, pid {facts['pid']}).",
        f"Peers online: {facts['online']} of {facts['peers']}. Active runs: {facts['runs']}.",
        *_waiting(home, facts),
        *([f"Page: {facts['page']}"] if facts.get("page") else []),
        *facts["problems"],
        *map(output.revocation, facts["revocations"]),
    ]
    output.show(facts, "\n".join(lines))


def _waiting(home: Home, status: dict[str, Any]) -> list[str]:
    """A line on the calls of this device's Mind that wait for a person, if any do."""
    if "mind" not in status["roles"] or not status["runs"]:
        return []
    try:
        count = len((ask_daemon(home, "conversation.questions") or {}).get("questions", ()))
    except MeshError:  # The status of a broken Mind is still wanted.
        return []
    return [f"Waiting for approval: {count}. To answer: meshd approvals"] if count else []


def _is_outdated(status: dict[str, Any]) -> bool:
    return bool(status.get("outdated") or not status.get("release"))


def _settings(home: Home, options: dict[str, Any]) -> "Config":
    """The settings that a daemon would have with these options."""
    from meshd.config import load_config

    try:
        return load_config(home, options)
    except MeshError as error:
        raise (MeshError(Code.USAGE, str(error)) if error.code == Code.INVALID else error) from None


def _needs_stop(running: dict[str, Any], wanted: "Config") -> bool:
    """Whether the change could put the device out of its peers' reach, which no restart does."""
    drops_hand = "hand" in running["roles"] and "hand" not in wanted.roles
    return drops_hand or running["listen"] != wanted.listen


def _start(home: Home, options: dict[str, Any]) -> None:
    start_daemon(home, options)
    if options and installed_service(home):
        stop_daemon(home, force=False)
        start_daemon(home, {})  # They have worked and are saved, so the service can take over.


def _restart(home: Home, options: dict[str, Any]) -> None:
    """Save `options`, and restart with the runs going on. If that is refused, nothing changes."""
    from meshd.config import config_toml
    from meshd.upgrade import restart_here

    file = config_toml(home)
    before = file.text() or ""
    if options:
        file.edit(lambda document: document.update(options))
    try:
        restarted = restart_here(home, force=False)
    except MeshError as error:
        if options and error.code != Code.LOST:  # Then it has started afresh, with them.
            file.save(before)
        raise
    if note := restarted.get("note"):
        output.tell(f"meshd: {note}")


def _stop_and_start(home: Home, options: dict[str, Any]) -> None:
    """Start the daemon anew with `options`. If that fails, start it as it was, and raise."""
    try:
        stop_daemon(home, force=False)
    except MeshError as error:
        if error.code != Code.BUSY:
            raise
        why = "A new 'listen', or giving up the role hand, needs the daemon to stop."
        if own_mark():
            error = MeshError(
                Code.BUSY,
                "This command is one of its runs, and could lock you out. Type it on the device.",
            )
        raise MeshError(Code.BUSY, f"Nothing was changed. {why} {error}") from None
    try:
        _start(home, options)
    except MeshError:
        with suppress(MeshError):  # Options that do not work must not leave it out of reach.
            start_daemon(home, {})
        raise
