"""The tools of each Hand, as it last listed them."""

from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.mesh.links.links import Link
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.tools import OPTIONAL

_REFRESH_WAIT: Final = 0.3
_FIRST_LIST_WAIT: Final = 5.0
_LIST_TIMEOUT: Final = 60.0


class Catalogue:
    """Knows which devices are Hands, and remembers their tools while they are out of reach."""

    def __init__(self, node: Node, nursery: trio.Nursery) -> None:
        self._node = node
        self._nursery = nursery
        self._tools: dict[str, list[ToolInfo]] = {}
        self._asked: dict[str, bytes] = {}  # The epoch in which each Hand was last waited for.

    def hands(self) -> list[Peer]:
        peers = self._node.peers
        others = (peer for peer in peers.hands() if not peer.promised)
        own = [peers.own] if "hand" in self._node.device.roles else []
        return [*own, *sorted(others, key=lambda peer: peer.name)]

    def is_online(self, hand: Peer) -> bool:
        return bool(self._node.links.standing(hand))

    async def offers(self) -> dict[str, list[ToolInfo]]:
        """Ask each Hand for its tools, and return them by device name.

        A slow Hand is waited for once after each of its starts. After that, its last list serves.
        """
        await self._node.links.wait_for_first_dials()
        began, answers = trio.current_time(), []
        for hand in self.hands():
            if link := self._node.links.standing(hand):
                done = trio.Event()
                self._nursery.start_soon(self._fetch, hand, link, done)
                answers.append((hand.id, link.epoch, done))
        for id, epoch, done in answers:
            with trio.move_on_at(
                began + (_REFRESH_WAIT if self._asked.get(id) == epoch else _FIRST_LIST_WAIT)
            ):
                await done.wait()
            self._asked[id] = epoch
        # A Hand not seen since the start may come up in mid-turn. Its own answer corrects this.
        known = (tool for tools in self._tools.values() for tool in tools)
        usual = [tool for tool in known if "." not in tool.name and tool.name not in OPTIONAL]
        return {hand.name: self._tools.get(hand.id, usual) for hand in self.hands()}

    async def _fetch(self, hand: Peer, link: Link, done: trio.Event) -> None:
        with suppress(MeshError), trio.move_on_after(_LIST_TIMEOUT):
            self._tools[hand.id] = (await link.connection.request(methods.TOOL_LIST, Empty())).tools
        done.set()
