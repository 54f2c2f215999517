"""Input and stops on their way to a Mind: saved first, then sent in order until acknowledged."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.inputs import sending
from meshd_nodes.face.chat.storage import Attached, ChatStorage, OpenConversation, Outgoing, Unsent
from meshd_nodes.face.connection import DaemonConnection
from meshd_protocol.conversation.requests import Saved, Send
from meshd_protocol.errors import Code, MeshError

_RETRY: Final = 0.5


class InputOutbox:
    """Sends requests to each Mind in order, and keeps each on disk until it is answered.

    It waits out a dropped link and a stopped daemon, and a new chat sends what an earlier one left.
    """

    # With a fresh place, and the conversation that it became.
    on_created: Callable[[OpenConversation, OpenConversation], None]
    # With the Mind's refusal, if there was one.
    on_settled: Callable[[Unsent, MeshError | None], None]

    def __init__(self, daemon: DaemonConnection, storage: ChatStorage) -> None:
        self.unsent = storage.unsent()
        self._daemon = daemon
        self._storage = storage
        self._busy: set[str] = set()

    def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        for each in self.unsent:
            self._wake(each.place.mind)

    def add(
        self, place: OpenConversation, request: Outgoing, files: Sequence[Attached] = ()
    ) -> None:
        number = max([time.time_ns(), *(each.number + 1 for each in self.unsent)])
        self.unsent.append(evolve(Unsent.of(number, place, request), files=[*files]))
        self._storage.save_unsent(self.unsent[-1])
        self._wake(place.mind)

    def _wake(self, mind: str) -> None:
        """Start a task for this Mind's requests, unless one runs."""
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
                    saved: Saved = await self._send(first)
                    self._move(first, OpenConversation(mind, saved.conversation))
            except MeshError as error:
                if error.code == Code.NO_DAEMON:
                    await anyio.sleep(_RETRY)
                    continue
                if not first.files or self._storage.is_kept(first):  # Or another chat has sent it.
                    refusal = error
            self.unsent.remove(first)
            self.on_settled(first, refusal)
            self._storage.forget(first)
            if not refusal:
                self._storage.discard(first.files)
        self._busy.discard(mind)

    async def _send(self, unsent: Unsent) -> Any:
        mesh, mind = self._daemon.mesh(), unsent.place.mind
        method, request = unsent.request()
        if isinstance(request, Send):
            files = [*map(self._storage.load, unsent.files)]
            return await mesh.send_until_answered(*sending(request, files), mind, reached=True)
        return await mesh.send_until_answered(method, request, mind, reached=True)

    def _move(self, first: Unsent, made: OpenConversation) -> None:
        """Address what was typed after `first` to the conversation that `first` has begun."""
        for index, each in enumerate(self.unsent):
            if each.place == first.place and each is not first:
                self.unsent[index] = evolve(each, place=made)
                self._storage.save_unsent(self.unsent[index])
        self.on_created(first.place, made)
