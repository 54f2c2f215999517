"""Beginning and finding the conversations that have a brief."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

import trio
from attrs import evolve

from meshd_nodes.mesh.connection import Serving
from meshd_nodes.mind.conversation import Conversation
from meshd_nodes.mind.desk import Desk
from meshd_nodes.mind.store import Store
from meshd_nodes.mind.work import definitions
from meshd_nodes.mind.work.errands import existing
from meshd_protocol.codec import canonical
from meshd_protocol.conversation import Saved, Send
from meshd_protocol.convert import unstructure
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.work import Brief, Briefed, Project


class Beginning(Protocol):
    @property
    def send(self) -> Send: ...


async def begin(
    desk: Desk, request: Beginning, channel: Serving, brief: Callable[[], Awaitable[Brief]]
) -> Saved:
    """A repeat is answered from the log, whatever has become of the folder since."""
    send = request.send
    if send.conversation:
        raise MeshError(Code.INVALID, "This starts a conversation, so 'send' cannot name one.")
    before = [] if desk.faculties.store.input(send.id) else [Briefed(brief=await brief())]
    return await desk.accept(send, channel, before=before, terms=terms_of(request))


def terms_of(record: object) -> bytes:
    return hashlib.sha256(canonical(unstructure(record))).digest()


async def in_project(desk: Desk, name: str) -> Brief:
    project = definitions.named(desk.faculties.store, Project, name)
    place = await existing(desk.faculties, project.place)
    return Brief(place=place, project=evolve(project, place=place))


def briefed(desk: Desk, name: str, kind: str) -> Conversation:
    """`last` is the latest of this kind."""
    store = desk.faculties.store
    if name.strip().lower() == "last":
        name = next((id for id, brief in store.briefs() if brief.kind == kind), name)
    conversation = desk.find(name)
    if (brief := store.brief(conversation.id)) and brief.kind == kind:
        return conversation
    raise MeshError(
        Code.NOT_FOUND, f"'{name:.70}' is not among those that `meshd {kind} list` shows."
    )


async def latest(store: Store, kind: str, limit: int) -> AsyncIterator[str]:
    for id, brief in store.briefs():
        if brief.kind == kind:
            yield id
            if not (limit := limit - 1):
                return
        await trio.lowlevel.checkpoint()
