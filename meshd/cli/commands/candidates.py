"""`candidates`: one task tried several times, and the best result applied."""

import sys
from typing import Any

import click

from meshd.cli import workflows
from meshd.cli.options import mind_option, model_option
from meshd.cli.terminal import output
from meshd.cli.terminal.confirm import confirm, yes_option
from meshd.cli.terminal.follow_turn import follow_turn
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.workflows import apply_question, trial_report, trial_standing
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.text import printable
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.candidates import (
    ByCandidate,
    Order,
    Try,
    applied_besides,
    default_count,
)
from meshd_protocol.workflows.specs import Place


@click.group()
@output.json_option
def candidates() -> None:
    """Try a task several times at once, compare the diffs, and apply one.

    \b
    meshd candidates try --on study:site -n 3 --check 'make test' "Speed up the build"
    meshd candidates show last
    meshd candidates apply last 2
    """


@candidates.command("try")
@workflows.first_input_options
@model_option
@click.option(
    "--on",
    "places",
    type=workflows.place,
    metavar="PEER:FOLDER",
    multiple=True,
    required=True,
    help="A git repository. With several, the candidates go to each in turn.",
)
@click.option("-n", "count", type=int, metavar="N", help="How many. The default is 3.")
@workflows.check_option
@output.json_option
def try_task(
    places: tuple[Place, ...], count: int | None, checks: tuple[str, ...], mind: str, **given: Any
) -> int:
    """Try a task, each time in a copy of the repository as it is now."""
    count = default_count(len(places)) if count is None else count
    request = Try(workflows.first_input(**given, mind=mind), [*places], count, [*checks])
    return follow_turn(methods.CANDIDATES_START, request, request.send.id, mind)


@candidates.command()
@workflows.id_argument
@mind_option
@output.json_option
def show(conversation: str, mind: str) -> None:
    """Compare the candidates: their files, checks and reports."""
    found = workflows.send(methods.CANDIDATES_SHOW, ByConversation(conversation), mind)
    output.show(unstructure(found), lambda: trial_report(found))


@candidates.command()
@workflows.id_argument
@click.argument("number", type=click.IntRange(1))
@mind_option
@output.json_option
def diff(conversation: str, number: int, mind: str) -> None:
    """Print a candidate's diff. In a pipe it is exact, and with --json it is base64."""
    found = workflows.send(methods.CANDIDATES_DIFF, ByCandidate(conversation, number), mind)
    if output.as_json:
        output.emit(unstructure(found))
    elif sys.stdout.isatty():
        print(printable(found.patch.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(found.patch)
        sys.stdout.buffer.flush()


@candidates.command()
@workflows.id_argument
@click.argument("number", type=click.IntRange(1))
@click.option(
    "--on", "place", type=workflows.place, metavar="PEER:FOLDER", help="Another repository."
)
@yes_option
@workflows.id_option
@mind_option
@output.json_option
def apply(
    conversation: str, number: int, place: Place | None, yes: bool, id: str | None, mind: str
) -> int:
    """Apply a candidate's diff, unless one of its files has changed since."""
    trial = workflows.send(methods.CANDIDATES_SHOW, ByConversation(conversation), mind)
    if applied_besides(trial, number) and not yes:
        confirm(apply_question(trial, number), "Not applied.")
    order = Order(id or new_id(), trial.id, number, place)
    return follow_turn(methods.CANDIDATES_ORDER, order, order.id, mind)


@candidates.command()
@workflows.id_argument
@mind_option
@output.json_option
def collect(conversation: str, mind: str) -> int:
    """After a stop or a crash, save the diffs that are left, and remove their trees."""
    order = Order(new_id(), conversation)
    return follow_turn(methods.CANDIDATES_ORDER, order, order.id, mind)


@candidates.command("list")
@workflows.limit_option
@mind_option
@output.json_option
def list_trials(limit: int, mind: str) -> None:
    """List the latest tasks that were tried."""
    found = workflows.latest(methods.CANDIDATES_LIST, lambda page: page.trials, limit, mind)
    rows = [
        (t.id, output.moment(t.updated), trial_standing(t), len(t.candidates), t.title)
        for t in found
    ]
    nothing = "No candidates yet. To make some: meshd candidates try --help"
    headings = ("ID", "UPDATED", "STATE", "CANDIDATES", "TASK")
    output.show(unstructure(found), output.table(headings, rows) if rows else nothing)
