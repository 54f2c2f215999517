"""The options and arguments that several commands about conversations have."""

from typing import Final

import click

from meshd import connect
from meshd.cli.values import complete_conversation, complete_peer
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty

mind_option: Final = click.option(
    "--mind",
    metavar="PEER",
    default="",
    shell_complete=complete_peer,
    help="Use that device's Mind.",
)
model_option: Final = click.option(
    "--model", metavar="NAME", help="One from `meshd model list`. The conversation keeps it."
)
conversation_argument: Final = click.argument("conversation", shell_complete=complete_conversation)


def chosen_model(model: str | None, mind: str) -> str:
    """What `--model` names. An older Mind would ignore that and use another, so it is refused."""
    if model is None:
        return ""
    if not model:  # As from a shell variable that is not set.
        raise MeshError(Code.USAGE, "--model needs a name. `meshd model list` lists them.")
    with connect() as mesh:
        try:
            mesh.send(methods.MIND_MODELS, Empty(), mind)
        except MeshError as error:
            raise MeshError(error.code, f"Cannot choose a model with --model. {error}") from None
    return model


def mind_flag(mind: str) -> str:
    """What repeats `--mind` in a command that is suggested to a person, with a space before it."""
    return f" --mind {mind}" if mind else ""
