"""`team`: named agents that work on one task, in order."""

from typing import Any

import click

from meshd.cli import output, work
from meshd.cli.asking import mind_option
from meshd_nodes.face.work import team_text
from meshd_protocol.errors import Code, MeshError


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
    from meshd_nodes.tomlfile import TomlFile
    from meshd_protocol.convert import unstructure
    from meshd_protocol.work import Roster

    source = TomlFile(file, Roster, Code.INVALID)
    if (text := source.text(piped=True)) is None:
        raise MeshError(Code.NOT_FOUND, f"There is no file {file}.")
    saved = work.request("team.save", {"name": name, **unstructure(source.parse(text))}, mind)
    output.show(saved, f"Saved {saved['name']}: {team_text(saved)}.")


@team.command("list")
@mind_option
@output.json_option
def list_teams(mind: str) -> None:
    """List the teams."""
    found = work.request("team.list", {}, mind)["teams"]
    rows = [(each["name"], team_text(each)) for each in found]
    nothing = "No teams yet. To add one: meshd team add NAME FILE"
    output.show(found, output.table(("NAME", "AGENTS"), rows) if rows else nothing)


@team.command()
@click.argument("name")
@mind_option
@output.json_option
def remove(name: str, mind: str) -> None:
    """Forget a team. Its conversations stay."""
    removed = work.request("team.remove", {"name": name}, mind)
    output.show(removed, f"Removed {removed['name']}.")


@team.command()
@click.argument("name")
@work.starting
@work.project_option
@output.json_option
def run(name: str, project: str, mind: str, **given: Any) -> int:
    """Give a team a task, and print its reports. Ctrl-C stops every agent."""
    send = work.first_input(**given)
    body = {"send": send, "team": name, "project": project}
    return work.attend("team.run", body, send["id"], mind)
