"""`team`: named agents that work on one task, in order."""

from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd_nodes.face.text.workflows import team_text
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.specs import Team


@click.group()
@output.json_option
def team() -> None:
    """Have named agents work on one task, under one budget and one stop.

    \b
    meshd team add docs team.toml
    meshd team run docs --project site "Document the new flags"
    """


@team.command()
@click.argument("name")
@click.argument("file")
@mind_option
@output.json_option
def add(name: str, file: str, mind: str) -> None:
    """Add a team, or replace one. FILE has an [agents.NAME] table for each agent.

    The keys are instructions, model, window, devices and after.
    """
    from meshd_nodes.settings.tomlfile import TomlFile
    from meshd_protocol.wire.convert import unstructure
    from meshd_protocol.workflows.specs import Roster

    source = TomlFile(file, Roster, Code.INVALID)
    if (text := source.text(piped=True)) is None:
        raise MeshError(Code.NOT_FOUND, f"There is no file {file}.")
    saved = workflows.request("team.save", {"name": name, **unstructure(source.parse(text))}, mind)
    output.show(saved, f"Saved {saved['name']}: {team_text(structure(saved, Team))}.")


@team.command("list")
@mind_option
@output.json_option
def list_teams(mind: str) -> None:
    """List the teams."""
    found = workflows.request("team.list", {}, mind)["teams"]
    rows = [(each["name"], team_text(structure(each, Team))) for each in found]
    nothing = "No teams yet. To add one: meshd team add NAME FILE"
    output.show(found, output.table(("NAME", "AGENTS"), rows) if rows else nothing)


@team.command()
@click.argument("name")
@mind_option
@output.json_option
def remove(name: str, mind: str) -> None:
    """Forget a team. Its conversations stay."""
    removed = workflows.request("team.remove", {"name": name}, mind)
    output.show(removed, f"Removed {removed['name']}.")


@team.command()
@click.argument("name")
@workflows.starting
@workflows.project_option
@output.json_option
def run(name: str, project: str, mind: str, **given: Any) -> int:
    """Give a team a task, and print its reports. Ctrl-C stops every agent."""
    send = workflows.first_input(**given)
    body = {"send": send, "team": name, "project": project}
    return workflows.attend("team.run", body, send["id"], mind)
