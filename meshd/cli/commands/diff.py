"""`diff` and `undo`: what a model's turn has changed on every device, and taking it back."""

import sys
import time
from functools import partial
from typing import Final

import click

from meshd.cli.changes import as_plain, ask, plain_error
from meshd.cli.options import mind_flag, mind_option
from meshd.cli.terminal import output
from meshd.cli.values import complete_conversation
from meshd_nodes.face import changes
from meshd_nodes.face.changes import ALL, LAST
from meshd_nodes.face.text import changes as text
from meshd_protocol.errors import Code, MeshError

_COLOURS: Final = {"+": "green", "-": "red", "@": "cyan"}


def turn_number(given: str) -> int:
    """Raises `ValueError`, which click reports."""
    if given in ("last", "all"):
        return LAST if given == "last" else ALL
    if not (given.isascii() and given.isdecimal() and int(given)):
        raise ValueError(f"'{given}' is no turn. Give its number from 1, or last, or all.")
    return int(given)


turn_option: Final = click.option(
    "--turn",
    type=turn_number,
    default="last",
    metavar="N",
    help="An earlier turn, counted from 1, or `all` of them.",
)


@click.command()
@click.argument("conversation", default="", shell_complete=complete_conversation)
@turn_option
@click.option("--stat", is_flag=True, help="Name the files, without their lines.")
@mind_option
@output.json_option
def diff(conversation: str, turn: int, stat: bool, mind: str) -> int:
    """Show what a conversation's last turn changed, on every device.

    With no CONVERSATION, list those and the MCP clients that have changed files. `last` is the
    latest conversation, and `mcp` the latest MCP client.
    """
    if not conversation:
        return _list(mind)
    shown = ask(changes.review, mind, conversation, turn)
    if output.as_json:
        output.emit(as_plain(shown))
    else:
        lines = text.report(shown, diffs=not stat).split("\n")
        click.echo("\n".join(click.style(line, fg=_COLOURS.get(line[:1])) for line in lines))
    return int(any(device.error for device in shown.devices))


@click.command()
@click.argument("conversation", shell_complete=complete_conversation)
@turn_option
@click.option("--redo", is_flag=True, help="Take an undo back.")
@click.option("--partial", "in_part", is_flag=True, help="Leave files that have changed since.")
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@mind_option
@output.json_option
def undo(
    conversation: str, turn: int, redo: bool, in_part: bool, dry_run: bool, yes: bool, mind: str
) -> int:
    """Take back what a conversation's last turn changed, on every device.

    It shows what it will do first, and keeps what it replaces. `meshd diff` lists what there is to
    undo. `last` is the latest conversation, and `mcp` the latest MCP client.
    """
    shown = ask(changes.review, mind, conversation, turn)
    if not output.as_json:
        output.show(None, text.plan(shown, redo=redo))
    changes.require_possible(shown, redo=redo, partial=in_part)
    if dry_run:
        output.show(as_plain(shown), "")
        return int(any(device.error for device in shown.devices))
    asks = sys.stdin.isatty() and not (yes or output.as_json)
    if asks and not click.confirm(text.question(shown, redo=redo), err=True):
        raise MeshError(Code.CANCELLED, "Nothing was changed.")
    results = ask(partial(changes.undo, redo=redo, partial=in_part), shown)
    plain = [each._asdict() | {"error": plain_error(each.error)} for each in results]
    lines = [text.outcome(each, redo=redo) for each in results]
    if not redo and any(each.changed for each in results):
        which = f"{shown.work} --turn {shown.number if shown.turn else 'all'}{mind_flag(mind)}"
        lines.append(f"To take that back: meshd undo {which} --redo")
    output.show(as_plain(shown) | {"results": plain}, "\n".join(lines))
    return int(any(each.error for each in results))


def _list(mind: str) -> int:
    works, unable = ask(changes.list_works, mind)
    now = time.time()
    rows = [
        (w.id, output.moment(now - w.age), w.turns, w.files, ",".join(w.devices), w.title)
        for w in works
    ]
    headings = ("ID", "WHEN", "TURNS", "FILES", "DEVICES", "WHAT")
    nothing = "No change is known." if unable else "No model has changed a file lately."
    table = output.table(headings, rows) if rows else nothing
    output.show([each._asdict() for each in works], table)
    for line in text.caveats(unable):
        output.tell(line)
    return int(bool(unable))
