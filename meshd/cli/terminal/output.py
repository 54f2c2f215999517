"""What commands print: results on stdout, all else on stderr, and others' text only as text."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import click

from meshd_protocol.errors import MeshError
from meshd_protocol.text import as_word as as_word
from meshd_protocol.text import one_line, printable

F = TypeVar("F", bound=Callable[..., Any])
as_json = False


def json_option(command: F) -> F:
    """Give a command the option `--json`, which sets `as_json`."""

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
    """Print plain values as one line of JSON, with bytes in base64."""
    import base64
    import json

    print(json.dumps(value, default=lambda data: base64.b64encode(data).decode()), flush=True)


def show(value: object, text: str | Callable[[], str]) -> None:
    """Print a command's result: `value` under `--json`, and otherwise `text`."""
    if as_json:
        emit(value)
    elif shown := text if isinstance(text, str) else text():
        print(printable(shown), flush=True)


def tell_of_more(shown: int) -> None:
    """Say, under a list that `--limit` has cut, that it goes on."""
    if not as_json:
        tell(f"{shown:,} shown, and there are more. --limit lists more.")


def tell(text: str) -> None:
    """Print a remark on stderr, with control characters escaped. It never raises."""
    with suppress(OSError):
        # A terminal in raw mode needs the carriage return.
        end = "\r\n" if sys.stderr.isatty() else "\n"
        print(printable(text).replace("\n", end), end=end, file=sys.stderr, flush=True)


def fail(error: MeshError) -> None:
    """Print an error: as JSON on stdout under `--json`, and otherwise on stderr."""
    if as_json:
        emit({"error": error.as_dict()})
    else:
        tell(f"meshd: {error}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in columns, with each cell on one line."""
    cells = [list(headings), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def revocation(asked: dict[str, Any]) -> str:
    """Say whether a Hand has done an `unpair --everywhere`. `asked` is a plain `Revocation`."""
    hand, peer, why = asked["hand"], asked["peer"], asked["why"]
    return {
        "revoked": f"{hand} has revoked {peer}.",
        "waiting": f"{hand} has yet to revoke {peer}. {why or 'It is asked when it is online.'}",
        "refused": f"{hand} refused to revoke {peer}. {why}",
    }[asked["state"]]


def moment(seconds: float) -> str:
    """A Unix time as the local date and time."""
    import time

    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def leave(status: int) -> NoReturn:
    """Exit now. A thread may be blocked on stdin, and tearing Python down takes milliseconds."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)
