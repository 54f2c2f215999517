"""`restart`: putting the installed version in a daemon's place, here or on other devices."""

from typing import Any

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import complete_target, devices_of
from meshd.upgrade import restart_here, restart_peers
from meshd_nodes.home import Home
from meshd_protocol.errors import MeshError
from meshd_protocol.text import printable


@click.command()
@click.argument("target", default="local", shell_complete=complete_target)
@click.option("--force", is_flag=True, help="Cut short what cannot be handed over.")
@output.json_option
def restart(target: str, force: bool) -> int:
    """Start the installed version in the daemon's place. Runs and their clients go on.

    TARGET is a peer's name, a,b, @tag or @all, and needs admin access there. The default is this
    device. If the installed version does not start, or cannot open the state, the daemon stays.
    """
    outcomes: dict[str, Any] = {}
    peers = [target]
    if target != "local":
        with connect() as mesh:
            peers, _ = devices_of(mesh, target)
            outcomes = restart_peers(mesh, [peer for peer in peers if peer != "local"], force=force)
    if "local" in peers:  # Last, since the others are reached through it.
        try:
            outcomes["local"] = restart_here(Home(), force=force)
        except MeshError as error:
            outcomes["local"] = error
    for peer, outcome in outcomes.items():
        if not isinstance(outcome, MeshError):
            output.show({"peer": peer, **outcome}, printable(_in_words(peer, outcome)))
        elif output.as_json:
            output.emit({"peer": peer, "error": outcome.as_dict()})
        else:
            output.fail(outcome)
    return int(any(isinstance(outcome, MeshError) for outcome in outcomes.values()))


def _in_words(peer: str, outcome: dict[str, Any]) -> str:
    who = "This device" if peer == "local" else peer
    if note := outcome.get("note"):
        return str(note)
    return f"{who} now runs meshd {outcome['release']}. Runs that went on: {outcome['runs']}."
