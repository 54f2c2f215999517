"""`mission`: work that goes on until its checks pass."""

from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.encoding import as_typed
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.workflows import mission_report, mission_standing
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.missions import Mission


@click.group()
@output.json_option
def mission() -> None:
    """Hand over a goal, with commands that show when it is reached.

    \b
    meshd mission start --on study:site --check 'make test' "Make the tests pass"
    meshd mission show last
    """


@mission.command()
@workflows.starting
@click.option("--on", "place", type=workflows.place, metavar="PEER:FOLDER", help="Where to work.")
@workflows.project_option
@workflows.check_option
@click.option("-f", "--follow", is_flag=True, help="Stay, and answer approvals. Ctrl-C pauses.")
@output.json_option
def start(
    place: Any, project: str, checks: tuple[str, ...], follow: bool, mind: str, **send: Any
) -> int:
    """Start a mission. It goes on when this command has returned."""
    workflows.require(checks, "A mission needs a check, such as: --check 'make test'")
    workflows.require(
        bool(place) != bool(project), "Give either --on PEER:FOLDER or --project NAME."
    )
    where = {"place": place, "project": project}
    body = {"send": workflows.first_input(**send), **where, "checks": [*checks]}
    if follow:
        return workflows.attend("mission.start", body, body["send"]["id"], mind)
    id = workflows.request("mission.start", body, mind)["conversation"]
    output.show({"id": id}, id)
    if not output.as_json:
        output.tell(f"To see how it stands: meshd mission show {id}{workflows.on_mind(mind)}")
    return 0


@mission.command()
@workflows.id_argument
@click.argument("text", type=as_typed, nargs=-1)
@workflows.check_option
@workflows.id_option
@mind_option
@output.json_option
def add(
    conversation: str, text: tuple[str, ...], checks: tuple[str, ...], id: str | None, mind: str
) -> None:
    """Add a requirement or a check. A paused mission stays paused, and any other goes on."""
    workflows.require(any(text) or checks, "Give a requirement in words, or a --check.")
    body = {"id": id or new_id(), "text": " ".join(text), "checks": [*checks]}
    _show_standing(workflows.request("mission.amend", {"conversation": conversation, **body}, mind))


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def pause(conversation: str, mind: str) -> None:
    """Stop the model and its runs. The ledger stays."""
    which = {
        "conversation": workflows.request("mission.show", {"conversation": conversation}, mind)[
            "id"
        ]
    }
    workflows.request("conversation.stop", which, mind)
    _show_standing(workflows.request("mission.show", which, mind))


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def resume(conversation: str, mind: str) -> None:
    """Go on with a mission that is paused, interrupted or unfinished, on a new budget."""
    body = {"id": new_id(), "conversation": conversation}
    _show_standing(workflows.request("mission.amend", body, mind))


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def show(conversation: str, mind: str) -> None:
    """Print a mission's requirements, changes, checks and outcome."""
    found = workflows.request("mission.show", {"conversation": conversation}, mind)
    output.show(found, lambda: mission_report(structure(found, Mission)))


@mission.command("list")
@mind_option
@output.json_option
def list_missions(mind: str) -> None:
    """List the latest missions."""
    found = workflows.request("mission.list", {}, mind)["missions"]
    rows = [
        (m["id"], output.moment(m["updated"]), mission_standing(structure(m, Mission)), m["title"])
        for m in found
    ]
    nothing = "No missions yet. To start one: meshd mission start --help"
    output.show(found, output.table(("ID", "UPDATED", "STATE", "GOAL"), rows) if rows else nothing)


def _show_standing(found: dict[str, Any]) -> None:
    output.show(found, f"{found['id']}: {mission_standing(structure(found, Mission))}")
