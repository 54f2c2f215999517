"""Files that go with a message. The browser keeps them until then, and the server keeps none."""

from itertools import accumulate, pairwise
from typing import Final

import anyio.to_thread
from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.attachments import check_total, converted, too_large
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.screen import WebSite
from meshd_nodes.images import LARGEST_FILE, format_of
from meshd_protocol.conversation.requests import File
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import require

_CLIP: Final = "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.4 3.4 0 0 1 5 5l-8 8a1.7 1.7 0 0 1-2.5-2.5L15 7"
_CAMERA: Final = "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6z"


def pickers() -> Content:
    """The buttons that choose files, for attachments.js."""

    def picker(id: str, label: str, icon: str, **how: object) -> Content:
        drawn = h("svg", h("path", d=icon), viewBox="0 0 24 24", aria_hidden="true")
        named = {"id": id, "title": label, "aria_label": label}
        button = h("button.quiet.picker", drawn, type="button", **named)
        return button, h("input", type="file", hidden=True, **how)

    return h(
        "div",
        picker("attach", "Attach files", _CLIP, multiple=True),
        picker("camera", "Take a photo", _CAMERA, accept="image/*", capture="environment"),
        id="pickers",
        data_largest=LARGEST_FILE,
        data_refusal=too_large("It").message,
    )


@frozen
class Chosen:
    """A file as a person chose it, and how much is attached already."""

    name: str
    data: bytes
    size_before: int = 0
    images_before: int = 0


async def convert(_: WebSite, __: AsyncMesh, request: Chosen) -> bytes:
    """The file as a Mind takes it. Raises if it could not be sent."""
    name = well_formed(request.name)
    data = await anyio.to_thread.run_sync(converted, name, request.data)
    images = request.images_before + bool(format_of(data))
    check_total(name, request.size_before + len(data), images)
    return data


@frozen
class Part:
    """One of the files whose bytes an upload holds end to end."""

    name: str
    size: int


def split(parts: list[Part], data: bytes) -> list[File]:
    ends = [0, *accumulate(part.size for part in parts)]
    require(ends[-1] == len(data) and ends == sorted(ends), "files", "do not match their bytes")
    return [
        File(well_formed(part.name), data[start:end])
        for part, (start, end) in zip(parts, pairwise(ends), strict=True)
    ]
