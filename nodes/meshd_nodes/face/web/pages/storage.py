"""What takes room on this device, and renaming or deleting one conversation."""

from functools import partial
from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text import storage as text
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.paging import Pager
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation, SetTitle
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.storage import ConversationSize, Free, Freeable, StoredPart
from meshd_protocol.text import size_text, well_formed
from meshd_protocol.workflows.specs import Latest

_EVERY: Final = 60.0  # Measuring reads all that is stored.


@frozen
class Which:
    mind: str = "local"
    id: str = ""  # Of a conversation. Empty for the whole device.


def show(screen: Screen, request: Which) -> None:
    if request.id:
        chat = parts.route("chat", mind=request.mind, id=request.id)
        live = parts.live("holdings", f"{request.mind}/{request.id}")
        screen.fill("page", parts.sheet("Conversation", h("a.back", "← Back", href=chat), live))
        screen.poll("holdings", partial(_one, screen, request), every=10)
    else:
        screen.fill("page", parts.sheet("Storage", parts.live("usage"), parts.live("largest")))
        screen.poll("usage", partial(_usage, screen), every=_EVERY)
        screen.poll("largest", partial(_largest, screen), every=_EVERY)


async def _usage(screen: Screen) -> Content:
    usage = await screen.mesh.send(methods.STORAGE_SHOW, Empty())
    total, left = size_text(sum(part.size for part in usage.parts)), size_text(usage.available)
    peers = (await screen.mesh.send(methods.PEERS, Empty())).peers
    hands = ", ".join(peer.name for peer in peers if peer.paired and "hand" in peer.roles)
    elsewhere = (
        f"The output of runs on {hands}, and what undo needs there, is not counted here. "
        "Only that device can show and free it: on its own Storage page, or with ",
        h("code", "meshd storage"),
        ".",
    )
    return (
        h("p.note", f"meshd takes {total} on this device, whose disk has {left} free."),
        h("div.list", [_part(screen, part) for part in usage.parts]),
        hands and h("p.note", elsewhere, id="elsewhere"),
    )


def _part(screen: Screen, part: StoredPart) -> Content:
    question = next((words for name, words in text.FREEING.items() if name == part.name), "")
    free = parts.asking_button("Free", question, "storage.free", part=part.name)
    return h(
        "div.item",
        h("div", h("strong", size_text(part.size)), h("p.note", part.about)),
        bool(screen.operator and question and part.size) and free,
        id=f"part-{part.name}",
    )


async def _largest(screen: Screen) -> Content:
    if "mind" not in (await screen.mesh.send(methods.STATUS, Empty())).roles:
        return None
    pager = Pager(screen, "largest", 30)
    sizes = await screen.mesh.send(methods.MIND_SIZES, Latest(pager.limit))
    rows = pager.list(sizes.largest, _conversation, total=sizes.count)
    return rows and (h("h2", "The largest conversations"), rows), h("p.note", text.retention(sizes))


def _conversation(each: ConversationSize) -> Content:
    return h(
        "a.item",
        h("strong.what", each.title or "Untitled"),
        h("span.note", size_text(each.size)),
        h("span.about", parts.moment(each.updated)),
        id=f"size-{each.id}",
        href=parts.route("storage", id=each.id),
    )


async def _one(screen: Screen, which: Which) -> Content:
    held = await screen.mesh.send(methods.MIND_HOLDINGS, ByConversation(which.id), which.mind)
    to = {"mind": which.mind, "conversation": held.id}
    title = h("input", name="title", value=held.title, required=True, aria_label="Title", id="name")
    form = h(
        "form.filters.task", title, h("button", "Rename"), **parts.doing("storage.rename", **to)
    )
    delete = parts.asking_button("Delete", text.question(held), "storage.delete", "danger", **to)
    return h(
        "div.card",
        h("h2", held.title or "Untitled"),
        parts.facts(("Subtasks", str(held.subtasks)), ("Artifacts", str(held.artifacts))),
        screen.operator and form,
    ), screen.operator and h(
        "div.card",
        h("header", h("h2", "Delete it"), delete),
        h("p.note", "Its words, images, artifacts and subtasks are erased from its Mind's disk."),
        [h("p.note", line) for line in text.aftermath(held)],
    )


@frozen
class FreeForm:
    part: Freeable


async def free(_: WebSite, mesh: AsyncMesh, request: FreeForm) -> ActionResult:
    await mesh.send(methods.STORAGE_FREE, Free(request.part))
    return ActionResult(say="Freed.")


@frozen
class ConversationForm:
    mind: str
    conversation: str
    title: str = ""


async def rename(_: WebSite, mesh: AsyncMesh, request: ConversationForm) -> ActionResult:
    titled = SetTitle(request.conversation, well_formed(request.title))
    await mesh.send(methods.MIND_RENAME, titled, request.mind)
    return ActionResult(go=parts.route("chat", mind=request.mind, id=request.conversation))


@frozen
class _Deleted(ActionResult):
    deleted: str = ""  # The conversation, of which deletion.js then keeps nothing.


async def delete(_: WebSite, mesh: AsyncMesh, request: ConversationForm) -> ActionResult:
    await mesh.send(methods.MIND_DELETE, ByConversation(request.conversation), request.mind)
    after = (
        parts.route("storage")
        if request.mind == "local"
        else parts.route("chat", mind=request.mind)
    )
    return _Deleted("The conversation is deleted.", after, request.conversation)


PAGE: Final = Page(
    "Storage",
    "M4 6c0-4 16-4 16 0v12c0 4-16 4-16 0zM4 6c0 4 16 4 16 0M4 12c0 4 16 4 16 0",
    show,
    [free, rename, delete],
)
