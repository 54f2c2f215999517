"""Schedules and monitors. Until there is one, this is all of them that is loaded."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Final

import trio

from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.mind import Mind
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.workflows.schedules import Schedules

if TYPE_CHECKING:
    from meshd_nodes.mind.schedules.api import ScheduleApi

# Each is served by the method of `ScheduleApi` that has the last word of its name.
_SERVED: Final[tuple[methods.Method[Any, Any], ...]] = (
    *(methods.SCHEDULE_ADD, methods.SCHEDULE_SHOW, methods.SCHEDULE_PAUSE),
    *(methods.SCHEDULE_RESUME, methods.SCHEDULE_REMOVE),
)


class Scheduling:
    active: Final = 0  # A firing's work is counted where it runs, and a restart finds it again.

    def __init__(self, node: Node, mind: Mind, nursery: trio.Nursery, resources: ExitStack) -> None:
        self._parts = (node, mind, nursery, resources)
        self._path = node.device.home.path("schedules.db")
        self._planner: ScheduleApi | None = None
        for method in _SERVED:
            node.dispatcher.serve(method, self._handler(method.name.rpartition(".")[2]))
        node.dispatcher.serve(methods.SCHEDULE_LIST, self._list)

    async def start(self) -> None:
        self.problems()  # It loads them. If that fails, the other roles go on.

    async def stop(self) -> None:
        if self._planner:
            self._planner.clock.stop()

    def problems(self) -> list[str]:
        try:
            return self._loaded().problems() if os.path.exists(self._path) else []
        except MeshError as error:
            return [f"No schedule can fire. {error}"]

    def _loaded(self) -> "ScheduleApi":
        if self._planner is None:
            from meshd_nodes.mind.schedules.api import ScheduleApi

            self._planner = ScheduleApi(self._path, *self._parts)
        return self._planner

    def _handler(self, name: str) -> Callable[[Any, ServerChannel], Any]:
        return lambda request, channel: getattr(self._loaded(), name)(request, channel)

    async def _list(self, _: Empty, channel: ServerChannel) -> Schedules:
        return Schedules(self._loaded().listed(channel) if os.path.exists(self._path) else [])
