"""What all of a Mind's conversations share."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import trio

from meshd_nodes.home import Home
from meshd_nodes.mesh.device import Grants
from meshd_nodes.mesh.node import Node
from meshd_nodes.mind.approvals.inbox import ApprovalInbox
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.mind.hands.catalogue import Catalogue
from meshd_nodes.mind.hands.runs import Runs
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.schema import open_database
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import Models
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.turns.loops import Loops
from meshd_protocol.conversation.events import Created
from meshd_protocol.conversation.state import Head
from meshd_protocol.messages.links import FaceGrant

if TYPE_CHECKING:
    from meshd_nodes.mind.workflows.agents.worker import Worker


class Faculties:
    def __init__(
        self,
        path: str,
        node: Node,
        grants: Grants,
        settings: Callable[[], MindSettings],
        nursery: trio.Nursery,
        resources: ExitStack,
        models: Callable[[Home], Models],
    ) -> None:
        self.store = Store(resources.enter_context(closing(open_database(path, node.device.disk))))
        self.node = node
        self.settings = settings
        self.nursery = nursery
        self.models = models(node.device.home)
        self.catalogue = Catalogue(node, nursery)
        self.runs = Runs(node, nursery)
        self.artifacts = ArtifactStore(node.device.home, node.device.disk, resources)
        self.workers: dict[object, Worker] = {}
        self.inbox = ApprovalInbox()
        self.loops = Loops(self)
        self.time_to_stop = node.device.limits.kill_grace_seconds + 2
        self._grants = grants
        self._open = WeakValueDictionary[str, Conversation]()
        node.on_unpair.append(self.loops.stop_peer)
        grants.on_change.append(self.loops.grants_changed.announce)

    def open(self, id: str) -> Conversation:
        if (conversation := self._open.get(id)) is None:
            conversation = self._open[id] = Conversation(self.store, self.node.device.id, id)
        return conversation

    def create(self, request: str, created: Created) -> Conversation:
        """Its id follows from the request's, so a repeated request finds it."""
        conversation = self.open(self.id_for(request))
        if not conversation.head.seq:
            conversation.append(created)
        return conversation

    def id_for(self, request: str) -> str:
        return hashlib.sha256(request.encode()).hexdigest()[:12]

    def head(self, id: str) -> Head:
        conversation = self._open.get(id)
        return conversation.head if conversation else self.store.head(id)

    def names_of(self, device: str) -> tuple[str, ...]:
        """All that a device goes by in a deny rule."""
        hand = self.node.peers.named(device)
        return hand.name, hand.id, self.node.peers.target_name(hand.id)

    def in_memory(self) -> list[Conversation]:
        return list(self._open.values())

    async def grant_of(self, device: str) -> FaceGrant:
        if device == self.node.device.id:
            return "operator"
        return (await self._grants.of(device)).face if self.node.peers.get(device) else "none"
