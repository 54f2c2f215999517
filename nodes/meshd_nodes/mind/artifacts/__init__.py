"""Files that a model delivers. They are copied into the Mind's store, and so outlast their Hand."""

from contextlib import closing
from typing import TYPE_CHECKING

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_protocol import methods
from meshd_protocol.messages.links import ById, Empty
from meshd_protocol.wire.streams import STDOUT, Sender
from meshd_protocol.workflows.artifacts import (
    Artifacts,
    ArtifactStart,
    ListArtifacts,
    ReadArtifact,
    StartDigest,
)

if TYPE_CHECKING:
    from meshd_nodes.mind.artifacts.store import ArtifactStore
    from meshd_nodes.mind.mind import Mind
    from meshd_protocol.workflows.artifacts import Artifact


def serve_artifacts(dispatcher: Dispatcher, mind: "Mind") -> None:
    """The dispatcher asks for the same grant as for conversations, at each request."""

    def shelf() -> "ArtifactStore":
        return mind.desk.faculties.artifacts

    async def list(request: ListArtifacts, _: ServerChannel) -> Artifacts:
        head = mind.desk.find(request.conversation).head if request.conversation else None
        return Artifacts(shelf().recent(head.root or head.id if head else "", request.limit))

    async def find(request: ById, _: ServerChannel) -> "Artifact":
        return shelf().find(request.id)

    async def read(request: ReadArtifact, channel: ServerChannel) -> Empty:
        room, sender = Changes(), Sender(channel.stream, STDOUT, request.offset)
        with closing(shelf().read(request)) as chunks:
            while True:
                # On a slow link, the file waits on the disk and not in memory.
                await room.until(lambda: channel.connection.has_room(room.announce))
                if not (chunk := next(chunks, b"")):
                    return Empty()
                sender.send(chunk)  # A whole piece fits in the window, so no ACK is needed.

    async def digest(request: ArtifactStart, _: ServerChannel) -> StartDigest:
        return StartDigest(await shelf().digest(request))

    async def remove(request: ById, _: ServerChannel) -> "Artifact":
        return await shelf().remove(request.id)

    dispatcher.serve(methods.ARTIFACT_LIST, list)
    dispatcher.serve(methods.ARTIFACT_FIND, find)
    dispatcher.serve(methods.ARTIFACT_READ, read)
    dispatcher.serve(methods.ARTIFACT_DIGEST, digest)
    dispatcher.serve(methods.ARTIFACT_REMOVE, remove)
