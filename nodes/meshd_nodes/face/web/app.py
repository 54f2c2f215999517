"""The routes. Static files are open to all; data and actions are POSTs from an admitted browser."""

import hashlib
import json
from typing import Any, Final

from attrs import asdict, frozen
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.face.web import run_log
from meshd_nodes.face.web.acting import ACTING
from meshd_nodes.face.web.assets import asset_routes
from meshd_nodes.face.web.downloads import download, show_image
from meshd_nodes.face.web.guard import Guard
from meshd_nodes.face.web.page import Action, ActionResult, request_of
from meshd_nodes.face.web.pages import ACTIONS, notes
from meshd_nodes.face.web.passes import BROWSER_SECONDS, Pass
from meshd_nodes.face.web.screen import Location, WebSite
from meshd_nodes.face.web.stream import Stream
from meshd_nodes.images import LARGEST_FILE
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import printable, size_text
from meshd_protocol.wire.convert import structure

_LARGEST_ACTION: Final = 16 * 1024 * 1024
_LARGEST_UPLOAD: Final = LARGEST_FILE + 1024 * 1024
_LARGEST_OTHER: Final = 16 * 1024
# The browser asks again after 503, since what it asked for may or may not have happened.
_STATUSES: Final[dict[str, int]] = {
    Code.DENIED: 403,
    Code.TOO_LARGE: 413,
    Code.LINK_LOST: 503,
    Code.NO_DAEMON: 503,
}


class _NotAdmitted(MeshError):
    pass


@frozen
class _Enter:
    link: str


class _Routes:
    """The handlers of the routes, which admit browsers and check them.

    A browser's secret has two halves: a cookie, and a key that its page sends as a header. A
    browser sends a cookie to every port of a host, so any other server on this machine gets it too.
    The key is in the page's storage, which belongs to this port alone.
    """

    def __init__(self, site: WebSite) -> None:
        self._site = site
        self._device = hashlib.sha256(ascii(site.home.state).encode()).hexdigest()[:8]

    async def enter(self, request: Request) -> Response:
        link = structure(await _body(request, _LARGEST_OTHER), _Enter).link
        address = request.client.host if request.client else ""
        agent, tls = request.headers.get("user-agent", ""), request.scope["scheme"] == "https"
        secret = self._site.passes.admit(link, address, agent, tls=tls)
        self._site.passes.forget(self._secret(request))
        half = len(secret) // 2
        response = JSONResponse({"key": secret[half:]})
        response.set_cookie(
            self._cookie(request),
            secret[:half],
            BROWSER_SECONDS,
            secure=tls,
            httponly=True,
            samesite="strict",
        )
        return response

    async def stream(self, request: Request) -> Response:
        browser, secret = self._browser(request), self._secret(request)
        wanted = structure(await _body(request, _LARGEST_OTHER), Location)
        site = self._site
        site.keys[browser.id] = request.headers.get("meshd-key", "")
        return Stream(site, browser, lambda: site.passes.find(secret), wanted)

    async def artifact(self, request: Request) -> Response:
        cookie = request.cookies.get(self._cookie(request), "")
        return await download(self._site, cookie, request.query_params)

    async def log(self, request: Request) -> Response:
        cookie = request.cookies.get(self._cookie(request), "")
        return await run_log.download(self._site, cookie, request.query_params)

    async def notes(self, request: Request) -> Response:
        cookie = request.cookies.get(self._cookie(request), "")
        return await notes.export(self._site, cookie, request.query_params)

    async def image(self, request: Request) -> Response:
        cookie = request.cookies.get(self._cookie(request), "")
        return await show_image(self._site, cookie, request.query_params)

    async def act(self, request: Request) -> Response:
        action = self._action(request)
        return await self._run(request, action, await _body(request, _LARGEST_ACTION))

    async def upload(self, request: Request) -> Response:
        """An action whose record has `data`: the bytes that follow the line with its JSON."""
        action = self._action(request)
        line, _, data = (await _bytes(request, _LARGEST_UPLOAD)).partition(b"\n")
        return await self._run(
            request, action, {**structure(_json(line), dict[str, Any]), "data": data}
        )

    def _action(self, request: Request) -> Action:
        self._require_operator(request)
        if not (action := ACTIONS.get(request.path_params["action"])):
            raise MeshError(Code.NOT_FOUND, "There is no such action. Reload the page.")
        return action

    async def _run(self, request: Request, action: Action, plain: object) -> Response:
        arguments = request_of(action, plain)
        self._require_operator(request)  # It may have been revoked while its body came.
        ACTING.set(self._browser(request))
        try:
            async with AsyncMesh(open_socket(self._site.home)) as mesh:
                result = await action(self._site, mesh, arguments) or ActionResult()
        finally:
            self._site.refresh()
        if isinstance(result, bytes):
            return Response(result, media_type="application/octet-stream")
        return JSONResponse(asdict(result))

    def _cookie(self, request: Request) -> str:
        """The cookie's name, which differs from those of other meshd pages on the same host."""
        return f"meshd-{request.scope['scheme']}-{self._device}"

    def _secret(self, request: Request) -> str:
        return request.cookies.get(self._cookie(request), "") + request.headers.get("meshd-key", "")

    def _browser(self, request: Request) -> Pass:
        if not (browser := self._site.passes.find(self._secret(request))):
            why = "This browser has no access. For a link, run: meshd web link"
            raise _NotAdmitted(Code.DENIED, why)
        return browser

    def _require_operator(self, request: Request) -> None:
        if self._browser(request).rights != "operator":
            why = "An observer can change nothing. For an operator's link, run: meshd web link"
            raise MeshError(Code.DENIED, why)


def application(site: WebSite, hosts: frozenset[str]) -> ASGIApp:
    routes = _Routes(site)
    table = [
        Route("/enter", routes.enter, methods=["POST"]),
        Route("/stream", routes.stream, methods=["POST"]),
        Route("/do/{action}", routes.act, methods=["POST"]),
        Route("/upload/{action}", routes.upload, methods=["POST"]),
        Route("/artifact", routes.artifact),
        Route("/log", routes.log),
        Route("/notes", routes.notes),
        Route("/image", routes.image),
        *asset_routes(),
    ]
    failures = dict.fromkeys((MeshError, OSError, ClientDisconnect), _refuse)
    return Guard(Starlette(routes=table, exception_handlers=failures), hosts)


async def _body(request: Request, limit: int) -> object:
    return _json(await _bytes(request, limit))


async def _bytes(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise MeshError(Code.TOO_LARGE, f"That is over {size_text(limit)}. Send less.")
    return bytes(body)


def _json(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise MeshError(Code.INVALID, "The request is not JSON. Reload the page.") from None


async def _refuse(_: Request, error: Exception) -> Response:
    if not isinstance(error, MeshError):
        error = MeshError(Code.FAILED, str(error))
    status = 401 if isinstance(error, _NotAdmitted) else _STATUSES.get(error.code, 400)
    return JSONResponse({"code": error.code, "message": printable(error.message)}, status)
