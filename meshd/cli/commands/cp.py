"""`cp`: the progress bar and the summary of a copy, which `client/copy` performs."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.terminal.results import counted, tell_skipped
from meshd_nodes.client.copy import Copy
from meshd_nodes.client.notices import RunNotices
from meshd_protocol.text import size_text

_BAR_DELAY: Final = 0.3  # A quicker copy is over before rich would have loaded.


@click.command()
@click.argument(
    "sources", metavar="SRC...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.argument("destination", metavar="DST", type=click.Path(readable=False))
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy folders, with all they hold.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar and no summary.")
@click.option("-p", is_flag=True, hidden=True, expose_value=False)  # scp's, and always on here.
@output.json_option
def cp(sources: tuple[str, ...], destination: str, recursive: bool, quiet: bool) -> int:
    """Copy files to, from or between devices. Either side may be PEER:PATH.

    Modes and times are kept, and unchanged files are skipped. Repeat an interrupted copy to
    resume it.

    \b
    meshd cp report.pdf study:
    meshd cp -r study:site backup/
    meshd cp 'study:logs/*.txt' nas:logs/
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shown = not (quiet or output.as_json)
    with connect() as mesh, _bar() as show_bytes:
        copy, notices = (
            Copy(mesh, sources, destination, recursive=recursive),
            RunNotices(output.tell),
        )
        copy.on_state = notices.tell
        if shown and os.isatty(2):
            copy.on_bytes = show_bytes
        done = copy.perform()
    result = done.result
    if output.as_json:
        error = done.error and done.error.as_dict()
        facts = {"id": done.id, "peer": done.peer, "state": done.state}
        output.emit({**facts, "result": result, "error": error})
        return int(bool(error))
    tell_skipped(result)
    for failure in result["failures"]:
        output.tell(f"meshd: {failure['message']}")
    if shown and (not done.error or result["files"] or result["unchanged"]):
        output.show(None, _summary(result))
    return int(bool(done.error))


def _summary(result: dict[str, Any]) -> str:
    parts = [f"Copied {counted(result['files'], 'file')} ({size_text(result['bytes'])})"]
    if result["resumed"]:
        parts.append(f"resumed after {size_text(result['resumed'])}")
    if result["links"]:
        parts.append(counted(result["links"], "link"))
    for key, word in (("unchanged", "unchanged"), ("skipped_count", "skipped")):
        if result[key]:
            parts.append(f"{result[key]:,} {word}")
    return ", ".join(parts) + "."


@contextmanager
def _bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the bytes moved and wanted, which draws a bar once a copy is slow."""
    due, bar = time.monotonic() + _BAR_DELAY, None

    def show(moved: int, wanted: int) -> None:
        nonlocal bar
        if not bar and wanted and time.monotonic() > due:
            from rich import console, progress

            bar = progress.Progress(
                progress.BarColumn(),
                progress.DownloadColumn(binary_units=True),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=5,
            )
            bar.add_task("", completed=moved, total=wanted)
            showing.enter_context(bar)
        if bar:
            bar.update(bar.task_ids[0], completed=moved, total=wanted)

    with ExitStack() as showing:
        yield show
