"""The `artifact.*` methods."""

from contextlib import closing

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_protocol import methods
from meshd_protocol.messages.links import ById, Empty
from meshd_protocol.wire.streams import STDOUT, Sender
from meshd_protocol.workflows.artifacts import (
    Artifact,
    Artifacts,
    ArtifactStart,
    ListArtifacts,
    ReadArtifact,
    StartDigest,
)


class ArtifactApi:
    """Lists, reads and removes artifacts. It takes the same grants as conversations do."""

    def __init__(self, store: ArtifactStore, conversations: ConversationRegistry) -> None:
        self._store = store
        self._conversations = conversations

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.ARTIFACT_LIST, self.list)
        dispatcher.serve(methods.ARTIFACT_FIND, self.find)
        dispatcher.serve(methods.ARTIFACT_READ, self.read)
        dispatcher.serve(methods.ARTIFACT_DIGEST, self.digest)
        dispatcher.serve(methods.ARTIFACT_REMOVE, self.remove)

    async def list(self, request: ListArtifacts, _: ServerChannel) -> Artifacts:
        root = ""
        if request.conversation:
            head = self._conversations.find(request.conversation).head
            root = head.root or head.id
        return Artifacts(self._store.recent(root, request.limit))

    async def find(self, request: ById, _: ServerChannel) -> Artifact:
        return self._store.find(request.id)

    async def read(self, request: ReadArtifact, channel: ServerChannel) -> Empty:
        drained, sender = Changes(), Sender(channel.stream, STDOUT, request.offset)
        with closing(self._store.read(request)) as chunks:
            while True:
                # On a slow link, the file waits on the disk and not in memory.
                await drained.until(lambda: channel.connection.has_room(drained.announce))
                if not (chunk := next(chunks, b"")):
                    return Empty()
                sender.send(chunk)  # A whole piece fits in the window, so no ACK is needed.

    async def digest(self, request: ArtifactStart, _: ServerChannel) -> StartDigest:
        return StartDigest(await self._store.digest(request))

    async def remove(self, request: ById, _: ServerChannel) -> Artifact:
        return await self._store.remove(request.id)
