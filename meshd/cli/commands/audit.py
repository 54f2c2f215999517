"""`audit`: the calls that this Hand was asked to make."""

import time
from datetime import datetime

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer, duration
from meshd_protocol import methods
from meshd_protocol.messages.admin import AuditEntry, AuditQuery
from meshd_protocol.states import State
from meshd_protocol.wire.convert import unstructure


def _moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError:
        try:
            return time.time() - duration(text)
        except ValueError:
            raise ValueError(
                f"'{text}' is not a time. Write, say, 2h or 2027-01-31T09:00."
            ) from None


@click.command()
@click.option("--peer", default="", shell_complete=complete_peer, help="Only this caller's.")
@click.option("--since", metavar="WHEN", type=_moment, help="A date, or a time ago such as 2h.")
@click.option("--until", metavar="WHEN", type=_moment)
@click.option(
    "--outcome",
    "--state",
    "states",
    multiple=True,
    type=click.Choice([state.value for state in State]),
    metavar="STATE",
    help="Only calls in this state, such as rejected or failed.",
)
@click.option("--limit", default=50, type=click.IntRange(1), help="How many of the newest.")
@output.json_option
def audit(
    peer: str, since: float | None, until: float | None, states: tuple[str, ...], limit: int
) -> None:
    """Show what was asked of this Hand, by whom, who approved, and how it ended."""
    entries: list[AuditEntry] = []
    with connect() as mesh:
        while len(entries) < limit:
            before = entries[-1].number if entries else None
            query = AuditQuery(
                peer, since, until, [*map(State, states)], limit - len(entries), before
            )
            if not (page := mesh.send(methods.AUDIT, query).entries):
                break
            entries += page
    entries.reverse()
    headings = ("TIME", "ID", "CALLER", "STATE", "APPROVED BY", "WHAT")
    output.show(
        unstructure(entries),
        lambda: output.table(headings, map(_row, entries)) if entries else "No calls.",
    )


def _row(entry: AuditEntry) -> tuple[str, ...]:
    detail = entry.error.code if entry.error else entry.exit_code
    return (
        output.moment(entry.created),
        entry.id,
        f"{entry.peer} (model)" if entry.origin == "model" else entry.peer,
        entry.state + (f" ({detail})" if detail and detail != entry.state else ""),
        entry.approved_by or "",
        f"{entry.tool} {entry.summary}",
    )
