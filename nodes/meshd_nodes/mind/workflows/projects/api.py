"""The `project.*` methods."""

import posixpath
from functools import partial

from attrs import evolve

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.api import ConversationApi
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.calls import existing, look
from meshd_nodes.mind.workflows.places import current, shown
from meshd_nodes.mind.workflows.projects import documents
from meshd_nodes.mind.workflows.specs import begin, in_project
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.projects import AskProject, Named, Passages, Projects, SearchProject
from meshd_protocol.workflows.specs import Project


async def save(desk: ConversationApi, project: Project, _: ServerChannel) -> Project:
    place = await existing(desk.faculties, project.place)
    for folder in (*project.skills, *project.documents):
        await existing(desk.faculties, evolve(place, folder=posixpath.join(place.folder, folder)))
    return await definitions.save(desk.faculties.store, evolve(project, place=place))


async def remove(desk: ConversationApi, request: Named, _: ServerChannel) -> Project:
    return await definitions.remove(desk.faculties.store, Project, request.name)


async def list(desk: ConversationApi, _: Empty, __: ServerChannel) -> Projects:
    peers, found = desk.faculties.node.peers, definitions.every(desk.faculties.store, Project)
    return Projects([evolve(each, place=shown(peers, each.place)) for each in found])


async def search(desk: ConversationApi, request: SearchProject, _: ServerChannel) -> Passages:
    project = definitions.named(desk.faculties.store, Project, request.name)
    if not project.documents:
        raise MeshError(
            Code.INVALID, f"{project.name} has no documents. Add it again with --documents FOLDER."
        )
    read = partial(look, desk.faculties, current(desk.faculties.node.peers, project.place).device)
    return await documents.search(project, request.words, read)


async def ask(desk: ConversationApi, request: AskProject, channel: ServerChannel) -> Saved:
    return await begin(desk, request, channel, partial(in_project, desk, request.project))
