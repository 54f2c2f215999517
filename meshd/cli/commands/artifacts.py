"""`artifacts`: the files that a model has delivered."""

import signal
from typing import Final

import click

from meshd import connect
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_run import write
from meshd.cli.values import complete_conversation
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import ById
from meshd_protocol.text import one_line, size_text
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.artifacts import Artifact, ListArtifacts

_MOST: Final = 10000


@click.group(invoke_without_command=True)
@click.option(
    "--in",
    "conversation",
    metavar="CONVERSATION",
    shell_complete=complete_conversation,
    help="List only those of one conversation. `last` is the latest.",
)
@click.option("--limit", type=click.IntRange(1, _MOST), default=100, metavar="N", help="List N.")
@mind_option
@output.json_option
@click.pass_context
def artifacts(context: click.Context, conversation: str | None, limit: int, mind: str) -> None:
    """List the files that a model has delivered, the latest first."""
    if conversation == "":  # As from a shell variable that is not set.
        raise MeshError(Code.USAGE, "--in needs a conversation. `meshd history` lists them.")
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"mind": mind}}
        return
    with connect() as mesh:
        query = ListArtifacts(conversation or "", min(limit + 1, _MOST))
        latest = mesh.send(methods.ARTIFACT_LIST, query, mind).artifacts
    found = latest[:limit]
    headings = ("ID", "DELIVERED", "SIZE", "CONVERSATION", "FROM")
    rows = [
        (a.id, output.moment(a.at), size_text(a.size), a.conversation, _source(a)) for a in found
    ]
    nothing = 'No artifacts yet. Ask for one: meshd ask "Deliver report.pdf from study"'
    output.show(unstructure(found), output.table(headings, rows) if rows else nothing)
    if len(latest) == query.limit:
        output.tell_of_more(limit)


@artifacts.command()
@click.argument("id")
@mind_option
@output.json_option
def show(id: str, mind: str) -> None:
    """Describe one, and print the start of it if it is text."""
    from meshd_nodes.client.artifacts import PREVIEWED, pieces, preview

    with connect() as mesh:
        found = mesh.send(methods.ARTIFACT_FIND, ById(id), mind)
        text = preview(found, b"".join(pieces(mesh, found, mind, PREVIEWED)))
    facts = f"{size_text(found.size)}, version {found.version}, {output.moment(found.at)}"
    body = f"It is not UTF-8 text. To save it: meshd artifacts get {id}" if text is None else text
    output.show(
        {**unstructure(found), "preview": text}, f"# {_source(found)} ({facts})\n{body.rstrip()}"
    )


@artifacts.command()
@click.argument("id")
@click.argument("destination", metavar="[DST]", default=".", type=click.Path(readable=False))
@mind_option
@output.json_option
def get(id: str, destination: str, mind: str) -> None:
    """Download one to a folder or a file, or with `-` to stdout."""
    from meshd_nodes.client.artifacts import pieces, save, source_of

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not destination or (destination == "-" and output.as_json):
        raise MeshError(Code.USAGE, "Name a folder or a file to save it to.")
    with connect() as mesh:
        found = mesh.send(methods.ARTIFACT_FIND, ById(id), mind)
        if destination == "-":
            for piece in pieces(mesh, found, mind):
                write(1, bytes(piece))
            return
        saved = save(found, source_of(mesh, found, mind), destination)
    facts = {**unstructure(found), "saved": saved.path, "resumed": saved.resumed}
    output.show(facts, one_line(saved.text(found.size)))


@artifacts.command()
@click.argument("id")
@mind_option
@output.json_option
def remove(id: str, mind: str) -> None:
    """Delete the Mind's copy of one."""
    with connect() as mesh:
        found = mesh.send(methods.ARTIFACT_REMOVE, ById(id), mind)
    output.show(unstructure(found), one_line(f"Removed {found.name}."))


def _source(artifact: Artifact) -> str:
    return one_line(f"{artifact.device}:{artifact.path}")
