"""What was asked of this Hand, by whom, who approved, and how it ended."""

import re
from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Page
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.messages.admin import AuditEntry, AuditQuery
from meshd_protocol.states import State
from meshd_protocol.wire.convert import require, structure

_PAGE: Final = 50


@frozen
class Filter:
    peer: str = ""
    state: str = ""
    before: str = ""

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch("[0-9]{0,18}", self.before), "before", "is not an entry's number")


def show(screen: Screen, request: Filter) -> None:
    states = h("option", "any state", value=""), parts.options(State, request.state)
    caller = {"name": "peer", "value": request.peer, "placeholder": "any caller"}
    filters = h(
        "form.filters",
        h("input", type="search", aria_label="Caller", **caller),
        h("select", states, name="state", aria_label="State"),
        data_go=parts.route("audit"),
    )
    screen.fill("page", parts.sheet("Audit trail", filters, parts.live("audit")))
    screen.poll("audit", partial(_entries, screen, request), every=2)


async def _entries(screen: Screen, wanted: Filter) -> Content:
    query = AuditQuery(
        peer=wanted.peer.strip(),
        states=structure([wanted.state], list[State]) if wanted.state else [],
        before=int(wanted.before) if wanted.before else None,
        limit=_PAGE,
    )
    entries = (await screen.mesh.send(methods.AUDIT, query)).entries
    if not entries:
        about = "This is what was asked of this device. Each Hand keeps its own trail."
        return parts.empty("No calls" if wanted == Filter() else "No calls match", about)
    older = parts.route("audit", peer=wanted.peer, state=wanted.state, before=entries[-1].number)
    more = len(entries) == _PAGE and h("a.button.earlier", "Older", href=older)
    return h("div.list", map(_entry, entries)), more


def _entry(entry: AuditEntry) -> Content:
    caller = f"{entry.peer} (model)" if entry.origin == "model" else entry.peer
    decided = entry.approved_by and f"decided by {entry.approved_by}"
    summary = h(
        "summary.item",
        h("code.what", f"{entry.tool} {entry.summary}"),
        parts.run_badge(entry.state, entry.exit_code),
        h("span.about", parts.dotted(caller, parts.moment(entry.created), decided)),
    )
    details = h(
        "div",
        parts.facts(
            ("Id", entry.id), ("Ended", parts.moment(entry.ended) if entry.ended else None)
        ),
        entry.args is not None and parts.arguments(entry.args),
        parts.problem(entry.error),
    )
    return h("details", summary, details, id=f"entry-{entry.number}")


PAGE: Final = Page("Audit", "M6 3h9l4 4v14H6zM9.5 10h6M9.5 13.5h6M9.5 17h4", show)
