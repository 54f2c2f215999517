"""What the chat asks for again and again: devices, conversations and approvals."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, TypeVar

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.polling import Absences, Poll, Poller
from meshd_nodes.face.text.cuts import Window
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ListConversations, Summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import HandInbox, ListApprovals
from meshd_protocol.messages.links import Empty

T = TypeVar("T")
_INTERVAL: Final = 2.0
_QUERY_TIMEOUT: Final = 10.0


@frozen
class DeviceRow:
    """What the chat uses of a device. Other changes to it then cause no redraw."""

    name: str
    id: str
    paired: bool
    online: bool
    roles: list[str]
    problem: str


class ChatPolls(Poller):
    """The chat's polls: the devices, the pending calls, and each Mind's conversations.

    `on_return` hears the name of a device that is back within reach, or "" for its own daemon.
    """

    def __init__(
        self,
        daemon: DaemonConnection,
        on_change: Callable[[], None],
        on_return: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.windows = defaultdict[str, Window](lambda: Window(most=10_000))  # By Mind.
        self.conversations: dict[str, Poll[list[Summary]]] = {}
        self._daemon = daemon
        self._on_change = on_change
        self._absences = Absences(on_return)
        self.devices = self.watch(self._devices, self._devices_changed)
        self.inboxes = self.watch(_inboxes)

    def watch(
        self, fetch: Callable[[AsyncMesh], Awaitable[T]], changed: Callable[[], None] | None = None
    ) -> Poll[T]:
        """Keep the answer to a query current, and have the chat redrawn when it changes."""
        changed = changed or self._on_change
        return self.add(
            Poll(lambda: fetch(self._daemon.mesh()), changed, _INTERVAL, _QUERY_TIMEOUT)
        )

    def name_of(self, mind: str) -> str:
        """A Mind's name for a person, which is this device's name for "local"."""
        return self.devices.value[0].name if mind == "local" and self.devices.value else mind

    def _devices_changed(self) -> None:
        peers = {each.name: each.online for each in self.devices.value or ()}
        self._absences.hear({**peers, "": not self.devices.failure})
        self._on_change()

    async def _devices(self, mesh: AsyncMesh) -> list[DeviceRow]:
        """This device and then its peers. It starts a poll for each Mind that is new."""
        own = await mesh.send(methods.STATUS, Empty())
        peers = [
            DeviceRow(peer.name, peer.id, peer.paired, peer.online, peer.roles, peer.problem)
            for peer in (await mesh.send(methods.PEERS, Empty())).peers
        ]
        minds = ["local"] if "mind" in own.roles else []
        minds += (peer.name for peer in peers if peer.paired and "mind" in peer.roles)
        for mind in minds:
            if mind not in self.conversations:
                self.conversations[mind] = self.watch(partial(self._conversations, mind))
        return [DeviceRow(own.name, own.id, True, True, own.roles, " ".join(own.problems)), *peers]

    async def _conversations(self, mind: str, mesh: AsyncMesh) -> list[Summary]:
        if any(peer.name == mind and not peer.online for peer in (self.devices.value or [])[1:]):
            raise MeshError(Code.UNREACHABLE, "It is out of reach.")  # Asking would dial it.
        latest = ListConversations(self.windows[mind].limit)
        return (await mesh.send(methods.MIND_LIST, latest, mind)).conversations


async def _inboxes(mesh: AsyncMesh) -> list[HandInbox]:
    return (await mesh.send(methods.APPROVALS, ListApprovals(polling=True))).hands
