"""Asking a person before something is deleted or overwritten."""

import sys

import click

from meshd.cli.terminal import output
from meshd_protocol.errors import Code, MeshError

yes_option = click.option("--yes", is_flag=True, help="Do not ask first, at a terminal.")


def confirm(question: str, otherwise: str = "Nothing was deleted.") -> None:
    """Raise `cancelled` unless the person agrees. A script is not asked."""
    if sys.stdin.isatty() and not output.as_json:
        output.tell(question)
        if not click.confirm("Go on?", err=True):
            raise MeshError(Code.CANCELLED, otherwise)
