"""The approvals page: the pending calls of every Hand. An answer carries its card's digest."""

from functools import partial
from itertools import groupby
from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.pending import (
    ALLOW,
    ALLOW_FOR_AN_HOUR,
    DENY,
    Decision,
    PendingCall,
    PendingId,
    pending_in_inboxes,
)
from meshd_nodes.face.pending import answer as answer_request
from meshd_nodes.face.text import approvals
from meshd_nodes.face.web.acting import via
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.parts import (
    as_json,
    badge,
    button,
    empty,
    live,
    problem,
    route,
    sheet,
    with_commands,
)
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.crypto.digests import without_basis
from meshd_protocol.messages.approvals import HandInbox, ListApprovals, Settled, Source, Standing
from meshd_protocol.states import State
from meshd_protocol.wire.convert import require

_AN_HOUR: Final = "An hour also covers its sandboxed commands and writes in shared folders there."
_LINES: Final = {"+": "span.added", "-": "span.removed", "@": "span.hunk"}
_BUTTONS: Final = (
    (DENY, "Deny", "danger"),
    (ALLOW_FOR_AN_HOUR, "For an hour", ""),
    (ALLOW, "Approve", "primary"),
)

Answering = tuple[str, dict[str, str]]  # The action that answers a card, and its arguments.


def diff_lines(lines: list[str]) -> Content:
    runs = groupby(lines, lambda line: _LINES.get(line[:1], "span"))
    return [h(kind, "\n".join(run), "\n") for kind, run in runs]


def diff_block(patch: str) -> Content:
    return h("pre.preview", h("code", diff_lines(patch.removesuffix("\n").split("\n"))))


def card(screen: Screen, call: PendingCall, answering: Answering | None, note: str = "") -> Content:
    """All that an approval would allow. With `answering`, an operator gets buttons.

    Only the call's own arguments are signed, so they stand open beside an untrusted preview.
    """
    pending = call.pending
    is_diff = pending.preview and pending.sandboxed is None
    content = approvals.content(call)
    lines = diff_lines(content) if is_diff else [h("span", line, "\n") for line in content]
    exact = h("summary", "Exact arguments"), h("pre", h("code", as_json(pending.call.args)))
    buttons, hour_note = [], None
    if answering and screen.operator:
        action, about = answering
        for decision, label, kind in _BUTTONS:
            if decision in call.decisions:
                buttons.append(button(label, action, kind, **about, **decision._asdict()))
        if ALLOW_FOR_AN_HOUR in call.decisions:
            hour_note = h("p.note", _AN_HOUR)
    *facts, reason = approvals.facts(call)  # A path or a command must keep its backticks.
    unconfined = pending.sandboxed is False or pending.online or pending.git
    return h(
        "section.card.approval.unconfined" if unconfined else "section.card.approval",
        h("h2", approvals.headline(call)),
        h("p.source", "For ", _link("a", call.source))
        if call.source and not call.question
        else None,
        h("pre.preview", h("code", lines)),
        h("ul", (h("li", each) for each in (*facts, with_commands(reason), note) if each)),
        pending.preview and h("details", exact, open=not call.preview_is_trusted),
        hour_note,
        problem(screen.changes.notice(call)),
        h("div.buttons", buttons),
        id=f"approval-{call.terms}",
        tabindex=-1,
    )


def _link(selector: str, source: Source, label: str = "") -> Content:
    where = route("chat", mind=source.mind, id=source.conversation)
    return h(selector, label or f"“{source.title or 'Untitled'}”", href=where)


def _settled(device: str, call: Settled) -> Content:
    """How a call was answered, and the way on."""
    is_denied = call.state == State.REJECTED
    if call.decided_by:
        headline = f"{'Denied' if is_denied else 'Approved'} by {call.decided_by}"
    else:
        headline = "It expired" if call.state == State.EXPIRED else "Nobody answered it"
    return h(
        "section.card.settled",
        h("h2", headline),
        h("p", f"On {device}: ", badge(call.state)),
        call.source is not None
        and h("div.buttons", _link("a.button", call.source, "Open the conversation")),
    )


async def _inboxes(screen: Screen, id: str = "") -> list[HandInbox]:
    return (await screen.mesh.send(methods.APPROVALS, ListApprovals(id=id, polling=True))).hands


async def count(screen: Screen) -> str:
    """How many calls wait, for the tab."""
    return str(sum(len(hand.pending) + hand.left_out for hand in await _inboxes(screen)) or "")


@frozen
class WhichCall:
    id: str = ""  # Empty for all.


def show(screen: Screen, request: WhichCall) -> None:
    back = request.id and h("a.back", "← All approvals", href=route("approvals"))
    screen.fill("page", sheet("Approvals", back, live("approvals", request.id)))
    screen.poll("approvals", partial(_draw, screen, request.id))


async def _draw(screen: Screen, only: str) -> Content:
    failures, timed, more = [], [], 0
    cards: dict[str, Content] = {}
    inboxes = await _inboxes(screen, only)
    own = {hand.peer: hand for hand in inboxes}  # What a Mind relays for a Hand comes before it.
    for hand in inboxes:
        key = ("approvals", hand.peer)
        if hand.error:
            failures.append(h("p", f"Could not ask {hand.peer}: {hand.error.message}"))
        elif hand is own[hand.peer] and not only:
            screen.site.last_heard[key] = hand
        known = screen.site.last_heard.get(key, hand) if hand.error and not only else hand
        for call in pending_in_inboxes([known]):
            if (same := without_basis(call.terms)) not in cards:
                cards[same] = _waiting(screen, hand, call)
        timed += [_timed_row(screen, known, each) for each in known.standing]
        more += hand.left_out
    settled = [_settled(hand.peer, call) for hand in inboxes for call in hand.settled]
    nothing = "That call no longer waits" if only else "Nothing waits for approval"
    nothing = "Nothing on the Hands that answered" if failures else nothing
    return (
        bool(failures) and h("div.problem", failures, id="unasked"),
        [*cards.values()] or settled or empty(nothing),
        more > 0 and h("p.note", f"{more} more wait. Answer these to see them."),
        bool(timed) and (h("h2", "Approved for a time"), h("div.list", timed)),
    )


def _waiting(screen: Screen, hand: HandInbox, call: PendingCall) -> Content:
    if hand.error:
        return card(screen, call, None, f"This waited when {hand.peer} last answered.")
    note = f"Expires in {approvals.span(call.pending.expires_in)}."
    if not call.answerable:
        note += f" This device is not an approver there. Answer it on {hand.peer}."
    return card(screen, call, ("approvals.answer", {"id": call.id, "terms": call.terms}), note)


def _timed_row(screen: Screen, hand: HandInbox, approval: Standing) -> Content:
    """The row of one approval for a time."""
    device = hand.peer
    scope: Content = approval.scope and f" ({approval.scope})"
    if source := hand.sources.get(approval.id):
        scope = " (", _link("a", source, "one conversation"), ")"
    return h(
        "div.item",
        h("span.what", approval.caller_name, scope, f" on {device}"),
        screen.operator and button("Revoke", "approvals.revoke", id=approval.id, peer=device),
        h("span.about", f"for {approvals.span(approval.expires_in)} more"),
        id=f"cover-{device}-{approval.id}",
    )


@frozen
class AnswerForm:
    id: str
    terms: str
    allow: bool
    lasts: float = 0.0

    def __attrs_post_init__(self) -> None:
        require(self.terms, "terms", "is empty")


async def answer(_: WebSite, mesh: AsyncMesh, request: AnswerForm) -> ActionResult:
    shown = PendingId(request.id, terms=request.terms)
    answered = await mesh.send(
        *answer_request(shown, Decision(request.allow, request.lasts), via())
    )
    return ActionResult(f"{'Approved' if request.allow else 'Denied'} on {answered.peers[0]}.")


@frozen
class RevokeApproval:
    id: str
    peer: str


async def revoke(_: WebSite, mesh: AsyncMesh, request: RevokeApproval) -> ActionResult:
    answered = await mesh.send(*answer_request(PendingId(request.id, request.peer), DENY, via()))
    if answered.offline:
        return ActionResult(f"Stored. It is revoked as soon as {request.peer} can be reached.")
    return ActionResult(f"Revoked on {request.peer}.")


PAGE: Final = Page(
    "Approvals",
    "M12 3l8 3v6c0 4.5-3.5 8-8 9-4.5-1-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
    show,
    [answer, revoke],
    badge=count,
)
