"""`mission start`, which `notes mission` runs too."""

from typing import Any, Final

import click

from meshd.cli import workflows
from meshd.cli.options import mind_flag, model_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import follow_turn
from meshd_protocol import methods
from meshd_protocol.workflows.missions import StartMission
from meshd_protocol.workflows.specs import Place

_BEFORE_LEAVING: Final = (
    "Its calls may wait for an approval, and expire. Before you leave, look at `meshd approvals`, "
    "and answer with `meshd approve ID --for 8h`."
)


@click.command()
@workflows.first_input_options
@model_option
@click.option("--on", "place", type=workflows.place, metavar="PEER:FOLDER", help="Where to work.")
@workflows.project_option
@workflows.check_option
@click.option("-f", "--follow", is_flag=True, help="Stay, and answer approvals. Ctrl-C pauses.")
@output.json_option
def start(
    place: Place | None,
    project: str,
    checks: tuple[str, ...],
    follow: bool,
    mind: str,
    **given: Any,
) -> int:
    """Start a mission. It goes on when this command has returned."""
    workflows.require(checks, "A mission needs a check, such as: --check 'make test'")
    workflows.require(
        bool(place) != bool(project), "Give either --on PEER:FOLDER or --project NAME."
    )
    send = workflows.first_input(**given, mind=mind)
    request = StartMission(send=send, checks=[*checks], place=place, project=project)
    if follow:
        return follow_turn(methods.MISSION_START, request, send.id, mind)
    id = workflows.send(methods.MISSION_START, request, mind).conversation
    output.show({"id": id}, id)
    if not output.as_json:
        output.tell(f"To see how it stands: meshd mission show {id}{mind_flag(mind)}")
        if send.mode != "auto":
            output.tell(_BEFORE_LEAVING)
    return 0
