"""What the Runs and Audit pages share: reading Hands' trails, and how a call looks."""

from typing import Final

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text.audit import caller
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.crypto.digests import subject
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import Audit, AuditEntry, AuditQuery, MergeTrails, Trail
from meshd_protocol.messages.links import LOCAL, Empty
from meshd_protocol.states import TERMINAL
from meshd_protocol.wire.convert import structure, unstructure

CUT: Final = "…"  # How a summary ends that is not all of its subject.
ENTRY_NUMBER: Final = "([1-9][0-9]{0,17})?"


async def read_trails(
    mesh: AsyncMesh, on: str, query: AuditQuery
) -> tuple[list[AuditEntry], list[Trail]]:
    """The newest entries of the Hands that `on` stands for, and how each Hand answered."""
    merge = mesh.open(methods.AUDIT_MERGE.name, unstructure(MergeTrails(on, query)))
    try:
        trails = methods.AUDIT_MERGE.load_reply(await mesh.result(merge)).trails
    finally:
        mesh.act(merge.abandon)
    pages = (structure(note, Audit).entries for note in iter(merge.take, None))
    return [entry for page in pages for entry in page], trails


async def read_trail(screen: Screen, hand: str, query: AuditQuery) -> list[AuditEntry]:
    """One Hand's entries. Raises if it cannot be read, or not by this browser."""
    if not (screen.operator or hand == LOCAL):
        raise MeshError(Code.DENIED, "An observer sees only this device's audit trail.")
    entries, trails = await read_trails(screen.mesh, hand, query)
    if error := trails[0].error:
        raise error.error()
    return entries


def what(tool: str, summary: str) -> str:
    return summary if tool == "run" else f"{tool} {summary}"


def row(id: str, href: str, title: str, badge: Content, *about: Content) -> Content:
    """A call in a list. Its own page, at `href`, shows what the row cuts off."""
    lines = h("code.what", title), badge, h("span.about", parts.dotted(*about))
    return h("a.item.brief", lines, id=id, href=href or None)


def heading(tool: str, summary: str, args: dict[str, object] | None) -> Content:
    """What a call is about: all of it, unless its arguments are no longer known."""
    whole = subject(args) if args else summary
    cut = whole.endswith(CUT) and not args
    title = parts.long_text(what(tool, whole), _code, lines=3, characters=100)
    return (
        h("div.subject", title, role="heading", aria_level=1),
        cut and h("p.note", "This is only its start. The rest is not at hand."),
    )


def _code(text: str) -> Content:
    return h("code", parts.verbatim(text))


def cancel_button(id: str, peer: str) -> Content:
    """For this Hand's owner, to end a run that `peer` asked for."""
    sure = f"End this run of {peer}'s? It cannot be resumed."
    return parts.asking_button("Cancel", sure, "runs.cancel_here", "danger", id=id, peer=peer)


def show_entry(screen: Screen, hand: str, number: str, back: Content) -> None:
    """Fill the page with one entry of a Hand's trail."""
    frame = h("div.sheet", back, parts.live("entry", f"{hand}/{number}"))
    screen.fill("page", h("div.scroller", frame, id="sheet-entry", tabindex=-1))

    async def draw() -> Content:
        found = await read_trail(screen, hand, AuditQuery(before=int(number) + 1, limit=1))
        if not found or found[0].number != int(number):
            raise MeshError(Code.NOT_FOUND, f"The trail of {hand} shows no entry {number}.")
        own = (await screen.mesh.send(methods.STATUS, Empty())).id
        return _entry(found[0], hand, is_ours=found[0].caller == own, may_act=screen.operator)

    screen.poll("entry", draw)


def _entry(entry: AuditEntry, hand: str, *, is_ours: bool, may_act: bool) -> Content:
    may_cancel = may_act and hand == LOCAL and entry.state not in TERMINAL
    output = parts.route("runs", peer=hand, id=entry.id)
    calls = parts.route("audit", peer=entry.peer)
    return (
        heading(entry.tool, entry.summary, entry.args),
        h(
            "div.standing",
            parts.run_badge(entry.state, entry.exit_code),
            is_ours and entry.tool == "run" and h("a.button", "Output", href=output),
            may_cancel and cancel_button(entry.id, entry.peer),
        ),
        parts.problem(entry.error),
        parts.facts(
            ("Caller", h("a", caller(entry.peer, entry.origin), href=calls)),
            ("Hand", entry.hand),
            ("Decided by", entry.approved_by),
            ("Began", parts.moment(entry.created)),
            ("Ended", parts.moment(entry.ended) if entry.ended else None),
            ("Id", entry.id),
        ),
        bool(entry.args) and (h("h2", "Arguments"), parts.arguments(entry.args or {})),
    )
