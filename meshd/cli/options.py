"""The options and arguments that several commands about conversations have."""

from typing import Final

import click

from meshd.cli.values import complete_conversation, complete_peer

mind_option: Final = click.option(
    "--mind",
    metavar="PEER",
    default="",
    shell_complete=complete_peer,
    help="Use that device's Mind.",
)
conversation_argument: Final = click.argument("conversation", shell_complete=complete_conversation)


def mind_flag(mind: str) -> str:
    """What repeats `--mind` in a command that is suggested to a person, with a space before it."""
    return f" --mind {mind}" if mind else ""
