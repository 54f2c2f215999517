"""A team at work: how each agent stands, what it has changed, and what it reports."""

from meshd_nodes.face.text.workflows import part_state, part_text, parts_text
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.pages.workflow_reports import shared
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.workflows.teams import Part


async def report(screen: Screen, mind: str, id: str, kept: shared.Kept) -> Content:
    run = await screen.mesh.send(methods.TEAM_SHOW, ByConversation(id), mind)
    may_stop = screen.operator and run.state == "running"
    stop = may_stop and parts.button("Stop", "work.pause", mind=mind, id=run.id)
    step = (run.state, run.spent, *(part.state for part in run.parts))
    return (
        shared.outcome(mind, run, parts_text(run), parts.problem(run.error), buttons=stop),
        [_part(mind, part) for part in run.parts],
        await shared.diff(screen, mind, run.id, kept, step),
    )


def _part(mind: str, part: Part) -> Content:
    steps = part.subtask and h(
        "a", "Its steps", href=parts.route("chat", mind=mind, id=part.subtask)
    )
    return h(
        "div.card",
        h("header", h("h2", part.agent), parts.badge(part_state(part))),
        h("p.note", parts.dotted(part_text(part), steps)),
        parts.problem(part.error),
        part.report and h("blockquote", parts.long_text(part.report)),
        id=f"part-{part.agent}",
    )
