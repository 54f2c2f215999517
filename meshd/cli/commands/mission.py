"""`mission`: work that goes on until its checks pass."""

import click

from meshd.cli import workflows
from meshd.cli.mission_start import start
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.encoding import as_typed
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.workflows import mission_report, mission_standing
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation, StopTurn
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.missions import Amend, Mission, RemoveCheck


@click.group()
@output.json_option
def mission() -> None:
    """Hand over a goal, with commands that show when it is reached.

    \b
    meshd mission start --on study:site --check 'make test' "Make the tests pass"
    meshd mission show last
    """


mission.add_command(start)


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
    request = Amend(id or new_id(), conversation, " ".join(text), [*checks])
    _show_standing(workflows.send(methods.MISSION_AMEND, request, mind))


@mission.command("remove-check")
@workflows.id_argument
@click.argument("check")
@click.option("--instead", default="", metavar="LINE", help="A check to take its place.")
@workflows.id_option
@mind_option
@output.json_option
def remove_check(conversation: str, check: str, instead: str, id: str | None, mind: str) -> None:
    """Remove a check, or replace it. The ledger says who did."""
    request = RemoveCheck(id or new_id(), conversation, check, instead)
    _show_standing(workflows.send(methods.MISSION_REMOVE_CHECK, request, mind))


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def pause(conversation: str, mind: str) -> None:
    """Stop the model and its runs. The ledger stays."""
    id = workflows.send(methods.MISSION_SHOW, ByConversation(conversation), mind).id
    workflows.send(methods.MIND_STOP, StopTurn(id), mind)
    _show_standing(workflows.send(methods.MISSION_SHOW, ByConversation(id), mind))


mission.add_command(pause, "stop")


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def resume(conversation: str, mind: str) -> None:
    """Go on with a mission that is paused, interrupted or unfinished, on a new budget."""
    _show_standing(workflows.send(methods.MISSION_AMEND, Amend(new_id(), conversation), mind))


@mission.command()
@workflows.id_argument
@mind_option
@output.json_option
def show(conversation: str, mind: str) -> None:
    """Print a mission's requirements, changes, checks, outcome and diff."""
    found = workflows.send(methods.MISSION_SHOW, ByConversation(conversation), mind)
    workflows.show_with_diff(found, mission_report, mind)


@mission.command("list")
@workflows.limit_option
@mind_option
@output.json_option
def list_missions(limit: int, mind: str) -> None:
    """List the latest missions."""
    found = workflows.latest(methods.MISSION_LIST, lambda page: page.missions, limit, mind)
    rows = [(m.id, output.moment(m.updated), mission_standing(m), m.title) for m in found]
    nothing = "No missions yet. To start one: meshd mission start --help"
    text = output.table(("ID", "UPDATED", "STATE", "GOAL"), rows) if rows else nothing
    output.show(unstructure(found), text)


def _show_standing(found: Mission) -> None:
    output.show(unstructure(found), f"{found.id}: {mission_standing(found)}")
