"""The chat page: its frame, and what a person can do in a conversation."""

import re
from functools import partial
from typing import Final, Literal

import anyio
from attrs import Factory, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.inputs import sending
from meshd_nodes.client.run import new_id
from meshd_nodes.face.excerpts import FIRST_EVENTS, Part
from meshd_nodes.face.pending import Decision, PendingCall
from meshd_nodes.face.pending import answer as answer_request
from meshd_nodes.face.web.acting import via
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import ActionResult, Page
from meshd_nodes.face.web.pages import attachments, minds, sidebar
from meshd_nodes.face.web.pages.conversation import (
    ConversationFollower,
    question_terms,
    send_button,
)
from meshd_nodes.face.web.pages.models import ModelPicker
from meshd_nodes.face.web.parts import empty, live, options, route, slot
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import (
    MODES,
    ByConversation,
    Compact,
    Drop,
    Mode,
    Send,
    SetMode,
    StopTurn,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import require

_SEND_TIMEOUT: Final = 5.0
_SLOWEST_LINK: Final = 25_000  # Bytes a second.


@frozen
class Where:
    """The route's parameters."""

    mind: str = "local"
    id: str = ""  # Empty for a new conversation.
    last: str = str(FIRST_EVENTS)  # About how many events to show.
    at: str = ""  # The event to open at, which a search has found. `last` are then those before it.
    later: str = str(FIRST_EVENTS)  # And these are after it.
    find: str = ""

    def __attrs_post_init__(self) -> None:
        require(re.fullmatch("[0-9a-f]*", self.id), "id", "is not a conversation's")
        for name in ("last", "later"):
            require(re.fullmatch("[1-9][0-9]{0,9}", getattr(self, name)), name, "is not a count")
        require(re.fullmatch("[0-9]{0,10}", self.at), "at", "is not an event's number")


def show(screen: Screen, request: Where) -> None:
    subject = f"{request.mind}/{request.id}"
    menu = h("button.menu", "☰", popovertarget="sidebar", aria_label="Conversations")
    reading = (
        live("instead", subject),
        slot("transcript", subject),
        slot("draft", subject, "div.answer"),
        live("questions", subject),
        slot("working", subject),
    )
    main = (
        h("header", menu, slot("head", subject)),
        slot("transcript-problem", subject, role="alert"),
        h(
            "div.scroller",
            h("div.column", reading),
            id="reading",
            data_follows=subject + request.at,
            tabindex=0,
        ),
        h(
            "div.dock",
            slot("tasks", subject),
            slot("queue", subject),
            _composer(screen, request, subject),
        ),
        slot("announcement", subject, "div.unseen", role="status"),
    )
    aside = h(
        "aside",
        sidebar.search_box(request.mind, request.id, request.find),
        live("conversations"),
        id="sidebar",
        popover=True,
        aria_label="Conversations",
    )
    screen.fill("page", h("div.chat", aside, h("section", main), id="chat"))
    models = ModelPicker(screen, request.mind)
    if request.id:
        part = Part(int(request.at or 0), int(request.last), int(request.later))
        conversation = ConversationFollower(screen, models, request.mind, request.id, part)
        screen.follow("transcript", conversation.follow)
        screen.follow("working", conversation.tick)
        screen.poll("questions", conversation.questions)
    else:
        _show_new(screen, request.mind)
    listing = sidebar.Sidebar(screen, request.mind, request.id, request.find)
    screen.poll("conversations", listing.draw, every=5 if request.find else 1)


def _show_new(screen: Screen, mind: str) -> None:
    if mind == "local":
        screen.poll("instead", partial(minds.instead_of_local, screen), every=2)
    screen.fill("head", h("h1", "New conversation", mind != "local" and f" on {mind}"))
    if not screen.operator:
        return screen.fill("transcript", empty("Choose a conversation to read"))
    about = "A model works on your devices, and each of them decides what may run there."
    screen.fill("transcript", empty("What do you want done?", about))
    modes = h("option", "mode: default", value=""), options(MODES, "")
    screen.fill("controls", (h("select", modes, name="mode", aria_label="Mode"), send_button()))


def _composer(screen: Screen, where: Where, subject: str) -> Content:
    if not screen.operator:
        return h("p.note", "You are an observer. You can read, and change nothing.")
    text = h("textarea", id="text", rows=1, placeholder="Ask in words…", aria_label="Message")
    return slot("unsent", "kept by the browser"), h(
        "form.composer",
        slot("attached", "kept by the browser", "ul.attachments", aria_label="Attached"),
        text,
        attachments.pickers(),
        slot("models", subject),
        slot("controls", subject),
        id="composer",
        data_mind=where.mind,
        data_conversation=where.id,
    )


@frozen
class InputForm:
    mind: str
    conversation: str
    id: str
    text: str
    mode: Literal["", Mode] = ""
    model: str = ""
    interject: bool = False
    retry: bool = False
    again: bool = False  # An earlier try may have been saved, so it cannot fail as never sent.
    files: list[attachments.Part] = Factory(list)
    data: bytes = b""


async def send(_: WebSite, mesh: AsyncMesh, request: InputForm) -> ActionResult:
    """Queue input. If the Mind does not answer in time, the browser sends it again."""
    message = Send(
        request.id,
        well_formed(request.text),
        request.conversation,
        interject=request.interject,
        mode=request.mode or None,
        model=request.model,
        attended=True,
        retry=request.retry,
    )
    outgoing = sending(message, attachments.split(request.files, request.data))
    with anyio.move_on_after(_SEND_TIMEOUT + len(request.data) / _SLOWEST_LINK):
        saved = await mesh.send_until_answered(*outgoing, request.mind, reached=request.again)
        opened = route("chat", mind=request.mind, id=saved.conversation)
        return ActionResult(go="" if request.conversation else opened)
    raise MeshError(Code.LINK_LOST, f"The Mind on {request.mind} is out of reach.")


@frozen
class OrderForm:
    mind: str
    conversation: str
    value: str = ""  # The turn to stop, or the input to drop.


@frozen
class ModeForm:
    mind: str
    conversation: str
    value: Mode


async def stop(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.MIND_STOP, StopTurn(request.conversation, request.value), request.mind)


@frozen
class OptionForm:
    mind: str
    conversation: str
    text: str
    once: str


async def choose(site: WebSite, mesh: AsyncMesh, request: OptionForm) -> ActionResult:
    """Answer the model's question with one of its options."""
    answer = InputForm(request.mind, request.conversation, request.once, request.text)
    return await send(site, mesh, answer)


async def resume(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.MIND_RESUME, ByConversation(request.conversation), request.mind)


async def drop(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.MIND_DROP, Drop(request.conversation, request.value), request.mind)


async def mode(_: WebSite, mesh: AsyncMesh, request: ModeForm) -> None:
    await mesh.send(methods.MIND_MODE, SetMode(request.conversation, request.value), request.mind)


async def compact(_: WebSite, mesh: AsyncMesh, request: OrderForm) -> None:
    await mesh.send(methods.MIND_COMPACT, Compact(new_id(), request.conversation), request.mind)


@frozen
class AnswerInChat:
    mind: str
    terms: str
    allow: bool
    lasts: float = 0.0


async def answer(_: WebSite, mesh: AsyncMesh, request: AnswerInChat) -> None:
    """Answer the conversation's pending call whose card had these terms."""
    for question in (await mesh.send(methods.MIND_QUESTIONS, Empty(), request.mind)).questions:
        if question_terms(question) == request.terms:
            call = PendingCall.of_question(question, request.mind)
            await mesh.send(*answer_request(call, Decision(request.allow, request.lasts), via()))
            return
    raise MeshError(Code.DECIDED, "That call no longer waits as it was shown. Nothing was signed.")


PAGE: Final = Page(
    "Chat",
    "M5 4h14a2 2 0 0 1 2 2v9a2 2 0 0 1-2 2h-8l-5 4v-4H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2z",
    show,
    [send, attachments.convert, choose, stop, resume, drop, mode, compact, answer],
)
