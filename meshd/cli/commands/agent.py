"""`agent`: the coding agents that Hands offer."""

from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import follow_turn
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.agents import AskAgent
from meshd_protocol.workflows.specs import Place


@click.group()
@output.json_option
def agent() -> None:
    """Hand work to a coding agent on a device. Its owner names it in config.toml.

    \b
    meshd agent list
    meshd agent ask coder --on study:site "Fix the failing test"
    """


@agent.command("list")
@mind_option
@output.json_option
def list_agents(mind: str) -> None:
    """List the agents of the devices that the Mind has reached."""
    found = workflows.send(methods.AGENT_LIST, Empty(), mind).agents
    rows = [(each.name, each.device) for each in found]
    nothing = "No device offers an agent. Its owner can add [agents.NAME] to config.toml."
    output.show(unstructure(found), output.table(("AGENT", "DEVICE"), rows) if rows else nothing)


@agent.command()
@click.argument("name")
@workflows.first_input_options
@click.option(
    "--on", "place", type=workflows.place, metavar="PEER:FOLDER", required=True, help="Where."
)
@output.json_option
def ask(name: str, place: Place, mind: str, **given: Any) -> int:
    """Give an agent a task. `meshd ask --in` follows up, and `meshd stop` kills the agent."""
    send = workflows.first_input(**given)
    return follow_turn(methods.AGENT_ASK, AskAgent(send, name, place), send.id, mind)
