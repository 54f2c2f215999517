"""What the chat asks for again and again: devices, conversations and approvals."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup
from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.connection import DaemonConnection
from meshd_protocol.conversation.requests import Conversations, Summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import HandInbox, Inboxes
from meshd_protocol.wire.convert import structure

T = TypeVar("T")
_INTERVAL: Final = 2.0
_PATIENCE: Final = 10.0
_PAGE, _MOST = 50, 10_000


@frozen
class DeviceRow:
    name: str
    id: str
    paired: bool
    online: bool
    roles: list[str]
    problem: str


class Query(Generic[T]):
    """The latest answer. A failure is set beside it, and never takes its place."""

    def __init__(self, fetch: Callable[[AsyncMesh], Awaitable[T]]) -> None:
        self.value: T | None = None
        self.failure: MeshError | None = None
        self._fetch = fetch
        self._due = anyio.Event()

    def hurry(self) -> None:
        self._due.set()

    async def run(self, daemon: DaemonConnection, on_change: Callable[[], None]) -> None:
        while True:
            before, self._due = (self.value, str(self.failure)), anyio.Event()
            try:
                with anyio.fail_after(_PATIENCE):
                    self.value, self.failure = await self._fetch(daemon.mesh()), None
            except MeshError as error:
                self.failure = error
            except TimeoutError:
                self.failure = MeshError(Code.TIMED_OUT, "It does not answer.")
            if before != (self.value, str(self.failure)):
                on_change()
            with anyio.move_on_after(_INTERVAL):
                await self._due.wait()


class Polls:
    def __init__(self, daemon: DaemonConnection, on_change: Callable[[], None]) -> None:
        self.limit = _PAGE  # Of each Mind's conversations.
        self.conversations: dict[str, Query[list[Summary]]] = {}
        self._daemon = daemon
        self._on_change = on_change
        self._queries: list[Query[Any]] = []
        self._tasks: TaskGroup | None = None
        self.devices = self.watch(self._devices)
        self.inboxes = self.watch(_inboxes)

    def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        for query in self._queries:
            tasks.start_soon(query.run, self._daemon, self._on_change)

    def watch(self, fetch: Callable[[AsyncMesh], Awaitable[T]]) -> Query[T]:
        self._queries.append(query := Query(fetch))
        if self._tasks:  # Otherwise it begins with the survey.
            self._tasks.start_soon(query.run, self._daemon, self._on_change)
        return query

    def hurry(self) -> None:
        for query in self._queries:
            query.hurry()

    def list_more(self) -> None:
        self.limit = min(self.limit * 4, _MOST)
        self.hurry()

    def name_of(self, mind: str) -> str:
        return self.devices.value[0].name if mind == "local" and self.devices.value else mind

    async def _devices(self, mesh: AsyncMesh) -> list[DeviceRow]:
        """This device comes first."""
        own = await mesh.request("status")
        this = {**own, "paired": True, "online": True, "problem": " ".join(own["problems"])}
        peers = [structure(each, DeviceRow) for each in await mesh.peers()]
        minds = ["local"] * ("mind" in own["roles"])
        minds += (peer.name for peer in peers if peer.paired and "mind" in peer.roles)
        for mind in minds:
            if mind not in self.conversations:
                self.conversations[mind] = self.watch(partial(self._conversations, mind))
        return [structure(this, DeviceRow), *peers]

    async def _conversations(self, mind: str, mesh: AsyncMesh) -> list[Summary]:
        if any(peer.name == mind and not peer.online for peer in (self.devices.value or [])[1:]):
            raise MeshError(Code.UNREACHABLE, "It is out of reach.")  # Asking would dial it.
        reply = await mesh.request("conversation.list", {"limit": self.limit}, mind)
        return structure(reply, Conversations).conversations


async def _inboxes(mesh: AsyncMesh) -> list[HandInbox]:
    return structure(await mesh.request("approvals", {"polling": True}), Inboxes).hands
