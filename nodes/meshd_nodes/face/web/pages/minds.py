"""Choosing whose Mind a page is about."""

from functools import partial

from meshd_nodes.face.minds import default_mind
from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty


def sheet_of_mind(screen: Screen, page: str, mind: str, *content: Content) -> None:
    """Fill the page with `content`, under a choice of the Mind that it is about."""
    screen.fill("page", parts.sheet(page.title(), parts.live("minds", f"{page}/{mind}"), content))
    screen.poll("minds", partial(_choices, screen, page, mind), every=10)


async def instead_of_local(screen: Screen) -> Content:
    """If this device is no Mind, what takes the browser to the same page on one that it may use."""
    try:
        mind = await default_mind(screen.mesh)
    except MeshError as error:
        if error.code != Code.NOT_FOUND:
            raise
        advice = map(_advice, error.message.splitlines())
        return h("div.empty.mindless", h("p.headline", "No Mind yet"), advice)
    there = parts.route(screen.location.page, **{**screen.location.parameters, "mind": mind})
    return mind != "local" and h("span", data_instead=there)


def _advice(line: str) -> Content:
    words, run, command = line.partition(": meshd ")
    return h("p", words, run and (": ", h("code", f"meshd {command}")))


async def _choices(screen: Screen, page: str, mind: str) -> Content:
    if mind == "local" and (instead := await instead_of_local(screen)):
        return instead
    peers = (await screen.mesh.send(methods.PEERS, Empty())).peers
    others = [peer.name for peer in peers if peer.paired and "mind" in peer.roles]
    own = h("option", "this device", value="local", selected=mind == "local")
    choice = h("select", own, parts.options(others, mind), name="mind", aria_label="Mind")
    return bool(others) and h("form.filters", choice, data_go=parts.route(page))
