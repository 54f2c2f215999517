"""Input and stops on their way to a Mind: saved first, then sent in order until acknowledged."""

import time
from collections.abc import Callable
from typing import Any, Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.conversation import RetriedRequest
from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation, Unsent
from meshd_nodes.face.connection import DaemonConnection
from meshd_protocol.errors import Code, MeshError

_RETRY: Final = 0.5


class InputOutbox:
    on_created: Callable[
        [OpenConversation, OpenConversation], None
    ]  # A fresh place, and the conversation it became.
    on_settled: Callable[[Unsent, MeshError | None], None]

    def __init__(self, daemon: DaemonConnection, keeping: ChatStorage) -> None:
        self.unsent = keeping.unsent()
        self._daemon = daemon
        self._keeping = keeping
        self._busy: set[str] = set()

    def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        for each in self.unsent:
            self._wake(each.place.mind)

    def add(self, place: OpenConversation, method: str, **body: Any) -> None:
        number = max([time.time_ns(), *(each.number + 1 for each in self.unsent)])
        self.unsent.append(Unsent(number, place, method, body))
        self._keeping.save_unsent(self.unsent[-1])
        self._wake(place.mind)

    def _wake(self, mind: str) -> None:
        if mind not in self._busy:
            self._busy.add(mind)
            self._tasks.start_soon(self._send_all, mind)

    async def _send_all(self, mind: str) -> None:
        while first := next((each for each in self.unsent if each.place.mind == mind), None):
            refusal = None
            try:
                if first.place.conversation:
                    await self._send(first)
                elif first.method == "send":  # If that was refused, there is nothing to stop.
                    self._move(
                        first, OpenConversation(mind, (await self._send(first))["conversation"])
                    )
            except MeshError as error:
                if error.code == Code.NO_DAEMON:
                    await anyio.sleep(_RETRY)
                    continue
                refusal = error
            self.unsent.remove(first)
            self.on_settled(first, refusal)
            self._keeping.forget(first)
        self._busy.discard(mind)

    async def _send(self, unsent: Unsent) -> Any:
        mesh, place = self._daemon.mesh(), unsent.place
        body = {**unsent.body, "conversation": place.conversation}
        request = (f"conversation.{unsent.method}", body, place.mind)
        return await mesh.result(mesh.act(RetriedRequest, mesh.session, *request, reached=True))

    def _move(self, first: Unsent, made: OpenConversation) -> None:
        """What was typed after `first` belongs in the conversation that it has begun."""
        for index, each in enumerate(self.unsent):
            if each.place == first.place and each is not first:
                self.unsent[index] = evolve(each, place=made)
                self._keeping.save_unsent(self.unsent[index])
        self.on_created(first.place, made)
