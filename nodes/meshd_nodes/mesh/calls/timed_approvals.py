"""Ending an approval that was given for a time (`meshd approve --for`) before that time is up."""

from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.mesh.links.links import Link, Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import ById

_CONFIRMATION_TIMEOUT: Final = 2.0
_RETRY_PAUSE: Final = 1.0


class TimedApprovals:
    """Sends each revocation until its Hand confirms it. Until then the Hand's `Peer` stores it."""

    def __init__(self, peers: Peers, links: Links, nursery: trio.Nursery) -> None:
        self._peers = peers
        self._links = links
        self._nursery = nursery
        self._sending_to: set[str] = set()

    def start(self) -> None:
        """Start a task for each Hand that has revocations waiting, and no task yet."""
        for hand in (self._peers.own, *self._peers):
            if hand.approvals_to_revoke and hand.id not in self._sending_to:
                self._sending_to.add(hand.id)
                self._nursery.start_soon(self._keep_sending, hand)

    async def revoke(self, hand: Peer, id: str) -> bool:
        """Revoke the approval `id` on `hand`, and return whether the Hand has confirmed that.

        If it has not, the revocation is stored, and sent when it can be.
        """
        if id not in hand.approvals_to_revoke:
            hand.approvals_to_revoke.append(id)
        self.start()
        unstored = None
        try:
            await self._save(hand)
        except MeshError as error:  # A full disk must not hold up a revocation.
            unstored = error
        if link := self._links.standing(hand):
            with suppress(MeshError), trio.move_on_after(_CONFIRMATION_TIMEOUT):
                await self.send_revocations(hand, link)
        if id not in hand.approvals_to_revoke:
            return True
        if unstored:
            raise MeshError(
                unstored.code,
                f"The revocation will be sent when {hand.name} is back, but only if this daemon "
                f"does not restart first. {unstored}",
            )
        return False

    async def send_revocations(self, hand: Peer, link: Link) -> None:
        """Send the stored revocations, and wait for each answer. Raises only `link_lost`."""
        for id in list(hand.approvals_to_revoke):
            try:
                await link.connection.request(methods.APPROVAL_REVOKE, ById(id))
            except MeshError as error:
                if error.code == Code.LINK_LOST:
                    raise
                if error.code != Code.UNKNOWN_METHOD:  # That one means that it is no Hand.
                    continue  # Its policy is broken, and so refuses every call as well.
            if id in hand.approvals_to_revoke:
                hand.approvals_to_revoke.remove(id)
                with suppress(MeshError):  # Unsaved, it is sent again after the next start.
                    await self._save(hand)

    async def _keep_sending(self, hand: Peer) -> None:
        while hand.approvals_to_revoke and self._peers.get(hand.id) is hand:
            # Not `wait_for`, which would dial twice a second at a Hand that is off for weeks.
            if not (link := self._links.standing(hand)):
                await self._links.changes.next()
                continue
            with suppress(MeshError):
                await self.send_revocations(hand, link)
            if hand.approvals_to_revoke:
                await trio.sleep(_RETRY_PAUSE)
        self._sending_to.discard(hand.id)
        self.start()  # It may have been paired anew meanwhile.

    async def _save(self, hand: Peer) -> None:
        # This device's own approvals end with its daemon. Saving would pair an unpaired Hand again.
        if hand is not self._peers.own and self._peers.get(hand.id) is hand:
            await self._peers.save(hand)
