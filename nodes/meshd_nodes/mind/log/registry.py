"""Finding, opening and creating conversations."""

import hashlib
import re
from weakref import WeakValueDictionary

from meshd_nodes.mesh.device import Device
from meshd_nodes.mind.log.conversation import Conversation, deleted
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Created
from meshd_protocol.conversation.state import Head
from meshd_protocol.errors import Code, MeshError


def conversation_id(request: str) -> str:
    """The id of the conversation that a request creates, so that a repeat finds the same one."""
    return hashlib.sha256(request.encode()).hexdigest()[:12]


class ConversationRegistry:
    """Gives out one `Conversation` for each id, so that each log has a single writer."""

    def __init__(self, store: Store, device: Device) -> None:
        self._store = store
        self._device = device
        self._open = WeakValueDictionary[str, Conversation]()

    def open(self, id: str) -> Conversation:
        self._store.open()  # First, because recovery may open this conversation too.
        if (conversation := self._open.get(id)) is None:
            conversation = self._open[id] = Conversation(self._store, self._device.id, id)
        return conversation

    def create(self, request: str, created: Created) -> Conversation:
        """Create the conversation for that request's id, unless it exists."""
        self.check_not_deleted(request)
        conversation = self.open(conversation_id(request))
        if not conversation.head.seq:
            conversation.append(created)
        return conversation

    def check_not_deleted(self, request: str) -> None:
        """Refuse the repeat of a request that a deleted conversation had, lest it run again."""
        if self._store.is_deleted(conversation_id(request)):
            text = f"The id '{request}' was used in a conversation that was deleted. Use a new one."
            raise MeshError(Code.CONFLICT, text)

    def head(self, id: str) -> Head:
        conversation = self._open.get(id)
        return conversation.head if conversation else self._store.head(id)

    def in_memory(self) -> list[Conversation]:
        """Those that something holds, which includes all that have a turn or a run going."""
        return list(self._open.values())

    def find(self, name: str) -> Conversation:
        """The conversation with that id or start of an id, or the one that `last` means."""
        start = name.strip().lower()
        if start == "last":
            ids = self._store.last()
        else:
            ids = self._store.starting_with(start) if re.fullmatch("[0-9a-f]+", start) else []
        if len(ids) > 1:
            raise MeshError(
                Code.AMBIGUOUS, f"Several conversations start with '{start}'. Give more."
            )
        if not ids and self._store.is_deleted(start):
            raise deleted(start)
        if not ids:
            raise MeshError(
                Code.NOT_FOUND,
                f"{self._device.name} has no conversation '{name:.70}'. "
                "`meshd history` lists them.",
            )
        conversation = self.open(ids[0])
        if self._store.is_deleted(root := conversation.head.root or conversation.id):
            raise deleted(root)
        return conversation

    def find_root(self, name: str) -> Conversation:
        """`find`, but a subtask is refused."""
        conversation = self.find(name)
        if root := conversation.head.root:
            raise MeshError(Code.INVALID, f"That is a subtask. Use its conversation, {root}.")
        return conversation
