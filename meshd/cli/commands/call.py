"""`call`: calling any tool. It knows none by name, and types arguments by the tool's schema."""

import json
import os
from contextlib import suppress
from typing import Any

import click

from meshd import connect
from meshd.cli.schemas import types_of
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_run import RunFollower
from meshd.cli.terminal.results import result_text
from meshd.cli.values import complete_target, devices_of
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.values import setting
from meshd_protocol.errors import MeshError


@click.command()
@click.argument("target", shell_complete=complete_target)
@click.argument("tool")
@click.argument("settings", metavar="[KEY=VALUE]...", nargs=-1, type=setting)
@click.option("--id", help="A name for this call. Repeating it never makes the call again.")
@output.json_option
def call(target: str, tool: str, settings: tuple[tuple[str, str], ...], id: str | None) -> int:
    """Call any tool. `meshd tools PEER` lists them.

    A value is text, unless the tool takes a number, true or false, or a JSON list or table there.

    \b
    meshd call study read_file path=site/README.md
    """
    mesh = connect()
    peers, group = devices_of(mesh, target)
    options = {"id": new_id() if id is None else id, "chosen_id": id is not None}
    args = _typed_arguments(mesh, peers, tool, dict(settings))
    runs = [mesh.start(peer, tool, args, **options) for peer in peers]
    follower = RunFollower(mesh, runs, labelled=group)
    follower.show_result = lambda done: result_text(done, tool, for_terminal=os.isatty(1))
    return min(follower.follow_and_own(), 1)


def _typed_arguments(
    mesh: Mesh, peers: list[str], tool: str, args: dict[str, str]
) -> dict[str, Any]:
    """Parse as JSON each value that the tool's schema does not declare as text.

    The schema is fetched only if some value is valid JSON, as `42` is.
    """
    parsed = {}
    for key, text in args.items():
        with suppress(ValueError, RecursionError):
            parsed[key] = json.loads(text)
    for peer in peers if parsed else ():
        with suppress(MeshError):  # The call itself will say what is wrong.
            for offered in mesh.request("tool.list", device=peer)["tools"]:
                if offered["name"] == tool:
                    schema = offered["schema"]
                    return args | {k: v for k, v in parsed.items() if not _is_text(k, schema)}
    return dict(args)


def _is_text(key: str, schema: dict[str, Any]) -> bool:
    declared = schema.get("properties", {}).get(key)
    return not isinstance(declared, dict) or "string" in types_of(declared, schema)
