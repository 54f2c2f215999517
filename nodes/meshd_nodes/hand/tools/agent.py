"""An agent of the owner's as a tool: a command whose streams carry the Agent Client Protocol."""

import json
import os
import shlex
from typing import Any, Final

from attrs import evolve, frozen

from meshd_nodes.hand.paths import within
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool
from meshd_nodes.hand.sandbox.logins import lent_files
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.hand.tools.agent_settings import AgentSettings
from meshd_nodes.hand.tools.context import ToolContext
from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.wire.convert import structure
from meshd_protocol.wire.streams import STDOUT
from meshd_protocol.workflows.agents import PREFIX, AgentStep

_SAYS: Final = {
    "start": "Start the agent {name}. It can run any command, and its caller can send it more."
    "\nProgram: {program}{login}\nTask:\n{text}",
    "prompt": "Tell the agent {name}, which is running:\n{text}",
    "permission": "",  # Its arguments say it all, and they are what is signed.
}


@frozen(kw_only=True)
class _Launch(tools.Run):
    """A step of an agent, as the command line that the policy is asked about."""

    asked: AgentStep
    lent: tuple[str, ...]  # The logins that this step hands over, and that its card names.


def tool(context: ToolContext, name: str, settings: AgentSettings) -> Tool:
    """The tool for the table `[agents.NAME]` of config.toml."""
    commands = context.commands

    def parse(args: dict[str, Any]) -> _Launch:
        asked = structure(args, AgentStep, closed=True)
        # With an environment, no rule about commands takes the line's words for all that it does.
        env = {**settings.env, "MESHD_AGENT": name}
        how: dict[str, Any] = {
            "network": settings.network,
            "sandbox": settings.sandbox,
            "within": asked.within,
            "lent": (*settings.lent,) if asked.step == "start" else (),
        }
        return _Launch(
            settings.argv, cwd=asked.cwd, env=env, hosts=settings.hosts, asked=asked, **how
        )

    async def check(run: Run) -> None:
        await commands.check(run)
        await read_in_thread(check_program, run)

    def check_program(run: Run) -> None:
        program, evaluator = os.path.realpath(run.decided.program), run.evaluator
        exposed = any(within(program, folder) for folder in evaluator.policy.writable)
        if exposed and not evaluator.protected.runs_later(program):
            raise MeshError(
                Code.DENIED,
                f"The agent {name} would run {program}, which callers may write to. If you trust "
                "that file, give its full path as 'command', which makes it read-only to them.",
            )
        if run.arguments.asked.step == "start" and (hidden := commands.hidden_program(run)):
            raise MeshError(
                Code.NOT_FOUND,
                f"The agent {name} would run {hidden}, which its sandbox does not show. On that "
                "device, allow the folder where it is installed: "
                f"meshd policy allow {evaluator.name} --path FOLDER",
            )
        if run.arguments.asked.step == "start" and run.verdict.sandboxed:
            lent_files(commands.view(run), settings.lent)

    async def preview(run: Run, may_read: bool) -> str:
        asked: AgentStep = run.arguments.asked  # The environment is left out: it may hold a key.
        login = f"\nIt can read your login: {', '.join(settings.login)}" if settings.login else ""
        return _SAYS[asked.step].format(
            name=name, program=shlex.join(settings.argv), login=login, text=asked.text
        )

    async def perform(launch: _Launch, run: Run) -> None:
        if launch.asked.step == "start":
            # A session needs an absolute folder, which only this Hand knows.
            setup = {"cwd": run.verdict.path, "auth": settings.auth, "variables": [*settings.env]}
            run.output.append(STDOUT, json.dumps(setup).encode() + b"\n")
            await commands.perform(evolve(launch, stdin="open"), run, lent=settings.lent)

    described = (tools.description(AgentStep), tools.schema(AgentStep))
    info = ToolInfo(PREFIX + name, *described, tools.Reach.COMMAND.value, streams=True)
    return Tool(
        info,
        tools.Reach.COMMAND,
        parse,
        perform,
        ready=commands.ready,
        find_program=commands.find_program,
        check=check,
        preview=preview,
        at_restart="hand_over",
    )
