"""What comes with an input, and how much of it a model is shown at once."""

import hashlib
from collections.abc import Sequence
from typing import Final

import trio

from meshd_nodes.client.reports import Clip
from meshd_nodes.images import Picture, check_count, format_of, prepare
from meshd_nodes.mind.log.images import read_image
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models.records import PIXELS_PER_TOKEN
from meshd_protocol.conversation.events import Input
from meshd_protocol.conversation.requests import File
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line, well_formed
from meshd_protocol.wire.codec import canonical

# For each token of the window. The texts get about a third of it, and the images a quarter.
_BYTES_SHOWN: Final = 1.25
_PIXELS_SHOWN: Final = PIXELS_PER_TOKEN // 4


class Attachments:
    """The piped text and the files of one input. The files count once `prepare` has run."""

    def __init__(self, piped: str, files: Sequence[File]) -> None:
        self.pictures: list[tuple[str, Picture]] = []
        self.names: list[str] = []  # Of the files that are texts.
        self._files = files
        self._texts = [("", piped.encode(errors="replace"))] if piped else []  # With headings.

    async def prepare(self, window: int) -> bytes:
        """Check the files and scale the images, in a thread. Returns the files' digest."""
        return await trio.to_thread.run_sync(self._prepare, window, abandon_on_cancel=True)

    def whole(self) -> bytes:
        """All the texts, as `read_output` pages through them."""
        return b"".join(heading.encode() + text for heading, text in self._texts)

    def shown(self, id: str, window: int) -> str:
        """The texts for the prompt. Short ones are whole, and the others share what is left."""
        space, sizes = round(window * _BYTES_SHOWN), sorted(len(text) for _, text in self._texts)
        while len(sizes) > 1 and sizes[0] <= space // len(sizes):
            space -= sizes.pop(0)
        limit, offset, shown = max(2, space // (len(sizes) or 1)), 0, ""
        for heading, text in self._texts:
            offset += len(heading.encode())
            shown += heading + Clip(limit, text).text(id, limit, offset=offset)
            offset += len(text)
        return shown

    def _prepare(self, window: int) -> bytes:
        count = sum(bool(format_of(file.data)) for file in self._files)
        check_count(count)
        for file in self._files:
            name = one_line(well_formed(file.name))[-200:]
            if format_of(file.data):
                picture = prepare(name, file.data, window * _PIXELS_SHOWN // count)
                self.pictures.append((name, picture))
                continue
            try:
                file.data.decode()
            except UnicodeDecodeError:
                raise MeshError(Code.INVALID, f"{name} is neither an image nor UTF-8.") from None
            self.names.append(name)
            self._texts.append((_heading(name, is_first=not self._texts), file.data))
        return hashlib.sha256(canonical([[it.name, it.data] for it in self._files])).digest()


def _heading(name: str, *, is_first: bool) -> str:
    gap = "" if is_first else "\n\n"
    return f"{gap}[File: {name}]\n"


def files_of(store: Store, conversation: str, id: str) -> list[File]:
    """The attachments of a stored input, to be sent again. Piped text becomes a file too."""
    input, whole = store.pageable(conversation, id)
    if not isinstance(input, Input):
        raise MeshError(Code.NOT_FOUND, f"No input has the id '{id:.130}'.")
    images = [File(it.name, read_image(store, conversation, it.id).data) for it in input.images]
    texts, rest = [], whole or b""
    for name in reversed(input.files):
        rest, found, text = rest.rpartition(_heading(name, is_first=False).encode())
        if not found:  # Nothing comes before it.
            text = text.removeprefix(_heading(name, is_first=True).encode())
        texts.append(File(name, text))
    if rest:
        texts.append(File("piped.txt", rest))
    return [*images, *reversed(texts)]
