"""The files that a Mind's model has delivered, to look at and to download."""

from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.client.artifacts import PREVIEWED, pieces_async, preview
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.downloads import image_type, link
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Page
from meshd_nodes.face.web.pages.minds import sheet_of_mind
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.prose import plain
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.messages.links import ById
from meshd_protocol.text import size_text
from meshd_protocol.workflows.artifacts import Artifact, ListArtifacts

_LARGEST_IMAGE: Final = 32 * 1024 * 1024


@frozen
class WhichArtifact:
    mind: str = "local"
    id: str = ""  # Empty for the list.


def show(screen: Screen, request: WhichArtifact) -> None:
    live = parts.live("artifacts", f"{request.mind}/{request.id}")
    if request.id:
        back = h("a.back", "← All artifacts", href=parts.route("artifacts", mind=request.mind))
        screen.fill("page", parts.sheet("Artifact", back, live))
        screen.poll("artifacts", partial(_one, screen, request, {}), every=2)
    else:
        sheet_of_mind(screen, "artifacts", request.mind, live)
        screen.poll("artifacts", partial(_list, screen, request.mind), every=2)


async def _list(screen: Screen, mind: str) -> Content:
    pager = Pager(screen, "artifacts", most=10_000)
    reply = await screen.mesh.send(methods.ARTIFACT_LIST, ListArtifacts(limit=pager.limit), mind)
    beyond = "Each conversation has links to its own."
    rows = pager.list(reply.artifacts, partial(_row, mind), beyond=beyond)
    return rows or parts.empty("No artifacts yet", "Ask in chat to have a file delivered.")


def _row(mind: str, each: Artifact) -> Content:
    return h(
        "a.item",
        h("strong.what", each.name),
        h("span.note", size_text(each.size)),
        h("span.about", parts.dotted(parts.moment(each.at), f"{each.device}:{each.path}")),
        id=f"artifact-{each.id}",
        href=parts.route("artifacts", mind=mind, id=each.id),
    )


async def _one(screen: Screen, which: WhichArtifact, previews: dict[str, Content]) -> Content:
    """One artifact's facts and preview. `previews` keeps that until it is delivered anew."""
    artifact = await screen.mesh.send(methods.ARTIFACT_FIND, ById(which.id), which.mind)
    url = link(screen, which.mind, artifact)
    conversation = parts.route("chat", mind=which.mind, id=artifact.conversation)
    if artifact.delivery not in previews:
        previews.clear()
        previews[artifact.delivery] = await _preview(screen, which.mind, artifact, url)
    card = h(
        "div.card",
        h("header", h("h2", artifact.name), h("a.button", "Download", href=url, download=True)),
        parts.facts(
            ("From", f"{artifact.device}:{artifact.path}"),
            ("Size", size_text(artifact.size)),
            ("Delivered", parts.dotted(parts.moment(artifact.at), f"version {artifact.version}")),
            ("Conversation", h("a", artifact.conversation, href=conversation)),
        ),
    )
    return card, previews[artifact.delivery]


async def _preview(screen: Screen, mind: str, artifact: Artifact, url: str) -> Content:
    if image_type(artifact.name) and artifact.size <= _LARGEST_IMAGE:
        return h("img.delivered", src=url, alt=artifact.name)
    start = b"".join([each async for each in pieces_async(screen.mesh, artifact, mind, PREVIEWED)])
    if (text := preview(artifact, start)) is None:
        return h("p.note", "There is no preview of this kind of file.")
    return h("pre.delivered", plain(text), tabindex=0)


PAGE: Final = Page("Artifacts", "M12 4v11M7.5 10.5L12 15l4.5-4.5M4 16v4h16v-4", show)
