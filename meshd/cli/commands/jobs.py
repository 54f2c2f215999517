"""`jobs`, `logs`, `attach`, `wait` and `cancel`: the runs of this device, and on it."""

from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_run import RunFollower, is_watched
from meshd.cli.terminal.keyboard import stdin_kind, window
from meshd.cli.values import complete_job, complete_peer
from meshd_nodes.client.blocking import BlockingRun, Mesh
from meshd_nodes.client.outcome import Done
from meshd_nodes.client.session import Pin
from meshd_nodes.face.text.states import word
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.states import TERMINAL, shown_state

_id: Final = click.argument("id", shell_complete=complete_job)
_on: Final = click.option(
    "--on", metavar="PEER", shell_complete=complete_peer, help="One device, if it ran on several."
)


@click.command()
@click.argument("id", required=False, shell_complete=complete_job)
@click.option("--limit", default=20, type=click.IntRange(0, 10000), help="How many ended runs.")
@click.option("--here", is_flag=True, help="What runs or waits on this Hand, whoever asked.")
@output.json_option
def jobs(id: str | None, limit: int, here: bool) -> None:
    """List the runs that this device asked for, or show one."""
    if here:
        return _list_here(id)
    with connect() as mesh:
        if id and output.as_json:
            RunFollower(mesh, _follow(mesh, id, None, holds=False, until="now")).follow()
            return None
        found = [*map(_flat, mesh.request("call.list", {"id": id or "", "limit": limit})["jobs"])]
        # Unfinished runs are listed beyond the limit, so its being reached tells nothing.
        further = [] if id else mesh.request("call.list", {"limit": len(found) + 1})["jobs"]
    rows = (
        (
            *(job["id"], job.get("former_name") or job["peer"], word(job["state"])),
            "" if job["exit_code"] is None else job["exit_code"],
            output.moment(job["created"]),
            _what(job),
        )
        for job in found
    )
    text = output.table(("ID", "PEER", "STATE", "EXIT", "STARTED", "WHAT"), rows)
    errors = [f"\n{job['peer']}: {job['error']['message']}" for job in found if id and job["error"]]
    output.show(found, text + "".join(errors) if found else "" if further else "No runs yet.")
    if len(further) > len(found):
        output.tell_of_more(len(found))


@click.command()
@_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@_on
@output.json_option
def logs(id: str, follow: bool, on: str | None) -> int:
    """Print a run's output from its start. Ctrl-C leaves the run alone."""
    with connect() as mesh:
        runs = _follow(mesh, id, on, holds=False, until="end" if follow else "now")
        outcomes = RunFollower(mesh, runs).follow()
    missing = (Code.GAP, Code.UNREACHABLE, Code.NO_DAEMON, Code.UNKNOWN_PEER, Code.DENIED)
    return int(any(done.error and done.error.code in missing for done in outcomes))


@click.command()
@_id
@_on
@output.json_option
def attach(id: str, on: str | None) -> int:
    """Pick a run up where you left it, with its terminal. Ctrl-C cancels it."""
    feeds = stdin_kind() == "keyboard"
    try:
        mesh = connect()
        peers = _peers(mesh, id, on)
        screen = is_watched() and len(peers) == 1
        watch = {"offsets": None, "feeds": feeds, "window": window(), "screen": screen}
        runs = [mesh.follow(id, peer, **watch) for peer in peers]
    except MeshError as error:
        output.fail(error)
        return 255
    follower = RunFollower(mesh, runs)
    if screen:
        follower.use_screen()
    if feeds and len(runs) == 1:
        follower.on_terminal = follower.keyboard.use_terminal
        follower.keyboard.forward_stdin()
    return follower.follow_and_own()


@click.command()
@_id
@_on
@output.json_option
def wait(id: str, on: str | None) -> int:
    """Wait for a run, print its output, and exit as `run` would. Ctrl-C leaves the run alone."""
    try:
        mesh = connect()
        follower = RunFollower(mesh, _follow(mesh, id, on))
    except MeshError as error:
        output.fail(error)
        return 255
    return follower.sum_up(follower.follow())


@click.command()
@_id
@_on
@click.option("--here", is_flag=True, help="A run on this Hand, whoever asked for it.")
@click.option(
    "--from", "caller", metavar="PEER", shell_complete=complete_peer, help="As --here, for its run."
)
@output.json_option
def cancel(id: str, on: str | None, here: bool, caller: str | None) -> None:
    """Stop a run and every process that it started."""
    if here or caller:
        if on:
            raise click.UsageError("--here and --from are for this Hand, so leave --on out.")
        return _cancel_here(id, caller or "")
    with connect() as mesh:
        peers = _peers(mesh, id, on)
        stops = [mesh.open("call.stop", {"peer": peer, "id": id}) for peer in peers]
        for peer, stop in zip(peers, stops, strict=True):
            done = Done(id, peer, mesh.result(stop))
            if not (done.stale or done.state in TERMINAL):
                done = _until_stopped(mesh.follow(id, peer, holds=False, output=False))
            text = f"{id} on {peer}: {word(done.state)}."
            if done.stale:
                text += " The cancel is stored, and is sent when the link is back."
            record = {"id": id, "peer": peer, "state": done.state, "stale": done.stale}
            output.show(record, text)


def _list_here(id: str | None) -> None:
    with connect() as mesh:
        found = [run for run in mesh.request("hand.runs")["runs"] if id in (None, run["id"])]
    rows = (
        (
            run["id"],
            f"{run['peer']} (model)" if run["origin"] == "model" else run["peer"],
            word(run["state"]),
            output.moment(run["created"]) if run["created"] else "",
            _what(run),
        )
        for run in found
    )
    text = output.table(("ID", "CALLER", "STATE", "STARTED", "WHAT"), rows)
    output.show(found, text if found else "Nothing runs here.")


def _cancel_here(id: str, caller: str) -> None:
    with connect() as mesh:
        run = mesh.request("hand.cancel", {"id": id, "peer": caller})
    output.show(run, f"{id} from {run['peer']}: {run['state']}.")


def _what(job: dict[str, Any]) -> str:
    return str(job["summary"]) if job["tool"] == "run" else f"{job['tool']} {job['summary']}"


def _until_stopped(run: BlockingRun) -> Done:
    """Wait until the run has ended, or its device has gone out of reach."""
    for event in run:
        if getattr(event, "stale", False):
            return Done(run.id, run.peer, {"state": "stopping", "stale": True})
    return run.exchange.done()


def _peers(mesh: Mesh, id: str, only: str | None) -> list[str]:
    """The devices on which `id` ran, or `only` that one of them. `mesh` keeps to them."""
    peers = [job["peer"] for job in mesh.request("call.list", {"id": id})["jobs"]]
    if only:
        (only,) = mesh.request("targets", {"peer": only})["peers"][:1]
        if only not in peers:
            raise MeshError(Code.NOT_FOUND, f"'{id}' ran on {', '.join(peers)}, not on {only}.")
        peers = [only]
    for peer in peers:
        mesh.act(Pin, mesh.session, peer)
    return peers


def _follow(mesh: Mesh, id: str, only: str | None, **watch: Any) -> list[BlockingRun]:
    return [mesh.follow(id, peer, **watch) for peer in _peers(mesh, id, only)]


def _flat(job: dict[str, Any]) -> dict[str, Any]:
    """A job as `--json` prints it, with its status merged in."""
    status = job.pop("status")
    state = shown_state(status["state"], status.get("stale", False))
    return {
        **job,
        "state": state,
        "exit_code": status.get("exit_code"),
        "error": status.get("error"),
    }
