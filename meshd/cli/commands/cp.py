"""`cp`: the progress bar and the summary of a copy, which `client/sync` performs."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Final

import click

from meshd import Done, connect
from meshd.cli.terminal import output
from meshd.cli.terminal.results import counted, tell_skipped
from meshd_nodes.client.copy import WITHHELD, locate
from meshd_nodes.client.notices import RunNotices
from meshd_nodes.client.session import Pin
from meshd_nodes.client.sync import Sync
from meshd_protocol.text import one_line, size_text

_BAR_DELAY: Final = 0.3  # A quicker copy is over before rich would have loaded.


@click.command()
@click.argument(
    "sources", metavar="SRC...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.argument("destination", metavar="DST", type=click.Path(readable=False))
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy folders, with all they hold.")
@click.option("--delete", is_flag=True, help="Delete from copied folders what the source lacks.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Neither copy nor delete these.")
@click.option("--gitignore", is_flag=True, help="Exclude what git ignores at the source.")
@click.option("-n", "--dry-run", is_flag=True, help="List what would change, and change nothing.")
@click.option("--watch", is_flag=True, help="Go on copying what changes, until Ctrl-C.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar and no summary.")
@click.option("-p", is_flag=True, hidden=True, expose_value=False)  # scp's, and always on here.
@output.json_option
def cp(sources: tuple[str, ...], destination: str, quiet: bool, **options: Any) -> int:
    """Copy or mirror files to, from or between devices. Either side may be PEER:PATH.

    Modes and times are kept, unchanged files are skipped, and of a large file only the changed
    parts are sent. Repeat an interrupted copy to resume it. DST may name several devices.

    \b
    meshd cp report.pdf study:
    meshd cp -r study:site backup/
    meshd cp 'study:logs/*.txt' nas:logs/
    meshd cp --delete --gitignore --exclude .git --watch site/. @web:site
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shown, status = not (quiet or output.as_json), 0
    with connect() as mesh, ExitStack() as showing:
        sync = Sync(mesh, sources, destination, **options)
        sync.on_state = RunNotices(output.tell).tell
        sync.on_warning = lambda text: output.tell(f"meshd: {text}")
        for target in {locate(place).peer for place in (*sources, destination)} - {""}:
            mesh.act(Pin, mesh.session, target)
        if shown and os.isatty(2) and not sync.is_group:
            sync.on_bytes = showing.enter_context(_bar())
        with closing(sync.outcomes()) as outcomes:
            for done in outcomes:
                showing.close()
                status |= bool(done.error)
                label = f"{done.peer}: " if sync.is_group else ""
                _report(done, label, shown=shown, dry_run=options["dry_run"])
    return status


def _report(done: Done, label: str, *, shown: bool, dry_run: bool) -> None:
    result = done.result
    if output.as_json:
        error = done.error and done.error.as_dict()
        facts = {"id": done.id, "peer": done.peer, "state": done.state}
        return output.emit({**facts, "result": result, "error": error})
    changes = (f"{label}{each['action']} {each['path']}" for each in result["changes"])
    output.show(None, "\n".join(map(one_line, changes)))
    tell_skipped(result, label)
    if result["withheld"]:
        output.tell(f"meshd: {label}{WITHHELD} Mend what was skipped, or --exclude it.")
    for failure in result["failures"]:
        output.tell(f"meshd: {label}{failure['message']}")
    if shown and (not done.error or result["files"] or result["unchanged"]):
        output.show(None, label + _summary(result, dry_run))


def _summary(result: dict[str, Any], dry_run: bool) -> str:
    verb = "Would copy" if dry_run else "Copied"
    parts = [f"{verb} {counted(result['files'], 'file')} ({size_text(result['bytes'])})"]
    for key, words in (("resumed", "resumed after"), ("reused", "reused")):
        if result[key]:
            parts.append(f"{words} {size_text(result[key])}")
    if result["links"]:
        parts.append(counted(result["links"], "link"))
    for key, words in (
        ("unchanged", "unchanged"),
        ("deleted", "to delete" if dry_run else "deleted"),
        ("kept", "kept as excluded or protected"),
        ("skipped_count", "skipped"),
    ):
        if result[key]:
            parts.append(f"{result[key]:,} {words}")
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
    due, bar = math.inf, None  # The later copies of a watch get none.
