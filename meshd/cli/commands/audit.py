"""`audit`: the calls that this Hand, or others, were asked to make."""

import time
from datetime import datetime

import click
from attrs import evolve

from meshd import connect
from meshd.cli.terminal import output
from meshd.cli.values import complete_peer, complete_target
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.face.text.audit import caller, remarks
from meshd_nodes.face.text.states import word
from meshd_nodes.face.text.values import duration
from meshd_protocol import methods
from meshd_protocol.messages.admin import Audit, AuditEntry, AuditQuery, MergeTrails, Trail
from meshd_protocol.messages.links import LOCAL
from meshd_protocol.states import State
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import structure, unstructure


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
@click.option(
    "--on",
    default="",
    metavar="TARGET",
    shell_complete=complete_target,
    help="Merge the trails of these Hands, such as @all,local.",
)
@click.option("--search", default="", metavar="WORDS", help="Only calls that hold all these words.")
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
@click.option("--limit", default=50, type=click.IntRange(1, 10**9), help="How many of the newest.")
@output.json_option
def audit(
    on: str,
    search: str,
    peer: str,
    since: float | None,
    until: float | None,
    states: tuple[str, ...],
    limit: int,
) -> int:
    """Show what was asked of this Hand or of others, by whom, who approved, and how it ended.

    Another Hand shows an approver all calls, and any other device its own. The status is 1 if a
    Hand could not be read.
    """
    query = AuditQuery(peer, since, until, [*map(State, states)], limit + 1, search=search)
    with connect() as mesh:
        # A daemon that is too old to search would ignore the words in `audit`.
        merges = on or search
        entries, trails = _merged(mesh, on or LOCAL, query) if merges else (_own(mesh, query), [])
    if not on and trails and trails[0].error:
        raise trails[0].error.error()
    has_more, entries = len(entries) > limit, entries[:limit][::-1]
    headings = ("TIME", "HAND", "ID", "CALLER", "STATE", "APPROVED BY", "WHAT")

    def table() -> str:
        rows = [headings, *map(_row, entries)]
        first, *rest = rows if on else [(row[0], *row[2:]) for row in rows]
        return output.table(first, rest)

    failed = any(trail.error for trail in trails)
    output.show(unstructure(entries), table if entries else "" if failed else "No calls.")
    if has_more:
        output.tell_of_more(limit)
    for remark in remarks(trails):
        output.tell(f"meshd: {one_line(remark)}")
    return int(failed)


def _own(mesh: Mesh, query: AuditQuery) -> list[AuditEntry]:
    entries: list[AuditEntry] = []
    while query.limit and (page := mesh.send(methods.AUDIT, query).entries):
        entries += page
        query = evolve(query, limit=query.limit - len(page), before=page[-1].number)
    return entries


def _merged(mesh: Mesh, on: str, query: AuditQuery) -> tuple[list[AuditEntry], list[Trail]]:
    merge = mesh.open(methods.AUDIT_MERGE.name, unstructure(MergeTrails(on, query)))
    pages = [structure(note, Audit).entries for _, note in mesh.events([merge]) if note]
    trails = methods.AUDIT_MERGE.load_reply(mesh.result(merge)).trails
    return [entry for page in pages for entry in page], trails


def _row(entry: AuditEntry) -> tuple[str, ...]:
    detail = entry.error.code if entry.error else entry.exit_code
    return (
        output.moment(entry.created),
        entry.hand,
        entry.id,
        caller(entry.peer, entry.origin),
        word(entry.state) + (f" ({detail})" if detail and detail != entry.state else ""),
        entry.approved_by or "",
        f"{entry.tool} {entry.summary}",
    )
