"""The command line: the `meshd` command, and how it turns an error into an exit status.

`table` lists the commands, and `commands/` has them. A command's module is imported only when that
command is used, and never by another command's. What they share is here and in `terminal/`.
"""

import io
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from meshd.cli.table import COMMANDS, GROUPS
from meshd.cli.terminal import output
from meshd.encoding import LOCALE, restart_in_utf8
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.text import well_formed

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _LazyGroup(click.Group):
    """The commands of `table`. Each is imported only when it is run, completed or explained."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            module = import_module(f"meshd.cli.commands.{COMMANDS[cmd_name].module}")
            command: click.Command = getattr(module, cmd_name.replace("-", "_"))
            return command
        if ctx.resilient_parsing:
            return None
        ctx.fail(f"No such command '{cmd_name}'.{nearest(cmd_name, COMMANDS)}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))  # So that the groups line up.
        for title, entries in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(each.name.ljust(width), each.summary) for each in entries])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        commands = [
            CompletionItem(name, help=entry.summary)
            for name, entry in COMMANDS.items()
            if name.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)  # And the options.


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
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
    """Run the command in `sys.argv`, and exit with the status that it returns.

    An error is printed as text or JSON. It exits with 2 for wrong usage, and otherwise with 1.
    """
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
