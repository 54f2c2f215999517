"""The command line. A command's module is imported only when it is needed."""

import io
import os
import sys
from importlib import import_module
from typing import Final, NoReturn

import click

from meshd.cli.terminal import output
from meshd.encoding import LOCALE, restart_in_utf8
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.text import well_formed

# Each command, in the order of the help, and the module that has it.
COMMANDS: Final = {
    **dict.fromkeys(("pair", "grant", "peers", "unpair", "tag"), "pair"),
    **dict.fromkeys(("run", "rsh"), "run"),
    **dict.fromkeys(("call", "tools"), "call"),
    "cp": "cp",
    **dict.fromkeys(("jobs", "logs", "attach", "wait", "cancel"), "jobs"),
    **dict.fromkeys(("approvals", "approve", "deny"), "approvals"),
    "model": "model",
    **dict.fromkeys(("ask", "stop", "queue", "compact"), "ask"),
    "history": "history",
    "chat": "chat",
    "mcp": "mcp",
    "web": "web",
    "mission": "mission",
    "project": "project",
    "team": "team",
    "schedule": "schedule",
    "artifacts": "artifacts",
    "candidates": "candidates",
    "agent": "agent",
    "policy": "policy",
    "audit": "audit",
    **dict.fromkeys(("up", "down", "status"), "up"),
    "doctor": "doctor",
    "service": "service",
    "completion": "completion",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            module = import_module(f"meshd.cli.commands.{COMMANDS[cmd_name]}")
            command: click.Command = getattr(module, cmd_name)
            return command
        if ctx.resilient_parsing:
            return None
        ctx.fail(f"No such command '{cmd_name}'.{nearest(cmd_name, COMMANDS)}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="meshd")
@output.json_option
def meshd() -> None:
    """Work on all your machines, under each machine's own policy.

    \b
    study$  meshd pair --share ~/projects
    laptop$ meshd pair 7-amber-tiger
    laptop$ meshd run study -- git -C site status
    """


def main() -> NoReturn:
    restart_in_utf8()
    for stream in (sys.stdin, sys.stdout, sys.stderr) if LOCALE else ():
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=LOCALE, errors=stream.errors)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # As in a pipe on Windows.
    if "_MESHD_COMPLETE" in os.environ:  # click fails on a name that is not UTF-8.
        for name in os.environ.keys() & {"COMP_WORDS", "COMP_CWORD"}:
            os.environ[name] = well_formed(os.environ[name])
    try:
        status = meshd.main(prog_name="meshd", standalone_mode=False) or 0
    except click.ClickException as error:
        # Parsing may have stopped before it reached --json.
        if "--json" in sys.argv[: (*sys.argv, "--").index("--")]:
            output.emit({"error": {"code": Code.USAGE, "message": error.format_message()}})
        else:
            error.show()
        status = error.exit_code
    except click.Abort:
        status = 130
    except MeshError as error:
        output.fail(error)
        status = 2 if error.code == Code.USAGE else 1
    except OSError as error:
        output.fail(MeshError(Code.FAILED, str(error)))
        status = 1
    output.leave(status)
