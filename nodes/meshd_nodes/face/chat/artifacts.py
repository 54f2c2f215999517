"""The files that were delivered in the open conversation."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import anyio
from rich.text import Text

from meshd_nodes.client.artifacts import PREVIEWED, ArtifactSource, pieces_async, preview, save
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.chat.choices import Row
from meshd_nodes.face.chat.sheet import Key, Listing, Sheet
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_protocol.text import one_line, size_text
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.artifacts import Artifacts as Listed


class ArtifactsPanel(Listing[dict[str, Any]]):
    heading = "Artifacts"

    async def fetch(self, mesh: AsyncMesh, place: OpenConversation) -> list[dict[str, Any]]:
        if not place.conversation:
            return []
        query = {"conversation": place.conversation, "limit": 1000}
        structure(reply := await mesh.request("artifact.list", query, place.mind), Listed)
        return list(reply["artifacts"])

    def rows(self) -> Iterator[Row]:
        yield from self.failure_rows()
        for each in self.listed:
            line = Text.assemble(one_line(each["name"]), (f" {size_text(each['size'])}", "dim"))
            yield Row(each["id"], line, partial(self._open, self.chat.place.mind, each))

    def _open(self, mind: str, artifact: dict[str, Any]) -> None:
        keys = {"s": Key("save in this folder", partial(_save, mind, artifact))}
        read = partial(_read, mind, artifact)
        self.app.push_screen(Sheet(self.chat, artifact["name"], read, keys))


async def _read(mind: str, it: dict[str, Any], mesh: AsyncMesh) -> str:
    text = preview(it, b"".join([each async for each in pieces_async(mesh, it, mind, PREVIEWED)]))
    facts = f"{it['device']}:{it['path']} ({size_text(it['size'])}, version {it['version']})"
    return f"{one_line(facts)}\n\n{'It is not UTF-8 text.' if text is None else text}"


async def _save(mind: str, artifact: dict[str, Any], mesh: AsyncMesh) -> str:
    """The disk is written in a thread, which asks the event loop for each piece."""

    def request(method: str, body: dict[str, Any]) -> Any:
        return anyio.from_thread.run(mesh.request, method, body, mind)

    def pieces_from(start: int) -> Iterator[bytes]:
        coming = pieces_async(mesh, artifact, mind, start=start)
        closing.push_async_callback(coming.aclose)

        async def next_piece() -> bytes:
            return await anext(coming, b"")

        return iter(partial(anyio.from_thread.run, next_piece), b"")

    async with AsyncExitStack() as closing:
        saved = await anyio.to_thread.run_sync(
            save, artifact, ArtifactSource(request, pieces_from), "."
        )
    return saved.text(artifact["size"])
