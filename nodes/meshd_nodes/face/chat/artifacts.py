"""The panel that lists the files delivered in the open conversation, and previews or saves one."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial

import anyio
from rich.text import Text

from meshd_nodes.client.artifacts import PREVIEWED, ArtifactSource, pieces_async, preview, save
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.chat import Chat
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.sheet import Key, Listing, Sheet
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.text.cuts import Window
from meshd_protocol import methods
from meshd_protocol.text import one_line, size_text
from meshd_protocol.workflows.artifacts import Artifact, ArtifactStart, ListArtifacts, StartDigest


class ArtifactsPanel(Listing[Artifact]):
    heading = "Artifacts"

    def __init__(self, chat: Chat) -> None:
        self._window = Window(most=10_000)
        super().__init__(chat)

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[Artifact]:
        if not place.conversation:
            return []
        query = ListArtifacts(place.conversation, self._window.limit)
        return (await mesh.send(methods.ARTIFACT_LIST, query, place.mind)).artifacts

    def rows(self) -> Iterator[Row]:
        yield from self.failure_rows()
        yield from self.paged(self._window, self.listed, self._row)

    def _row(self, each: Artifact) -> Row:
        line = Text.assemble(one_line(each.name), (f" {size_text(each.size)}", "dim"))
        return Row(each.id, line, partial(self._open, self.chat.place.mind, each))

    def _open(self, mind: str, artifact: Artifact) -> None:
        keys = {"s": Key("save in this folder", partial(_save, mind, artifact))}
        read = partial(_read, mind, artifact)
        self.app.push_screen(Sheet(self.chat, artifact.name, read, keys))


async def _read(mind: str, artifact: Artifact, mesh: AsyncMesh) -> str:
    start = b"".join([each async for each in pieces_async(mesh, artifact, mind, PREVIEWED)])
    text = preview(artifact, start)
    size = size_text(artifact.size)
    facts = f"{artifact.device}:{artifact.path} ({size}, version {artifact.version})"
    return f"{one_line(facts)}\n\n{'It is not UTF-8 text.' if text is None else text}"


async def _save(mind: str, artifact: Artifact, mesh: AsyncMesh) -> str:
    """Save an artifact in the working folder, and return what to tell the person.

    The disk is written in a thread, which asks the event loop for each piece.
    """

    def digest(start: ArtifactStart) -> StartDigest:
        return anyio.from_thread.run(partial(mesh.send, methods.ARTIFACT_DIGEST, start, mind))

    def pieces_from(start: int) -> Iterator[bytes]:
        coming = pieces_async(mesh, artifact, mind, start=start)
        closing.push_async_callback(coming.aclose)

        async def next_piece() -> bytes:
            return await anext(coming, b"")

        return iter(partial(anyio.from_thread.run, next_piece), b"")

    async with AsyncExitStack() as closing:
        saved = await anyio.to_thread.run_sync(
            save, artifact, ArtifactSource(digest, pieces_from), "."
        )
    return saved.text(artifact.size)
