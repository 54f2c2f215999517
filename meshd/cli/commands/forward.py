"""`forward`: making a port of another device one of this, or the reverse."""

import time
from contextlib import suppress
from typing import Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.client.forward import Forwarding, Interrupted, Ready
from meshd_nodes.client.notices import RunNotices
from meshd_nodes.client.outcome import Progress
from meshd_nodes.client.session import Pin
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.ports import PortMap, parse_map
from meshd_protocol.states import shown_state

_RETRY_PAUSE: Final = 0.2


def _port_map(text: str) -> PortMap:
    try:
        return parse_map(text)
    except MeshError as error:
        raise ValueError(error.message) from None


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@click.argument("ports", nargs=-1, required=True, type=_port_map, metavar="[LOCAL:][HOST:]PORT...")
@click.option("--reverse", "-R", is_flag=True, help="PEER listens, and this device connects.")
@click.option(
    "--in",
    "inside",
    default="",
    metavar="CONVERSATION",
    help="Reach a server that a model has started. Also a run's id, or `last`.",
)
@output.json_option
def forward(peer: str, ports: tuple[PortMap, ...], reverse: bool, inside: str) -> None:
    """Make ports of PEER ports of this device, until Ctrl-C.

    This device listens on LOCAL, and PEER connects to HOST:PORT. With --reverse they change places,
    as with ssh -R. Connections outlive a dropped link and a sleep.

    \b
    meshd forward study 3000 5173            the same ports here
    meshd forward study 8080:3000            another port here, or 0 for a free one
    meshd forward study 5432:db.lan:5432     a host that study can reach
    meshd forward study 0.0.0.0:8080:3000    listen on more than loopback
    meshd forward study 9000:3000 --reverse  study's 9000 leads to 3000 here
    meshd forward study 3000 --in last       the server in a model's sandbox
    """
    mesh = connect()
    mesh.act(Pin, mesh.session, peer)
    forwarding = mesh.act(Forwarding, mesh.session, peer, ports, reverse=reverse, inside=inside)
    while True:
        with mesh:
            _show_events(mesh, forwarding, reverse)
        assert forwarding.error
        if not (forwarding.was_ready and forwarding.error.code == Code.NO_DAEMON):
            raise forwarding.error
        _show_interruption(forwarding.error)
        mesh = _await_daemon()
        forwarding = mesh.act(forwarding.continued_on, mesh.session)


def _show_events(mesh: Mesh, forwarding: Forwarding, reverse: bool) -> None:
    notices, is_interrupted = RunNotices(output.tell), False
    for _, event in mesh.events([forwarding]):
        if isinstance(event, Ready):
            is_interrupted = False
            _show_ports(event, forwarding.peer, reverse, forwarding.inside)
        elif isinstance(event, Interrupted) and not is_interrupted:
            is_interrupted = True
            _show_interruption(event.error)
        elif isinstance(event, MeshError):
            _remark({"type": "refused", "error": event.as_dict()}, str(event))
        elif isinstance(event, Progress) and (run := forwarding.run):
            notices.tell(run, event)
            state = shown_state(event.state, event.stale)
            if output.as_json and (forwarding.was_ready or state not in ("queued", "running")):
                output.emit({"type": "state", "id": run.id, "state": state})


def _show_ports(ready: Ready, peer: str, reverse: bool, inside: str) -> None:
    near, far = (f"on {peer}", "here") if reverse else ("here", f"on {peer}")
    if inside:
        far = f"in the sandbox {far}"
    ports = [{**each._asdict(), "port": each.port} for each in ready.ports]
    output.show(
        {"type": "ready", "id": ready.id, "peer": peer, "reverse": reverse, "ports": ports},
        "\n".join(f"{each.listen} {near} leads to {each.target} {far}." for each in ready.ports),
    )


def _show_interruption(error: MeshError) -> None:
    text = f"{error} Open connections are closed. The forward goes on by itself."
    _remark({"type": "interrupted", "error": error.as_dict()}, text)


def _remark(value: object, text: str) -> None:
    if output.as_json:
        output.emit(value)
    else:
        output.tell(f"meshd: {text}")


def _await_daemon() -> Mesh:
    """Connect once the daemon is back. This starts none: its owner may have stopped it."""
    while True:
        time.sleep(_RETRY_PAUSE)
        with suppress(MeshError):
            return Mesh(open_socket(Home()))
