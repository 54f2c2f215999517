"""What the commands share that start a conversation with a brief."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

import click

from meshd import connect
from meshd.cli.options import mind_option
from meshd.cli.terminal.follow_turn import follow_turn
from meshd.cli.values import complete_conversation, duration
from meshd.encoding import as_typed
from meshd_nodes.client.conversation import RetriedRequest
from meshd_nodes.client.run import new_id
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import METHODS
from meshd_protocol.wire.convert import structure

F = TypeVar("F", bound=Callable[..., Any])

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
_STARTING: Final = (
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


def starting(command: F) -> F:
    """Gives `mind`, and the keywords of `first_input`."""
    for option in reversed(_STARTING):
        command = option(command)
    return command


def first_input(text: tuple[str, ...], id: str | None, **options: Any) -> dict[str, Any]:
    chosen = {name: value for name, value in options.items() if value}
    return {"id": new_id() if id is None else id, "text": " ".join(text), **chosen}


def place(text: str) -> dict[str, str]:
    device, _, folder = text.partition(":")
    if not device or "/" in device or device.startswith((".", "~")):
        raise ValueError(f"'{text}' is not PEER:FOLDER. Write, say, study:site or local:site.")
    return {"device": device, "folder": folder or "."}


def request(method: str, body: dict[str, Any], mind: str) -> Any:
    with connect() as mesh:
        return mesh.result(mesh.act(RetriedRequest, mesh.session, method, body, mind))


def attend(method: str, body: dict[str, Any], id: str, mind: str) -> int:
    """Follow the turn of the input `id`, as `meshd ask` does."""
    return follow_turn(METHODS[method], structure(body, METHODS[method].request), id, mind)


def on_mind(mind: str) -> str:
    return f" --mind {mind}" * bool(mind)


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise MeshError(Code.USAGE, complaint)
