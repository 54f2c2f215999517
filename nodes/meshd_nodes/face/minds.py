"""Finding a Mind for a device that is none."""

from typing import Final

import anyio

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ListConversations
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty

_TIMEOUT: Final = 3.0


async def default_mind(mesh: AsyncMesh) -> str:
    """This device's Mind as "local", or else the name of the first that has granted it access.

    If there is none, it raises an error that says how to get one.
    """
    own = await mesh.send(methods.STATUS, Empty())
    if "mind" in own.roles:
        return "local"
    peers = (await mesh.send(methods.PEERS, Empty())).peers
    minds = [peer for peer in peers if peer.paired and "mind" in peer.roles]
    refusing = []
    for name in (peer.name for peer in minds if peer.online):
        with anyio.move_on_after(_TIMEOUT):
            try:
                await mesh.send(methods.MIND_LIST, ListConversations(1), name)
                return name
            except MeshError as error:
                if error.code == Code.DENIED:
                    refusing.append(name)
    grant = f"meshd grant {own.name} --face operator"
    away = [peer.name for peer in minds if peer.name not in refusing]
    lines = [f"{own.name} is not a Mind, and has none that it may use."]
    if away:
        lines.append(f"Out of reach: {', '.join(away)}.")
    if refusing:
        lines.append(f"To use the one on {' or '.join(refusing)}, run there: {grant}")
    elif not away:
        lines.append(f"To use another device's, pair with it (meshd pair), and run there: {grant}")
    roles = ",".join(["mind", *own.roles])
    lines.append(f"To make this device one, run: meshd up --role {roles}")
    raise MeshError(Code.NOT_FOUND, "\n".join(lines))
