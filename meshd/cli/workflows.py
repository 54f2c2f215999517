"""What the commands for workflows share: `mission`, `candidates`, `project`, `team`, `agent`."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

import click

from meshd import connect
from meshd.cli.options import chosen_model, mind_option
from meshd.cli.terminal import output
from meshd.cli.terminal.follow_turn import is_attended
from meshd.cli.values import complete_conversation
from meshd.encoding import as_typed
from meshd_nodes.client.run import new_id
from meshd_nodes.face.text.values import device_and_folder, duration
from meshd_protocol.conversation.requests import Mode, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.candidates import Trials
from meshd_protocol.workflows.missions import Mission, Missions
from meshd_protocol.workflows.specs import ListWork, Place
from meshd_protocol.workflows.teams import TeamRun, TeamRuns

F = TypeVar("F", bound=Callable[..., Any])
Page = TypeVar("Page", Missions, Trials, TeamRuns)
Work = TypeVar("Work", Mission, TeamRun)
Row = TypeVar("Row")

_LARGEST_PAGE: Final = 1000

id_argument: Final = click.argument(
    "conversation", metavar="ID", shell_complete=complete_conversation
)
id_option: Final = click.option("--id", help="Repeating the command with this id does it once.")
check_option: Final = click.option(
    "--check", "checks", metavar="LINE", multiple=True, help="A shell line that must exit with 0."
)
project_option: Final = click.option(
    "--project", default="", metavar="NAME", help="Work in that project."
)
limit_option: Final = click.option(
    "--limit",
    type=click.IntRange(1),
    default=50,
    metavar="N",
    help="Those that run are always listed.",
)
_FIRST_INPUT_OPTIONS: Final = (
    click.argument("text", type=as_typed, nargs=-1, required=True),
    id_option,
    click.option(
        "--mode",
        type=click.Choice(["strict", "normal", "review", "auto"]),
        help="Who approves calls, as in `meshd ask`.",
    ),
    click.option("--tokens", type=click.IntRange(1, 2**53), metavar="N", help="A token budget."),
    click.option("--time", "seconds", type=duration, metavar="TIME", help="A time budget, as 2h."),
    mind_option,
)


def first_input_options(command: F) -> F:
    """Give a command `--mind`, and the argument and options that `first_input` takes."""
    for option in reversed(_FIRST_INPUT_OPTIONS):
        command = option(command)
    return command


def first_input(
    text: tuple[str, ...],
    id: str | None,
    mode: Mode | None,
    tokens: int | None,
    seconds: float | None,
    model: str | None = None,
    mind: str = "",
) -> Send:
    """The input that the options of `first_input_options` describe, with any `--model`."""
    id = new_id() if id is None else id
    return Send(
        id,
        " ".join(text),
        mode=mode,
        tokens=tokens,
        seconds=seconds,
        model=chosen_model(model, mind),
        attended=is_attended(),
    )


def place(text: str) -> Place:
    """Parse `PEER:FOLDER`. Raises `ValueError`, which click reports."""
    return Place(*device_and_folder(text))


def send(method: Method[Request, Reply], request: Request, mind: str) -> Reply:
    """Send one request to a Mind, again after each dropped link, and return its reply."""
    with connect() as mesh:
        return mesh.send_until_answered(method, request, mind)


def latest(
    method: Method[ListWork, Page], rows: Callable[[Page], list[Row]], limit: int, mind: str
) -> list[Row]:
    """The `rows` of as many pages as `limit` takes. What is left out is told on stderr."""
    found: list[Row] = []
    while True:
        page = send(method, ListWork(min(limit - len(found), _LARGEST_PAGE), len(found)), mind)
        found += rows(page)
        if not page.more:
            return found
        if len(found) >= limit:
            total = len(found) + page.more
            output.tell(f"{len(found):,} of {total:,} shown. For all, add: --limit {total}")
            return found


def show_with_diff(work: Work, report: Callable[[Work, str], str], mind: str) -> None:
    """Print the `report` on a conversation, with all that it has changed."""
    from meshd.cli.changes import as_plain, ask
    from meshd_nodes.face.changes import review_all
    from meshd_nodes.face.text.changes import report_or_cause

    shown = ask(review_all, mind, work.id)
    plain = {"diff": None if isinstance(shown, str) else as_plain(shown)}
    output.show(unstructure(work) | plain, lambda: report(work, report_or_cause(shown)))
    if work.questions and not output.as_json:
        output.tell("To see and answer what waits: meshd approvals")


def require(holds: object, complaint: str) -> None:
    """Raise a usage error with `complaint`, unless `holds`."""
    if not holds:
        raise MeshError(Code.USAGE, complaint)
