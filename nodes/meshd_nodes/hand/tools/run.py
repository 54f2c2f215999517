"""The `run` tool: a program or a shell line. `commands/` does the work."""

import shlex

from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol import tools


def tool(context: ToolContext) -> Tool:
    commands = context.commands
    return built_in(
        "run",
        commands.perform,
        ready=commands.ready,
        find_program=commands.find_program,
        check=commands.check,
        preview=_preview,
        at_restart="hand_over",
    )


async def _preview(run: Run, may_read: bool) -> str:
    arguments: tools.Run = run.arguments
    settings = ["=".join(map(shlex.quote, setting)) for setting in arguments.env.items()]
    return " ".join([*settings, arguments.command or shlex.join(arguments.argv)])
