"""The Mind as a role. Until it has work, this is all of it that is loaded."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib import import_module
from typing import TYPE_CHECKING, Any, Final

import structlog
import trio

from meshd_nodes.home import Home
from meshd_nodes.mesh.device import Grants
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.artifacts import serve_artifacts
from meshd_nodes.mind.log.schema import BUSY, open_database
from meshd_nodes.mind.models import Models
from meshd_nodes.mind.settings import MindSettings
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Questions
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty

if TYPE_CHECKING:
    from meshd_nodes.mind.api import ConversationApi

log = structlog.get_logger()

# Each is served by the method of `ConversationApi` that has the last word of its name.
_SERVED: Final[tuple[methods.Method[Any, Any], ...]] = (
    *(methods.MIND_LIST, methods.MIND_SEARCH, methods.MIND_SUBSCRIBE, methods.MIND_CREATE),
    *(methods.MIND_SEND, methods.MIND_COMPACT, methods.MIND_STOP, methods.MIND_RESUME),
    *(methods.MIND_DROP, methods.MIND_MODE, methods.MIND_DECIDE),
)
# `mission.start` is served by `start` in workflows/mission/api.py, and so on.
_WORK: Final = {
    "mission": "mission",
    "project": "projects",
    "team": "teams",
    "candidates": "candidates",
    "agent": "agents",
}


class Mind:
    def __init__(
        self,
        node: Node,
        grants: Grants,
        settings: Callable[[], MindSettings],
        nursery: trio.Nursery,
        resources: ExitStack,
        models: Callable[[Home], Models] = Models,
    ) -> None:
        self._parts = (node, grants, settings, nursery, resources, models)
        self._path = node.device.home.path("mind.db")
        self._disk = node.device.disk
        self._desk: ConversationApi | None = None
        for method in _SERVED:
            node.dispatcher.serve(method, self._handler(method.name.rpartition(".")[2]))
        serve_artifacts(node.dispatcher, self)
        node.dispatcher.serve(methods.MIND_QUESTIONS, self._questions)
        for name, method in methods.METHODS.items():
            if name.partition(".")[0] in _WORK:
                node.dispatcher.serve(method, self._work_handler(*name.split(".")))

    @property
    def desk(self) -> "ConversationApi":
        """Its first use loads the Mind, and takes up what the last daemon left unfinished."""
        if self._desk is None:
            from meshd_nodes.mind.api import ConversationApi
            from meshd_nodes.mind.faculties import Faculties

            self._desk = ConversationApi(Faculties(self._path, *self._parts))
            self._desk.faculties.loops.recover()
        return self._desk

    @property
    def active(self) -> int:
        return self._desk.faculties.loops.active if self._desk else 0

    async def start(self) -> None:
        try:
            if os.path.exists(self._path) and self._has_unfinished_work():
                _ = self.desk
        except MeshError as error:  # The other roles go on, and each Face is told the same.
            log.error("the Mind cannot start", cause=error.message)

    async def stop(self) -> None:
        if self._desk:
            await self._desk.faculties.loops.close()

    def _has_unfinished_work(self) -> bool:
        with closing(open_database(self._path, self._disk)) as database:
            return bool(database.read(BUSY))

    def _handler(self, name: str) -> Callable[[Any, ServerChannel], Any]:
        return lambda request, channel: getattr(self.desk, name)(request, channel)

    def _work_handler(self, part: str, name: str) -> Callable[[Any, ServerChannel], Any]:
        module = f"meshd_nodes.mind.workflows.{_WORK[part]}.api"
        return lambda *asked: getattr(import_module(module), name)(self.desk, *asked)

    async def _questions(self, _: Empty, __: ServerChannel) -> Questions:
        return Questions(self._desk.faculties.inbox.waiting() if self._desk else [])
