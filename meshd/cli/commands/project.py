"""`project`: a folder on a device, with what a model should know about it."""

from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option, model_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import follow_turn
from meshd.encoding import as_typed
from meshd_nodes.face.text.workflows import place_text
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.projects import AskProject, Named, SearchProject
from meshd_protocol.workflows.specs import Place, Project


@click.group()
@output.json_option
def project() -> None:
    """Name a folder on a device, with its instructions, skills and documents.

    \b
    meshd project add site study:site --documents docs
    meshd project ask site "How do we deploy?"
    """


@project.command()
@click.argument("name")
@click.argument("place", metavar="PEER:FOLDER", type=workflows.place)
@click.option(
    "--instructions",
    type=as_typed,
    default="",
    metavar="TEXT",
    help="Besides the folder's AGENTS.md.",
)
@click.option("--skills", metavar="FOLDER", multiple=True, help="A folder of skills, within it.")
@click.option("--documents", metavar="FOLDER", multiple=True, help="A folder to search, within it.")
@mind_option
@output.json_option
def add(
    name: str,
    place: Place,
    instructions: str,
    skills: tuple[str, ...],
    documents: tuple[str, ...],
    mind: str,
) -> None:
    """Add a project, or replace the one with that name."""
    request = Project(name, place, instructions, [*skills], [*documents])
    saved = workflows.send(methods.PROJECT_SAVE, request, mind)
    output.show(unstructure(saved), f"Saved {saved.name}, at {place_text(saved.place)}.")


@project.command("list")
@mind_option
@output.json_option
def list_projects(mind: str) -> None:
    """List the projects."""
    found = workflows.send(methods.PROJECT_LIST, Empty(), mind).projects
    rows = [(p.name, place_text(p.place), " ".join(p.skills), " ".join(p.documents)) for p in found]
    nothing = "No projects yet. To add one: meshd project add NAME PEER:FOLDER"
    headings = ("NAME", "FOLDER", "SKILLS", "DOCUMENTS")
    output.show(unstructure(found), output.table(headings, rows) if rows else nothing)


@project.command()
@click.argument("name")
@mind_option
@output.json_option
def remove(name: str, mind: str) -> None:
    """Forget a project. Its files and conversations stay."""
    removed = workflows.send(methods.PROJECT_REMOVE, Named(name), mind)
    output.show(unstructure(removed), f"Removed {removed.name}.")


@project.command()
@click.argument("name")
@click.argument("words", type=as_typed, nargs=-1, required=True)
@mind_option
@output.json_option
def search(name: str, words: tuple[str, ...], mind: str) -> None:
    """Search a project's documents, with no model."""
    found = workflows.send(methods.PROJECT_SEARCH, SearchProject(name, " ".join(words)), mind)
    lines = (one_line(f"{p.path}:{p.line}: {p.text}") for p in found.passages)
    output.show(unstructure(found), "\n".join(lines) or "Nothing matches.")
    if found.partial and not output.as_json:
        output.tell("meshd: Not all was searched: a word is too common, or a file unreadable.")


@project.command()
@click.argument("name")
@workflows.first_input_options
@model_option
@output.json_option
def ask(name: str, mind: str, **given: Any) -> int:
    """Start a conversation in a project. `meshd ask --in` goes on with it."""
    send = workflows.first_input(**given, mind=mind)
    return follow_turn(methods.PROJECT_ASK, AskProject(send, name), send.id, mind)
