"""The `candidates.*` methods."""

import posixpath

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.workflows.calls import existing, look
from meshd_nodes.mind.workflows.candidates.attempts import Attempts
from meshd_nodes.mind.workflows.specs import begin, briefed, latest, terms_of
from meshd_protocol.conversation.requests import ByConversation, Saved, Send
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.candidates import (
    ByCandidate,
    Diff,
    Order,
    Ordered,
    Trial,
    Trials,
    Try,
)
from meshd_protocol.workflows.specs import Latest, Place, WorkflowSpec


async def start(desk: ConversationApi, request: Try, channel: ServerChannel) -> Saved:
    async def brief() -> WorkflowSpec:
        places = [await _repository(desk, place) for place in request.places]
        return WorkflowSpec("candidates", checks=request.checks, places=places, count=request.count)

    return await begin(desk, request, channel, brief)


async def order(desk: ConversationApi, request: Order, channel: ServerChannel) -> Saved:
    """It waits in the queue, so it never meets candidates that are still at work."""
    conversation = briefed(desk, request.conversation, "candidates")
    text = "Save the diffs that are left, and clean up."
    if number := request.apply:
        text = f"Apply candidate {number}."
        if not Attempts(desk.faculties.store, conversation).saved(number).changes:
            raise MeshError(Code.INVALID, f"Candidate {number} changed nothing.")
    place = request.place and await _repository(desk, request.place)
    ordered = Ordered(message=request.id, apply=number, place=place)
    send = Send(request.id, text, conversation.id)
    return await desk.accept(send, channel, before=[ordered], terms=terms_of(ordered))


async def show(desk: ConversationApi, request: ByConversation, _: ServerChannel) -> Trial:
    return _attempts(desk, request.conversation).trial(desk.faculties.node.peers)


async def diff(desk: ConversationApi, request: ByCandidate, _: ServerChannel) -> Diff:
    return Diff(_attempts(desk, request.conversation).saved(request.number).patch)


async def list(desk: ConversationApi, request: Latest, _: ServerChannel) -> Trials:
    found = latest(desk.faculties.store, "candidates", request.limit)
    return Trials([_attempts(desk, id).trial(desk.faculties.node.peers) async for id in found])


def _attempts(desk: ConversationApi, name: str) -> Attempts:
    return Attempts(desk.faculties.store, briefed(desk, name, "candidates"))


async def _repository(desk: ConversationApi, place: Place) -> Place:
    place = await existing(desk.faculties, place)
    head = posixpath.join(place.folder, ".git", "HEAD")
    try:
        await look(desk.faculties, place.device, "read_file", path=head)
    except MeshError as error:
        if error.code not in (Code.NOT_FOUND, Code.FAILED, Code.INVALID):
            raise
        raise MeshError(
            Code.INVALID,
            f"{place} has no .git folder. Name the top folder of a repository's main working tree.",
        ) from None
    return place
