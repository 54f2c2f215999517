"""The `project.*` methods."""

import posixpath
from functools import partial

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.workflows import definitions
from meshd_nodes.mind.workflows.browsing import BrowsingApi
from meshd_nodes.mind.workflows.places import current, shown
from meshd_nodes.mind.workflows.projects import documents
from meshd_nodes.mind.workflows.reader import Reader
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Saved
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.projects import (
    AskProject,
    EditProject,
    Named,
    Passages,
    Projects,
    SearchProject,
)
from meshd_protocol.workflows.specs import Project


class ProjectApi:
    """Stores projects by name, searches their documents, and starts a conversation in one."""

    def __init__(
        self, peers: Peers, store: Store, catalogue: Catalogue, reader: Reader, specs: Specs
    ) -> None:
        self._peers = peers
        self._store = store
        self._browsing = BrowsingApi(catalogue, reader)
        self._reader = reader
        self._specs = specs

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.PROJECT_SAVE, self.save)
        dispatcher.serve(methods.PROJECT_EDIT, self.edit)
        dispatcher.serve(methods.PROJECT_REMOVE, self.remove)
        dispatcher.serve(methods.PROJECT_LIST, self.list)
        dispatcher.serve(methods.PROJECT_SEARCH, self.search)
        dispatcher.serve(methods.PROJECT_ASK, self.ask)
        self._browsing.serve(dispatcher)

    async def save(self, project: Project, _: ServerChannel) -> Project:
        return await definitions.save(self._store, await self._checked(project))

    async def edit(self, request: EditProject, _: ServerChannel) -> Project:
        project = await self._checked(request.project)
        return await definitions.replace(self._store, request.before, project, self._shown)

    async def remove(self, request: Named, _: ServerChannel) -> Project:
        return await definitions.remove(self._store, Project, request.name)

    async def list(self, _: Empty, __: ServerChannel) -> Projects:
        return Projects([*map(self._shown, definitions.every(self._store, Project))])

    async def search(self, request: SearchProject, _: ServerChannel) -> Passages:
        project = definitions.named(self._store, Project, request.name)
        if not project.documents:
            raise MeshError(
                Code.INVALID,
                f"{project.name} has no documents. Edit it, or add it again with --documents.",
            )
        read = partial(self._reader.read, current(self._peers, project.place).device)
        return await documents.search(project, request.words, read)

    async def ask(self, request: AskProject, channel: ServerChannel) -> Saved:
        return await self._specs.begin(
            request, channel, partial(self._specs.in_project, request.project)
        )

    async def _checked(self, project: Project) -> Project:
        """The project as it is to be stored. Raises unless each of its folders can be read."""
        place = await self._reader.existing(project.place)
        for folder in (*project.skills, *project.documents):
            await self._reader.existing(evolve(place, folder=posixpath.join(place.folder, folder)))
        return evolve(project, place=place)

    def _shown(self, project: Project) -> Project:
        return evolve(project, place=shown(self._peers, project.place))
