"""The mesh as this device sees it, and the browsers that may use this page."""

import math
import time
from contextlib import suppress
from functools import partial
from typing import Final

import anyio
from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.page import Page
from meshd_nodes.face.web.parts import (
    asking_button,
    badge,
    dotted,
    facts,
    live,
    moment,
    problem,
    sheet,
)
from meshd_nodes.face.web.passes import Pass
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import PeerInfo
from meshd_protocol.messages.links import Empty, Grant

_PING_TIMEOUT: Final = 1.0
_PINGS: Final = 3
_NAME_SHOWN: Final = 14


def show(screen: Screen, request: Empty) -> None:
    browsers = screen.operator and (h("h2", "Browsers"), live("browsers", selector="div.list"))
    screen.fill("page", sheet("Devices", live("devices"), browsers))
    screen.poll("devices", partial(_devices, screen.mesh), every=2)
    if screen.operator:
        screen.poll("browsers", partial(_browsers, screen))


async def _devices(mesh: AsyncMesh) -> Content:
    own = await mesh.send(methods.STATUS, Empty())
    peers = (await mesh.send(methods.PEERS, Empty())).peers
    links = {peer.id: _state(peer) for peer in peers}

    async def measure(peer: PeerInfo) -> None:
        quickest = math.inf
        with anyio.move_on_after(_PING_TIMEOUT), suppress(MeshError):
            for _ in range(_PINGS):
                began = time.perf_counter()
                await mesh.send(methods.PING, Empty(), peer.id)
                quickest = min(quickest, (time.perf_counter() - began) * 1000)
        shown = f"{quickest:.{1 if quickest < 10 else 0}f} ms"
        links[peer.id] = shown if quickest < math.inf else "no answer"

    async with anyio.create_task_group() as measuring:
        for peer in peers:
            if _state(peer) == "online":
                measuring.start_soon(measure, peer)
    this = h(
        "section.card",
        h("header", h("h2", own.name), badge("this device")),
        facts(("Roles", ", ".join(own.roles)), ("Port", str(own.port)), ("Runs", str(own.runs))),
        map(problem, own.problems),
    )
    alone = not peers and h("p.note", "To add a device, run ", h("code", "meshd pair"), " on it.")
    cards = h("div.cards", this, (_card(peer, links[peer.id]) for peer in peers))
    return _picture(own.name, peers, links), alone, cards


def _state(peer: PeerInfo) -> str:
    return ("online" if peer.online else "offline") if peer.paired else "not paired"


def _picture(name: str, peers: list[PeerInfo], links: dict[str, str]) -> Content:
    """This device with its peers round it, as SVG. `links` has a label for each peer's line."""
    radius = max(140, 15 * len(peers))
    lines, nodes, top, bottom = [], [_node(name, 0, 0, "own")], 0, 0
    for index, peer in enumerate(peers):
        angle = 2 * math.pi * index / len(peers) - (math.pi / 2 if len(peers) > 2 else 0)
        x, y = round(radius * math.cos(angle)), round(radius * 0.85 * math.sin(angle))
        kind, top, bottom = _state(peer).replace(" ", "-"), min(top, y), max(bottom, y)
        label = h("text", links[peer.id], x=x * 9 // 16, y=y * 9 // 16 - 4)
        lines.append(h(f"g.link.{kind}", h("line", x2=x, y2=y), label))
        nodes.append(_node(peer.name, x, y, kind))
    online = sum(_state(peer) == "online" for peer in peers)
    return h(
        "svg.mesh",
        lines,
        nodes,
        viewBox=f"{-radius - 55} {top - 45} {2 * radius + 110} {bottom - top + 95}",
        role="img",
        aria_label=f"{name} has a link to {online} of {len(peers)} devices",
    )


def _node(name: str, x: int, y: int, kind: str) -> Content:
    short = name if len(name) <= _NAME_SHOWN else name[: _NAME_SHOWN - 1] + "…"
    return h(
        f"g.node.{kind}",
        h("circle", r=19),
        h("text.initial", name[:1].upper(), y=5),
        h("text", short, y=-27 if y < 0 else 36),
        transform=f"translate({x} {y})",
    )


def _card(peer: PeerInfo, link: str) -> Content:
    state, gave = _state(peer), peer.gave or Grant()
    rights = dotted(gave.access, gave.approver and "approver", gave.face != "none" and gave.face)
    return h(
        "section.card",
        h("header", h("h2", peer.name), badge(state, "" if link == state else link)),
        facts(
            ("Address", peer.address),
            ("Roles", ", ".join(peer.roles)),
            ("Access here", peer.gave is not None and rights),
            ("Shared", ", ".join(gave.share)),
            ("Tags", " ".join(f"@{tag}" for tag in peer.tags)),
            ("Release", peer.release),
        ),
        problem(peer.problem),
        id=f"device-{peer.id}",
    )


async def _browsers(screen: Screen) -> Content:
    def row(browser: Pass) -> Content:
        this = ", this browser" if browser.id == screen.browser.id else ""
        about = dotted(browser.id, browser.address, moment(browser.created), browser.agent)
        who = "this browser" if this else f"the {browser.rights} {browser.id} at {browser.address}"
        sure = f"Shut out {who}? It will need a new link."
        return h(
            "div.item",
            h("span.what", browser.rights + this),
            asking_button("Sign out" if this else "Revoke", sure, "devices.revoke", id=browser.id),
            h("span.about", about),
            id=f"browser-{browser.id}",
        )

    return [*map(row, screen.site.passes.browsers())]


@frozen
class RevokeBrowser:
    id: str


async def revoke(site: WebSite, _: AsyncMesh, request: RevokeBrowser) -> None:
    site.passes.revoke(request.id)


PAGE: Final = Page(
    "Devices", "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4", show, [revoke]
)
