"""What is wrong with this device, for its owner and its peers, and asking peers the same."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.limits import MIB
from meshd_nodes.mesh.device import Device, Grants
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import Problems
from meshd_protocol.messages.links import Empty, Grant
from meshd_protocol.text import size_text

LOW_SPACE: Final = 256 * MIB
_REPLY_TIMEOUT: Final = 2.0
_MOST_PROBLEMS: Final = 10  # Of one peer, as is the next.
_LONGEST_PROBLEM: Final = 1000


class Health:
    """Finds problems when it is asked, so an idle daemon does nothing for it.

    Each of `checks` gives a sentence with its remedy, or "". Peers read them, so they must not
    quote the owner's commands.
    """

    def __init__(self, device: Device, peers: Peers, links: Links, grants: Grants) -> None:
        self.checks: list[Callable[[], Awaitable[str]]] = [self._policy, self._disk]
        self._device = device
        self._peers = peers
        self._links = links
        self._grants = grants

    async def problems(self) -> list[str]:
        """What is wrong with this device."""
        return [problem for check in self.checks if (problem := await check())]

    async def report(self, _: Empty, channel: ServerChannel) -> Problems:
        """Tell a peer what is wrong, and what is in the way of its grant. With no grant, nothing.

        A broken policy is told to every peer, as it is in the refusal of any call.
        """
        if broken := await self._policy():
            return Problems([*filter(None, [broken, await self._disk()])])
        grant = await self._grants.of(channel.caller.device)
        closed = await self._grants.is_closed_to(channel.caller.device)
        if grant == Grant(share=grant.share):
            return Problems([], closed)
        return Problems([*await self.problems(), *await self._grants.prepare(grant)], closed)

    async def of_peers(self, peers: Iterable[Peer]) -> dict[str, list[str]]:
        """Ask those that are online, all at once. Returns their problems, by their ids.

        One that does not confirm `gives_nothing` loses that mark for good.
        """
        found: dict[str, list[str]] = {}

        async def ask(peer: Peer) -> None:
            found[peer.id] = await self._ask(peer)

        async with trio.open_nursery() as asking:
            for peer in peers:
                asking.start_soon(ask, peer)
        return found

    async def _ask(self, peer: Peer) -> list[str]:
        if not (link := self._links.standing(peer)):
            return []
        with trio.move_on_after(_REPLY_TIMEOUT):
            try:
                reply = await link.connection.request(methods.HEALTH, Empty())
            except MeshError as error:
                if error.code != Code.UNKNOWN_METHOD:
                    return [f"It did not report its problems. {error}"[:_LONGEST_PROBLEM]]
                reply = Problems(["Its meshd is too old to report problems. Upgrade it."])
            if peer.gives_nothing and not reply.gives_nothing and self._peers.get(peer.id) is peer:
                peer.gives_nothing = False
                with suppress(MeshError):
                    self._peers.add(peer)
            problems = (each[:_LONGEST_PROBLEM] for each in reply.problems[:_MOST_PROBLEMS])
            # Typed here as it stands, the remedy would restart this device.
            return [re.sub("Run: meshd restart$", rf"\g<0> {peer.name}", each) for each in problems]
        return [f"It did not answer within {_REPLY_TIMEOUT:g} s. It may be asleep or overloaded."]

    async def _policy(self) -> str:
        try:
            await self._grants.of(self._device.id)
        except MeshError as error:
            return f"Calls are refused. {error}"
        return ""

    async def _disk(self) -> str:
        from shutil import disk_usage

        try:
            free = disk_usage(self._device.home.state).free
        except OSError as error:
            return f"Its state folder cannot be used: {error.strerror}. Run `meshd doctor` on it."
        if free >= LOW_SPACE:
            return ""
        return (
            f"Only {size_text(free)} is free on the disk of meshd's state. "
            "When it is full, calls are refused. Delete something."
        )
