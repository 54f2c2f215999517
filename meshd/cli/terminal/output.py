"""What commands print: results on stdout, all else on stderr, and others' text only as text."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import click

from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line, printable

F = TypeVar("F", bound=Callable[..., Any])
as_json = False


def json_option(command: F) -> F:
    def remember(_context: click.Context, _option: click.Parameter, chosen: bool) -> None:
        global as_json
        as_json = as_json or chosen

    # Eager, so that an error in another option's value is JSON too.
    return click.option(
        "--json",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=remember,
        help="Print JSON.",
    )(command)


def emit(value: object) -> None:
    import base64
    import json

    print(json.dumps(value, default=lambda data: base64.b64encode(data).decode()), flush=True)


def show(value: object, text: str | Callable[[], str]) -> None:
    """A command's result, in the form that was asked for."""
    if as_json:
        emit(value)
    elif shown := text if isinstance(text, str) else text():
        print(printable(shown), flush=True)


def tell(text: str) -> None:
    with suppress(OSError):
        # A terminal in raw mode needs the carriage return.
        end = "\r\n" if sys.stderr.isatty() else "\n"
        print(printable(text).replace("\n", end), end=end, file=sys.stderr, flush=True)


def fail(error: MeshError) -> None:
    if as_json:
        emit({"error": error.as_dict()})
    else:
        tell(f"meshd: {error}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(headings), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_word(id: str) -> str:
    """An id as the last argument of a command that a person will paste."""
    import shlex

    return "-- " * id.startswith("-") + shlex.quote(id)


def revocation(asked: dict[str, Any]) -> str:
    """How one Hand stands with `unpair --everywhere`."""
    hand, peer, why = asked["hand"], asked["peer"], asked["why"]
    return {
        "revoked": f"{hand} has revoked {peer}.",
        "waiting": f"{hand} has yet to revoke {peer}. {why or 'It is asked when it is online.'}",
        "refused": f"{hand} refused to revoke {peer}. {why}",
    }[asked["state"]]


def moment(seconds: float) -> str:
    import time

    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def leave(status: int) -> NoReturn:
    """Exit now. A thread may be blocked on stdin, and tearing Python down takes milliseconds."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)
