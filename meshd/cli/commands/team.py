"""`team`: named agents that work on one task, in order."""

from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option, model_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import follow_turn
from meshd_nodes.face.text.workflows import parts_text, state_of, team_report, team_text
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.projects import Named, RunTeam
from meshd_protocol.workflows.specs import Roster, Team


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
    source = TomlFile(file, Roster, Code.INVALID)
    if (text := source.text(piped=True)) is None:
        raise MeshError(Code.NOT_FOUND, f"There is no file {file}.")
    saved = workflows.send(methods.TEAM_SAVE, Team(source.parse(text).agents, name), mind)
    output.show(unstructure(saved), f"Saved {saved.name}: {team_text(saved)}.")


@team.command("list")
@mind_option
@output.json_option
def list_teams(mind: str) -> None:
    """List the teams."""
    found = workflows.send(methods.TEAM_LIST, Empty(), mind).teams
    rows = [(each.name, team_text(each)) for each in found]
    nothing = "No teams yet. To add one: meshd team add NAME FILE"
    output.show(unstructure(found), output.table(("NAME", "AGENTS"), rows) if rows else nothing)


@team.command()
@click.argument("name")
@mind_option
@output.json_option
def remove(name: str, mind: str) -> None:
    """Forget a team. Its conversations stay."""
    removed = workflows.send(methods.TEAM_REMOVE, Named(name), mind)
    output.show(unstructure(removed), f"Removed {removed.name}.")


@team.command()
@click.argument("name")
@workflows.first_input_options
@model_option
@workflows.project_option
@output.json_option
def run(name: str, project: str, mind: str, **given: Any) -> int:
    """Give a team a task, and print its reports. Ctrl-C stops every agent."""
    send = workflows.first_input(**given, mind=mind)
    return follow_turn(methods.TEAM_RUN, RunTeam(send, name, project), send.id, mind)


@team.command()
@workflows.limit_option
@mind_option
@output.json_option
def runs(limit: int, mind: str) -> None:
    """List the latest tasks that teams were given."""
    found = workflows.latest(methods.TEAM_RUNS, lambda page: page.runs, limit, mind)
    rows = [(r.id, output.moment(r.updated), state_of(r), parts_text(r), r.title) for r in found]
    nothing = "No team has run yet. To start one: meshd team run --help"
    text = output.table(("ID", "UPDATED", "STATE", "TEAM", "TASK"), rows) if rows else nothing
    output.show(unstructure(found), text)


@team.command()
@workflows.id_argument
@mind_option
@output.json_option
def show(conversation: str, mind: str) -> None:
    """Print how each agent's part of a task stands, and the team's diff."""
    found = workflows.send(methods.TEAM_SHOW, ByConversation(conversation), mind)
    workflows.show_with_diff(found, team_report, mind)
