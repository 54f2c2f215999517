"""What the reports have in common."""

from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.changes import review_all
from meshd_nodes.face.text.workflows import state_of
from meshd_nodes.face.web import parts, run_log
from meshd_nodes.face.web.log_view import log_view
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.pages.changes import files_of
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import StopTurn
from meshd_protocol.workflows.candidates import Trial
from meshd_protocol.workflows.missions import CheckOutcome, Mission
from meshd_protocol.workflows.teams import TeamRun

CHANGES: Final = "Changes and undo"
Kept = dict[object, Content]  # What a report has drawn once, and need not ask for again.


def outcome(
    mind: str, work: Mission | Trial | TeamRun, about: str, *more: Content, buttons: Content
) -> Content:
    """The card at the top: what the work is, how it stands, and what can be done with it."""
    label, kind = ("Answer", ".primary") if work.questions else ("Open its conversation", "")
    link = h(f"a.button{kind}", label, href=parts.route("chat", mind=mind, id=work.id))
    changes = h("a.button", CHANGES, href=parts.route("changes", mind=mind, id=work.id))
    return h(
        "div.card",
        h("h2", work.title),
        h("div.standing", parts.badge(state_of(work)), h("span", about)),
        more,
        h("div.buttons", link, changes, buttons),
        id="outcome",
    )


def check_row(
    screen: Screen, mind: str, device: str, check: CheckOutcome, controls: Content = None
) -> Content:
    """It opens to its output and its `controls`, and is open if it has failed."""
    line = h("code.what", parts.verbatim(check.command)), parts.badge(check.standing)
    if not (check.text or controls):
        return h("div.item", line)
    download = run_log.link(screen, device, check.run, mind)
    inside = h("div", check.text and log_view(check.text, download), controls)
    return h("details", h("summary.item", line), inside, open=check.standing == "failed")


async def diff(screen: Screen, mind: str, id: str, kept: Kept, step: object) -> Content:
    """All that a conversation has changed. The Hands are asked only at a new `step`."""
    if step not in kept:
        shown = await review_all(screen.mesh, mind, id)
        kept.clear()
        kept[step] = parts.problem(shown) if isinstance(shown, str) else files_of(screen, shown)
    return h("h2", "Diff"), kept[step]


@frozen
class WhichWork:
    mind: str
    id: str


async def pause(_: WebSite, mesh: AsyncMesh, request: WhichWork) -> None:
    await mesh.send(methods.MIND_STOP, StopTurn(request.id), request.mind)
