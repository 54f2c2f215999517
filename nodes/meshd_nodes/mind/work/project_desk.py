"""The `project.*` methods."""

import posixpath
from functools import partial

from attrs import evolve

from meshd_nodes.mesh.connection import Serving
from meshd_nodes.mind.desk import Desk
from meshd_nodes.mind.work import definitions, documents
from meshd_nodes.mind.work.briefs import begin, in_project
from meshd_nodes.mind.work.errands import existing, look
from meshd_nodes.mind.work.places import current, shown
from meshd_protocol.conversation import Saved
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages import Empty
from meshd_protocol.projects import AskProject, Named, Passages, Projects, SearchProject
from meshd_protocol.work import Project


async def save(desk: Desk, project: Project, _: Serving) -> Project:
    place = await existing(desk.faculties, project.place)
    for folder in (*project.skills, *project.documents):
        await existing(desk.faculties, evolve(place, folder=posixpath.join(place.folder, folder)))
    return await definitions.save(desk.faculties.store, evolve(project, place=place))


async def remove(desk: Desk, request: Named, _: Serving) -> Project:
    return await definitions.remove(desk.faculties.store, Project, request.name)


async def list(desk: Desk, _: Empty, __: Serving) -> Projects:
    peers, found = desk.faculties.node.peers, definitions.every(desk.faculties.store, Project)
    return Projects([evolve(each, place=shown(peers, each.place)) for each in found])


async def search(desk: Desk, request: SearchProject, _: Serving) -> Passages:
    project = definitions.named(desk.faculties.store, Project, request.name)
    if not project.documents:
        raise MeshError(
            Code.INVALID, f"{project.name} has no documents. Add it again with --documents FOLDER."
        )
    read = partial(look, desk.faculties, current(desk.faculties.node.peers, project.place).device)
    return await documents.search(project, request.words, read)


async def ask(desk: Desk, request: AskProject, channel: Serving) -> Saved:
    return await begin(desk, request, channel, partial(in_project, desk, request.project))
