"""Artifacts and images for a browser. It fetches them by itself, and then sends no key.

So the link holds a signature by that key, for one file. It also needs the browser's cookie.
"""

import hmac
import os
from collections.abc import AsyncIterator, Callable
from typing import Final
from urllib.parse import quote, urlencode

from starlette.datastructures import QueryParams
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from meshd_nodes.client.artifacts import pieces_async
from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ReadImage
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import ById
from meshd_protocol.text import one_line
from meshd_protocol.wire.codec import canonical
from meshd_protocol.workflows.artifacts import Artifact

# Only kinds that can hold no script. All else is mere bytes to the browser.
_IMAGES: Final = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}
_NO_ACCESS: Final = "This link is not for this browser, or is too old. Reload the page."


def image_type(name: str) -> str:
    kind = _IMAGES.get(os.path.splitext(name)[1][1:].lower())
    return f"image/{kind}" if kind else ""


def link(screen: Screen, mind: str, artifact: Artifact) -> str:
    """The signed address from which this screen's browser can download an artifact."""
    which = {"mind": mind, "id": artifact.id, "delivery": artifact.delivery}
    return signed(screen, "/artifact", which)


def image_link(screen: Screen, mind: str, conversation: str, id: str) -> str:
    """The signed address of an image in a conversation."""
    return signed(screen, "/image", {"mind": mind, "conversation": conversation, "id": id})


def signed(screen: Screen, path: str, which: dict[str, str]) -> str:
    """The address of `path` with these parameters, for this screen's browser alone."""
    signature = _signature(screen.site.keys[screen.browser.id], path, *which.values())
    return f"{path}?{urlencode({**which, 'browser': screen.browser.id, 'signed': signature})}"


def admit(site: WebSite, cookie: str, query: QueryParams, *which: str) -> Callable[[], None]:
    """Check a link's signature and its browser. Returns the check of the browser, to repeat."""
    key = site.keys.get(query.get("browser", ""), "")

    def check() -> None:
        if site.closing or not site.passes.find(cookie + key):
            raise MeshError(Code.DENIED, _NO_ACCESS)

    expected = _signature(key, *which).encode()
    if not (key and hmac.compare_digest(expected, query.get("signed", "").encode())):
        raise MeshError(Code.DENIED, _NO_ACCESS)
    check()
    return check


async def show_image(site: WebSite, cookie: str, query: QueryParams) -> Response:
    mind, conversation, id = (query.get(name, "") for name in ("mind", "conversation", "id"))
    admit(site, cookie, query, "/image", mind, conversation, id)
    async with AsyncMesh(open_socket(site.home)) as mesh:
        image = await mesh.send(methods.MIND_IMAGE, ReadImage(conversation, id), mind)
    return Response(image.data, media_type=image.type)


async def download(site: WebSite, cookie: str, query: QueryParams) -> Response:
    """Check a signed link, and stream its artifact for as long as the browser has access."""
    mind, id, delivery = (query.get(name, "") for name in ("mind", "id", "delivery"))
    check = admit(site, cookie, query, "/artifact", mind, id, delivery)
    async with AsyncMesh(open_socket(site.home)) as mesh:
        artifact = await mesh.send(methods.ARTIFACT_FIND, ById(id), mind)
    if artifact.delivery != delivery:
        raise MeshError(Code.CONFLICT, f"{artifact.name} was delivered anew. Reload the page.")
    response = Attachment(artifact.name, _content(site, artifact, mind, check))
    response.headers["content-length"] = str(artifact.size)
    return response


async def _content(
    site: WebSite, artifact: Artifact, mind: str, check: Callable[[], None]
) -> AsyncIterator[bytes]:
    async with AsyncMesh(open_socket(site.home)) as mesh:
        async for piece in pieces_async(mesh, artifact, mind):
            check()
            yield piece


class Attachment(StreamingResponse):
    """A file that the browser saves under `name`."""

    def __init__(self, name: str, content: AsyncIterator[bytes]) -> None:
        saved = {"content-disposition": f"attachment; filename*=UTF-8''{quote(one_line(name), '')}"}
        super().__init__(content, 200, saved, image_type(name) or "application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except* MeshError:
            pass  # It is left unfinished, so the browser shows it as failed.


def _signature(key: str, *which: str) -> str:
    return hmac.new(key.encode(), canonical(["meshd download 1", *which]), "sha256").hexdigest()
