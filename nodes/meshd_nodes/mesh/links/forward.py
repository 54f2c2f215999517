"""Passing a local client's request on to the device that it names."""

from typing import Any

from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import METHODS


async def forward(
    peers: Peers, links: Links, name: str, method: str, body: Any, client: ServerChannel
) -> memoryview:
    """Send the request to that device, pass frames both ways, and return its packed reply.

    If the link drops before anything was heard, a repeatable method is sent once more.
    """
    peer, heard = peers.named(name), False

    def pass_on(kind: int, payload: memoryview) -> None:
        nonlocal heard
        heard = True
        client.send(kind, payload)

    async def attempt() -> memoryview:
        with (await links.reach(peer)).connection.open_unchecked(method, body) as onward:
            onward.on_frame, client.on_frame = pass_on, onward.send
            return await onward.reply()

    try:
        return await attempt()
    except MeshError as error:
        if heard or error.code != Code.LINK_LOST or not METHODS[method].repeatable:
            raise
    return await attempt()  # When both sides dial at once, one link gives way at once.
