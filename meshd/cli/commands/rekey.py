"""`rekey`: a new key for this device."""

import time
from typing import Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.upgrade import restart_here
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.enrolment import Rekey
from meshd_protocol.messages.links import Empty

_RELINK_SECONDS: Final = 10.0


@click.command()
@click.option("--fresh", is_flag=True, help="Become a new device, which no peer knows. For a copy.")
@click.option("--force", is_flag=True, help="Go on despite older peers, open calls or a clone.")
@output.json_option
def rekey(fresh: bool, force: bool) -> None:
    """Give this device a new key, and restart the daemon.

    Each peer takes the new key at its next link, and from then on refuses the old one. On a copy
    of another device's disk, use --fresh, so that the original keeps its peers.
    """
    with connect() as mesh:
        linked = _peers(mesh)[0]
        mesh.send(methods.REKEY, Rekey(fresh, force))
    stored = "The new key is stored, and is used from the daemon's next start."
    try:
        restarted = restart_here(Home(), force=False)
    except MeshError as error:
        raise MeshError(error.code, f"{stored} {error} Then run `meshd restart`.") from None
    if restarted.get("pending"):
        output.show(restarted, f"{stored} {restarted['note']}")
        return
    with connect() as mesh:
        id = mesh.send(methods.STATUS, Empty()).id
        accepted, waiting = ([], []) if fresh else _once_back(mesh, linked)
    lines = [f"This device has a new key. Its id is now {id}."]
    if fresh:
        lines.append("No peer knows it. Give it a name with `meshd up --name`, and pair it anew.")
    if accepted:
        lines.append(f"Accepted by {', '.join(accepted)}.")
    if waiting:
        lines.append(f"Not linked yet, and so still trusting the old key: {', '.join(waiting)}.")
        lines.append("Each has the new one once `meshd peers` shows it online.")
    output.show({"id": id, "accepted": accepted, "waiting": waiting}, "\n".join(lines))


def _peers(mesh: Mesh) -> tuple[list[str], list[str]]:
    """The names of the paired devices that are online, and of the others."""
    paired = [peer for peer in mesh.send(methods.PEERS, Empty()).peers if peer.paired]
    return [p.name for p in paired if p.online], [p.name for p in paired if not p.online]


def _once_back(mesh: Mesh, linked: list[str]) -> tuple[list[str], list[str]]:
    """`_peers`, when those that were `linked` have had time to return, also through a relay."""
    deadline = time.monotonic() + _RELINK_SECONDS
    while True:
        online, offline = _peers(mesh)
        if {*offline}.isdisjoint(linked) or time.monotonic() > deadline:
            return online, offline
        time.sleep(0.1)
