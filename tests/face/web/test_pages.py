"""Adding a page."""

import json

import anyio

from meshd_nodes.face.web.markup import h
from meshd_nodes.face.web.page import Page
from meshd_nodes.face.web.pages import PAGES
from meshd_nodes.face.web.parts import live, sheet
from meshd_nodes.face.web.passes import Pass
from meshd_nodes.face.web.screen import Location, WebSite
from meshd_nodes.face.web.stream import Stream
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.messages.links import Empty


async def test_a_page_needs_only_its_module_and_a_place_in_the_list(laptop, monkeypatch):
    def show(screen, request: Empty):
        async def draw():
            return h("p", f"pid {(await screen.mesh.send(methods.STATUS, Empty())).pid}")

        screen.fill("page", sheet("Daemon", live("daemon")))
        screen.poll("daemon", draw)

    async def send(message):
        for slot, _, html in json.loads(message.get("body", "{}")).get("patches", ()):
            slots[slot] = html
        if "daemon" in slots:
            drawn.set()

    async def receive():
        await drawn.wait()
        return {"type": "http.disconnect"}

    slots, drawn = {}, anyio.Event()
    monkeypatch.setitem(PAGES, "daemon", Page("Daemon", "M4 12h16", show))
    site, browser = WebSite(Home(laptop.state)), Pass("b", "observer", 0, 0)
    await Stream(site, browser, lambda: True, Location("daemon"))({}, receive, send)
    assert 'href="#/daemon"' in slots["pages"] and slots["daemon"] == f"<p>pid {laptop.pid}</p>"
