"""`mcp`: starting the MCP server of `face/mcp`."""

import sys
from functools import partial

import click

from meshd.cli.terminal import output


@click.command()
@output.json_option
def mcp() -> None:
    """Serve the devices and their tools to an MCP client, over stdio.

    \b
    claude mcp add --scope user meshd -- meshd mcp
    codex mcp add meshd -- meshd mcp
    """
    import anyio

    from meshd.config import mind_settings
    from meshd.launch import reach_daemon
    from meshd_nodes.face.mcp.server import MeshServer
    from meshd_nodes.home import Home

    limit = mind_settings(Home())().tool_output_kib * 1024
    if sys.stdin.isatty():
        output.tell("meshd: An MCP client should start this. `meshd mcp --help` says how.")
    # asyncio costs a call less, but on Windows only trio receives signals.
    backend = "trio" if sys.platform == "win32" else "asyncio"
    anyio.run(MeshServer(partial(reach_daemon, None), limit).serve, backend=backend)
