"""A lost device: asking the other devices to unpair it too, for as long as that takes."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.transport.discovery import Discovery
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import ByName, Revocation, Revocations
from meshd_protocol.messages.links import DEVICE_ID, ById

_FIRST_ANSWERS_TIMEOUT: Final = 3.0
_RETRY_PAUSE: Final = 2.0
_WHY_KEPT: Final = 1000  # It is the Hand's text, and goes into every `meshd status`.


class Revoker:
    """Serves `meshd unpair --everywhere`, and asks each peer again until it has answered.

    A request is stored in the record of the peer that has yet to meet it, so it outlasts a restart.
    """

    def __init__(
        self,
        peers: Peers,
        links: Links,
        discovery: Discovery,
        unpair: Callable[[Peer], Awaitable[None]],
        nursery: trio.Nursery,
    ) -> None:
        self._peers = peers
        self._links = links
        self._discovery = discovery
        self._unpair = unpair
        self._nursery = nursery
        self._being_asked: set[str] = set()
        self._withdrawals: Counter[str] = Counter()
        self._asked = Changes()
        self._answers = Changes()

    @property
    def outstanding(self) -> list[Revocation]:
        return [each for hand in self._peers for each in hand.revocations.values()]

    def start(self) -> None:
        """Start a task for each peer that has requests waiting, and no task yet."""
        for hand in self._peers:
            if _waiting(hand) and hand.id not in self._being_asked:
                self._being_asked.add(hand.id)
                self._nursery.start_soon(self._keep_asking, hand, hand.id)

    async def everywhere(self, request: ByName, _: ServerChannel) -> Revocations:
        """Unpair a device here, ask all other peers to do so too, and report how each stands.

        It waits a few seconds for their answers. Those who gave none are asked again later.
        """
        id, name = self._identify(request.peer)
        if (namesake := self._outstanding_for(request.peer)) and namesake.id != id:
            raise MeshError(
                Code.CONFLICT,
                f"'{name}' is both a paired device and a lost one that some Hand has yet to "
                f"revoke. Give the id: {id} for the paired one, {namesake.id} for the lost one.",
            )
        withdrawals = self._withdrawals[id]
        former_keys = awaited.former_keys if (awaited := self._outstanding_for(id)) else []
        if lost := self._peers.get(id):
            former_keys = self._peers.dead_keys(lost)
        # A Mind is asked too. It cannot comply, but its owner must hear that it is left open.
        hands = [peer for peer in self._peers if peer.id != id and peer.roles != ["face"]]
        hands.sort(key=lambda hand: hand.name)
        for hand in hands:
            hand.revocations[id] = Revocation(name, id, hand.name, "waiting", "", former_keys)
        with trio.CancelScope(shield=True):
            try:
                await self._peers.save(*hands)
            finally:  # A full disk must not leave the device its access.
                self.start()
                self._asked.announce()
                if peer := self._peers.get(id):
                    await self._unpair(peer)
        with trio.move_on_after(_FIRST_ANSWERS_TIMEOUT):
            async with trio.open_nursery() as waiting:
                for hand in hands:
                    waiting.start_soon(self._first_answer, hand, id)
        if self._withdrawals[id] != withdrawals:  # A request that is gone may not have been met.
            raise MeshError(
                Code.CANCELLED,
                f"The requests to revoke {name} were withdrawn meanwhile, by --give-up or a new "
                "pairing. Some Hands may still trust it. To ask again, repeat this with its id: "
                f"{id}",
            )
        done = Revocation(name, id, "", "revoked", "")
        answers = [hand.revocations.get(id) or evolve(done, hand=hand.name) for hand in hands]
        faces = [peer.name for peer in self._peers if peer.roles == ["face"]]
        nearby = self._discovery.nearby.values()
        strangers = [it.name for it in nearby if it.id != id and not self._peers.get(it.id)]
        return Revocations(name, answers, id, sorted(faces + strangers))

    async def give_up(self, request: ByName, _: ServerChannel) -> Revocations:
        """Stop asking peers to unpair the named device."""
        awaited = self._outstanding_for(request.peer)  # Its replacement may have taken its name.
        id, name = (awaited.id, awaited.peer) if awaited else self._identify(request.peer)
        return Revocations(name, await self.withdraw(id))

    async def withdraw(self, id: str) -> list[Revocation]:
        """Delete the outstanding requests to unpair the device `id`, and return them."""
        hands = [hand for hand in self._peers if id in hand.revocations]
        withdrawn = [hand.revocations.pop(id) for hand in hands]
        self._withdrawals.update(each.id for each in withdrawn)
        await self._peers.save(*hands)
        return withdrawn

    def _outstanding_for(self, text: str) -> Revocation | None:
        """An outstanding request to unpair the device with that name or id."""
        wanted = text.casefold()
        return next((r for r in self.outstanding if wanted in (r.peer.casefold(), r.id)), None)

    def _identify(self, text: str) -> tuple[str, str]:
        """The id and name of the device that `text` means. It may be unpaired here already."""
        try:
            peer = self._peers.other(text)
        except MeshError as error:
            if error.code != Code.UNKNOWN_PEER:
                raise
            if awaited := self._outstanding_for(text):
                return awaited.id, awaited.peer
            if DEVICE_ID.fullmatch(wanted := text.casefold()):
                if (rekeyed := self._peers.with_key(wanted)) and rekeyed is not self._peers.own:
                    return rekeyed.id, rekeyed.name
                return wanted, wanted[:12]
            by_id = "If it is not paired here, give its id, from `meshd peers --json` on a Hand."
            raise MeshError(error.code, f"{error} {by_id}") from None
        return peer.id, peer.name

    async def _first_answer(self, hand: Peer, id: str) -> None:
        with suppress(MeshError):
            await self._links.reach(hand)
            await self._answers.until(
                lambda: id not in hand.revocations or hand.revocations[id].why
            )

    async def _keep_asking(self, hand: Peer, key: str) -> None:
        while _waiting(hand) and self._peers.get(key) is hand:
            # Not `wait_for`, which would dial twice a second at a Hand that is off for weeks.
            if not (link := self._links.standing(hand)):
                await self._links.changes.next()
                continue
            asked = _waiting(hand)[0]
            try:
                for id in (asked.id, *asked.former_keys):
                    await link.connection.request(methods.PEER_REVOKE, ById(id))
                hand.revocations.pop(asked.id, None)
            except MeshError as error:
                if asked.id in hand.revocations:
                    hand.revocations[asked.id] = _after_error(error, asked)
            if self._peers.get(hand.id) is hand:
                with suppress(MeshError):  # Unsaved, it is asked again after the next start.
                    await self._peers.save(hand)
            self._answers.announce()
            if any(each.id == asked.id for each in _waiting(hand)):
                with trio.move_on_after(_RETRY_PAUSE):
                    await self._asked.next()
        self._being_asked.discard(key)
        self.start()  # It may have been given a new key, or paired and asked anew, meanwhile.


def _waiting(hand: Peer) -> list[Revocation]:
    return [each for each in hand.revocations.values() if each.state == "waiting"]


def _after_error(error: MeshError, asked: Revocation) -> Revocation:
    """How a request stands once its peer has answered with `error`."""
    if error.code == Code.UNKNOWN_METHOD:
        why = f"It is not a Hand, or has an older meshd. Run there: meshd unpair {asked.id}"
        return evolve(asked, state="refused", why=why)
    refused = error.code in (Code.DENIED, Code.INVALID)
    return evolve(asked, state="refused" if refused else "waiting", why=error.message[:_WHY_KEPT])
