"""The `sftp` tool: a command, so that it sees the very files that the caller's other commands do.

Programs rely on that. Ansible uploads a script to `~`, and then runs it.
"""

import os
from importlib import resources
from typing import Any, Final

from attrs import evolve

from meshd_nodes.hand.environment import PYTHON
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError

_AS_COMMAND: Final = tools.Run(["sftp-server"], stdin="open")  # What the policy is asked about.


def tool(context: ToolContext) -> Tool:
    commands = context.commands

    def parse(args: dict[str, Any]) -> tools.Run:
        declared.parse(args)
        return _AS_COMMAND

    async def check(run: Run) -> None:
        if not run.input.piped:
            raise MeshError(Code.USAGE, "sftp is for scp, sftp and sshfs. See `meshd ssh-config`.")
        if os.name != "posix":
            raise MeshError(Code.INVALID, "A Windows device serves no SFTP. Use `meshd cp`.")
        await commands.check(run)

    async def perform(command: tools.Run, run: Run) -> Any:
        # As text, since a sandbox need not show meshd's code.
        source = resources.files(__package__).joinpath("server.py").read_text("utf-8")
        run.output.transient = True
        argv = [PYTHON, "-I", "-S", "-c", source]
        return await commands.perform(evolve(command, argv=argv), run)

    declared = built_in("sftp", perform, ready=commands.ready, check=check, preview=_preview)
    return evolve(declared, parse=parse, find_program=_find_program, at_restart="hand_over")


def _find_program(command: tools.Run, folder: str) -> str:
    return PYTHON if os.path.isdir(folder) else ""


async def _preview(run: Run, may_read: bool) -> str:
    return "Lets the caller read, change and delete every file that its commands could."
