"""What was asked of this device and of its Hands, by whom, who approved, and how it ended."""

import re
from collections.abc import Iterable
from heapq import merge
from typing import Final

from attrs import Factory, asdict, define, frozen

from meshd_nodes.face.text import states
from meshd_nodes.face.text.audit import caller, remarks
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Page
from meshd_nodes.face.web.pages import calls
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.errors import Code
from meshd_protocol.messages.admin import AuditEntry, AuditQuery, Trail
from meshd_protocol.messages.links import LOCAL, Empty, Problem
from meshd_protocol.states import State
from meshd_protocol.wire.convert import require, structure

_MOST: Final = 500  # Rows on one page, all of which are read again for each poll.


@frozen
class Filter:
    search: str = ""
    hand: str = ""
    peer: str = ""
    state: str = ""
    until: str = ""
    entry: str = ""  # With `hand`, the one to open.

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch(r"([0-9]{1,12}(\.[0-9]*)?)?", self.until), "until", "is not a time")
        require(re.fullmatch(calls.ENTRY_NUMBER, self.entry), "entry", "is not a number")


def show(screen: Screen, request: Filter) -> None:
    if request.entry:
        back = h("a.back", "← Audit trail", href=parts.route("audit"), data_back=True)
        return calls.show_entry(screen, request.hand or LOCAL, request.entry, back)
    search = {"placeholder": "Search commands and paths", "aria_label": "Search", "maxlength": 1000}
    filters = h(
        "form.filters",
        h(
            "input",
            type="search",
            name="search",
            value=request.search,
            autocapitalize="off",
            **search,
        ),
        parts.slot("audit-choices"),
        id="audit-filters",
        role="search",
        data_go=parts.route("audit"),
        data_filters=True,
    )
    # Other filters are another subject, so no list ever stands under filters that are not its own.
    listed = parts.live("audit", parts.route("audit", **asdict(request)))
    screen.fill("page", parts.sheet("Audit trail", filters, listed))
    screen.poll("audit", _Trails(screen, request, Pager(screen, "audit", most=_MOST)).draw, every=2)


@define
class _Trails:
    """The list under one set of filters. A Hand that goes out of reach keeps its rows in it."""

    _screen: Screen
    _wanted: Filter
    _pager: Pager
    _entries: list[AuditEntry] = Factory(list)
    _own: str = ""

    async def draw(self) -> Content:
        trails, wanted = await self._read(), self._wanted
        notes = [*remarks(trails)]
        if not self._screen.operator:
            notes.append(
                "An observer sees only what was asked of this device. Its own calls are under Runs."
            )
        newest = h("a", "Go to the newest", href=self._route(""))
        since = wanted.until and h(
            "p.note", "Up to ", parts.moment(float(wanted.until)), ". ", newest
        )
        shown = self._entries[: self._pager.shown]
        older = bool(shown) and h("a.button", "Older", href=self._route(f"{shown[-1].created:f}"))
        listed = self._pager.list(self._entries, self._row, beyond=older)
        return [h("p.note", each) for each in notes], since, listed or self._empty()

    async def _read(self) -> list[Trail]:
        """Fetch the entries. A Hand that is known to be offline is not waited for."""
        screen, wanted = self._screen, self._wanted
        own = await screen.mesh.send(methods.STATUS, Empty())
        peers = [p for p in (await screen.mesh.send(methods.PEERS, Empty())).peers if p.paired]
        online = {LOCAL: True} if "hand" in own.roles else {}
        if screen.operator:
            online |= {p.name: p.online for p in peers if "hand" in p.roles and not p.unaccepted}
        self._own = own.name
        screen.fill("audit-choices", self._choices(online, [peer.name for peer in peers]))
        if wanted.hand:
            online = {name: up for name, up in online.items() if name == wanted.hand}
        query = AuditQuery(
            peer=wanted.peer,
            until=float(wanted.until) if wanted.until else None,
            states=structure([wanted.state], list[State]) if wanted.state else [],
            limit=self._pager.limit,
            search=wanted.search,
        )
        on = ",".join(name for name, up in online.items() if up)
        entries, trails = await calls.read_trails(screen.mesh, on, query) if on else ([], [])
        offline = Problem(Code.UNREACHABLE, "It is offline, so any shown may be out of date.")
        trails += (Trail(name, error=offline) for name, up in online.items() if not up)
        # A Hand that knows no such caller has had no calls from it.
        trails = [t for t in trails if not (t.error and t.error.code == Code.UNKNOWN_PEER)]
        missing = {trail.hand for trail in trails if trail.error}
        kept = (each for each in self._entries if each.hand in missing)
        fresh = (each for each in entries if each.hand not in missing)
        self._entries = [*merge(fresh, kept, key=lambda each: -each.created)]
        return trails

    def _choices(self, hands: Iterable[str], peers: Iterable[str]) -> Content:
        def named(names: Iterable[str]) -> dict[str, str]:
            return {name: self._own if name == LOCAL else name for name in names}

        wanted = self._wanted
        return (
            _select("peer", "Caller", wanted.peer, named((LOCAL, *peers))),
            _select("hand", "Hand", wanted.hand, named(hands)),
            _select("state", "State", wanted.state, {each: states.word(each) for each in State}),
        )

    def _row(self, entry: AuditEntry) -> Content:
        hand = LOCAL if entry.hand == self._own else entry.hand
        decider = entry.approved_by  # Of a direct call, that is just its caller.
        return calls.row(
            f"entry-{hand}-{entry.number}",
            parts.route("audit", hand=hand, entry=entry.number),
            calls.what(entry.tool, entry.summary),
            parts.run_badge(entry.state, entry.exit_code),
            f"{caller(entry.peer, entry.origin)} → {entry.hand}",
            parts.moment(entry.created),
            decider and not decider.endswith("(direct)") and f"decided by {decider}",
        )

    def _route(self, until: str) -> str:
        return parts.route("audit", **{**asdict(self._wanted), "until": until})

    def _empty(self) -> Content:
        if self._wanted == Filter():
            return parts.empty("No calls", "What devices and models ask of a Hand is listed here.")
        return parts.empty("No calls match", h("a", "Clear the filters", href=parts.route("audit")))


def _select(name: str, label: str, chosen: str, choices: dict[str, str]) -> Content:
    """A choice that offers `chosen` even if it is no longer among the `choices`."""
    every = {"": f"Any {label if label == 'Hand' else label.lower()}", **choices}
    every.setdefault(chosen, chosen)
    options = (h("option", text, value=key, selected=key == chosen) for key, text in every.items())
    return h("select", options, name=name, aria_label=label)


PAGE: Final = Page("Audit", "M6 3h9l4 4v14H6zM9.5 10h6M9.5 13.5h6M9.5 17h4", show)
