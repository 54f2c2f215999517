"""Beginning and finding the conversations that have a brief."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

import trio
from attrs import evolve

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.calls import existing
from meshd_protocol.conversation.requests import Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import unstructure
from meshd_protocol.workflows.specs import Project, SpecSet, WorkflowSpec


class Beginning(Protocol):
    @property
    def send(self) -> Send: ...


async def begin(
    desk: ConversationApi,
    request: Beginning,
    channel: ServerChannel,
    brief: Callable[[], Awaitable[WorkflowSpec]],
) -> Saved:
    """A repeat is answered from the log, whatever has become of the folder since."""
    send = request.send
    if send.conversation:
        raise MeshError(Code.INVALID, "This starts a conversation, so 'send' cannot name one.")
    before = [] if desk.faculties.store.input(send.id) else [SpecSet(brief=await brief())]
    return await desk.accept(send, channel, before=before, terms=terms_of(request))


def terms_of(record: object) -> bytes:
    return hashlib.sha256(canonical(unstructure(record))).digest()


async def in_project(desk: ConversationApi, name: str) -> WorkflowSpec:
    project = definitions.named(desk.faculties.store, Project, name)
    place = await existing(desk.faculties, project.place)
    return WorkflowSpec(place=place, project=evolve(project, place=place))


def briefed(desk: ConversationApi, name: str, kind: str) -> Conversation:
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
