"""The response that keeps a page current: one line of JSON for each frame."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Final

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.face.pending import hold_notifications
from meshd_nodes.face.web.markup import h
from meshd_nodes.face.web.page import request_of
from meshd_nodes.face.web.pages import PAGES
from meshd_nodes.face.web.parts import route, sheet
from meshd_nodes.face.web.passes import Pass
from meshd_nodes.face.web.screen import Location, Screen, WebSite
from meshd_nodes.face.web.tabs import tabs
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError, nearest, root_cause
from meshd_protocol.messages.links import Empty

_FRAME: Final = 0.008
_LAYOUT_RATE: Final = 2e6  # Bytes a second that a browser can be expected to lay out.
_HEARTBEAT: Final = 3.0  # The browser takes a longer silence for a lost connection.
_CHECK: Final = 0.25


class Stream(Response):
    """Shows one page and sends its changes, until the browser leaves or loses its access.

    If the daemon stops, the last line has a `problem`, and the browser opens a new stream.
    """

    def __init__(
        self, site: WebSite, browser: Pass, admitted: Callable[[], object], location: Location
    ) -> None:
        self._site = site
        self._browser = browser
        self._admitted = admitted
        self._location = location
        self._mesh = AsyncMesh(open_socket(site.home))  # Closing it ends all that the page follows.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(value: object, *, more: bool = True) -> int:
            line = json.dumps(value).encode() + b"\n"
            await send({"type": "http.response.body", "body": line, "more_body": more})
            return len(line)

        async def until_closed() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async def until_shut_out() -> None:
            while self._admitted() and not self._site.closing:
                await anyio.sleep(_CHECK)
            tasks.cancel_scope.cancel()

        last = {}
        try:
            async with self._mesh, anyio.create_task_group() as tasks:
                kind = (b"content-type", b"application/x-ndjson")
                await send({"type": "http.response.start", "status": 200, "headers": [kind]})
                tasks.start_soon(until_closed)
                tasks.start_soon(until_shut_out)
                screen = Screen(self._site, self._browser, self._location, self._mesh, tasks)
                self._open(screen)
                if screen.operator:  # Its page stands in for desktop notifications.
                    hold_notifications(self._mesh)
                while True:
                    began = time.process_time()
                    patches = await screen.patches(_HEARTBEAT)
                    cost = time.process_time() - began
                    if self._admitted():
                        back, screen.returned = screen.returned, []
                        cost += await write({"patches": patches, "back": back}) / _LAYOUT_RATE
                    await anyio.sleep(min(max(_FRAME, cost), _CHECK))  # Costly frames come slower.
        except* MeshError as errors:
            last = {"problem": root_cause(errors)}
        await write(last, more=False)

    def _open(self, screen: Screen) -> None:
        async def identify() -> None:
            name = (await screen.mesh.send(methods.STATUS, Empty())).name
            screen.fill("identity", (h("strong", name), h("span", screen.browser.rights)))

        screen.fill("pages", tabs(self._location.page))
        try:
            _show(screen, self._location)
        except MeshError as error:
            way_on = h("a.back", "← Go to the chat", href=route("chat"))
            screen.fill("page", sheet("Not found", h("p", error.message), way_on))
        screen.follow("identity", identify)
        for name, page in PAGES.items():
            if page.badge:
                screen.poll(f"{name}-badge", partial(page.badge, screen), every=2)


def _show(screen: Screen, location: Location) -> None:
    if not (page := PAGES.get(location.page)):
        unknown = f"There is no page '{location.page:.70}'.{nearest(location.page, PAGES)}"
        raise MeshError(Code.NOT_FOUND, unknown)
    page.show(screen, request_of(page.show, location.parameters))
