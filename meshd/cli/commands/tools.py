"""`tools`: what a device offers, as its own declarations describe it."""

import click

from meshd import connect
from meshd.cli.schemas import types_of
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.wire.convert import unstructure


@click.command()
@click.argument("peer", shell_complete=complete_peer)
@output.json_option
def tools(peer: str) -> None:
    """List the tools of PEER, with their arguments."""
    with connect() as mesh:
        listing = mesh.send(methods.TOOL_LIST, Empty(), peer)
    for problem in listing.problems:
        output.tell(f"meshd: {problem}")
    output.show(unstructure(listing.tools), lambda: "\n\n".join(map(_describe, listing.tools)))


def _describe(tool: ToolInfo) -> str:
    schema, rows = tool.schema, []
    for name, argument in schema.get("properties", {}).items():
        if isinstance(argument, dict):
            types = " or ".join(types_of(argument, schema)) or "any"
            if name in schema.get("required", ()):
                types += ", required"
            rows.append((f"  {name}", types, argument.get("description") or ""))
    arguments = output.table(("", "", ""), rows)  # Its empty heading starts a new line.
    return f"{tool.name}: {tool.description}{arguments}"
