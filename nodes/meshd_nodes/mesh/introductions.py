"""Introducing a peer to Hands, and them to it, for as long as it takes to reach each."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.links.links import Link, Links
from meshd_nodes.mesh.peers import OwedIntroduction, Peer, Peers
from meshd_nodes.mesh.roster import Roster
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import ByName, GrantChange
from meshd_protocol.messages.enrolment import (
    Contact,
    Contacts,
    Dropped,
    Introduce,
    Introduction,
    Introductions,
    IntroductionStatus,
    Replace,
)
from meshd_protocol.messages.links import DEVICE_ID

_FIRST_ANSWERS_TIMEOUT: Final = 10.0
_RETRY_PAUSE: Final = 5.0
_WHY_KEPT: Final = 1000
_OPEN: Final = ("waiting", "asked")
_PASSING: Final = (Code.LINK_LOST, Code.BAD_POLICY, Code.STORAGE, Code.BUSY, Code.INTERNAL)


class Introducer:
    """Serves `meshd introduce` and `meshd replace`.

    What a peer has yet to hear is stored in its record, so it outlasts a restart: for a Hand the
    introduction, and for the introduced device the Hands that have not refused it.
    """

    def __init__(self, peers: Peers, links: Links, roster: Roster, nursery: trio.Nursery) -> None:
        self._peers = peers
        self._links = links
        self._roster = roster
        self._nursery = nursery
        self._wake: dict[str, trio.Event] = {}  # For each peer that has a task.
        self._answers = Changes()
        roster.on_replace.append(lambda *_: self.start())

    def start(self) -> None:
        for peer in self._peers:
            self._send_soon(peer)

    def problems(self) -> list[str]:
        """A line for each introduction that a Hand has yet to accept, or has refused."""
        found = self._outstanding()
        names = dict.fromkeys(each.peer for each in found)
        hints = (f"To stop asking: meshd introduce {name} --give-up" for name in names)
        return [*map(str, found), *hints]

    def _outstanding(self) -> list[IntroductionStatus]:
        return [
            self._status(hand, owed)
            for hand in self._peers
            for owed in hand.introductions
            if self._peers.with_key(owed.peer)
        ]

    async def introduce(self, request: Introduce, _: ServerChannel) -> Introductions:
        peer = self._peers.other(request.peer)
        hands = [h for h in self._peers.targets(request.target) if h is not peer]
        if not (hands := [hand for hand in hands if hand is not self._peers.own]):
            raise MeshError(
                Code.INVALID,
                f"Name a Hand other than this device and {peer.name}. To change what it may do "
                f"here: meshd grant {peer.name}",
            )
        await self._require_willing(peer)
        return await self._ask_all(peer, hands, request.grant, [])

    async def replace(self, request: Replace, _: ServerChannel) -> Introductions:
        """Replace a device here, and if asked at every Hand. Then its id may be any device's."""
        new, id = self._peers.other(request.new), request.old.casefold()
        is_gone = request.everywhere and DEVICE_ID.fullmatch(id) and not self._peers.with_key(id)
        old = None if is_gone else self._peers.other(request.old)
        if old and self._links.standing(old) and not self._links.standing(new):
            raise MeshError(
                Code.CONFLICT,
                f"{old.name} is online and {new.name} is not, so nothing was changed. This would "
                f"unpair {old.name}, and put {new.name} in its place. If you mean that, bring "
                f"{new.name} online and repeat it. To unpair {new.name} instead, swap the names.",
            )
        if request.everywhere:
            await self._require_willing(new)
        keys = [old.id, *self._peers.dead_keys(old)] if old else [id]
        if not old and id in new.replaced:  # It was done here before.
            keys += [key for key in self._peers.dead_keys(new) if key in new.replaced]
        if old:
            await self._roster.replace(old, new)
        hands = [each for each in self._peers if each is not new and each.roles != ["face"]]
        asked = await self._ask_all(new, hands if request.everywhere else [], GrantChange(), keys)
        return evolve(asked, warnings=[*asked.warnings, *self._without_access(new, asked)])

    def _without_access(self, new: Peer, asked: Introductions) -> list[str]:
        """How to give others their access to a replaced Hand. Only its lost policy knew what."""
        names = {each.hand for each in asked.hands if each.state != "unknown"}
        others = [peer for peer in self._peers if peer.name in names]
        if not others or new.gives_nothing or "hand" not in new.roles:
            return []
        others.sort(key=lambda peer: not peer.gives_nothing)  # Those are likely to be laptops.
        return [
            f"The new {new.name} does not have the old one's policy, and may give nothing to "
            f"{', '.join(peer.name for peer in others)}. For each that is to use it, choose one, "
            f"as in: meshd introduce {others[0].name} {new.name} --access admin"
        ]

    async def give_up(self, request: ByName, _: ServerChannel) -> Dropped:
        """Stop introducing the named device. A Hand that has asked its owner goes on asking."""
        peer, before = self._peers.other(request.peer), len(self._outstanding())
        await self._peers.save(*(hand for hand in self._peers if self._drop(hand, peer)))
        return Dropped(before - len(self._outstanding()))

    def forget(self, device: str) -> None:
        """Never introduce a device that was unpaired, even if it pairs again."""
        if self._peers.with_key(device) in (None, self._peers.get(device)):  # Not a new key.
            for hand in self._peers:
                if any(owed.peer == device for owed in hand.introductions):
                    hand.introductions = [it for it in hand.introductions if it.peer != device]
                    with suppress(MeshError):
                        self._peers.add(hand)

    async def _require_willing(self, peer: Peer) -> None:
        """Raise if the device would not take Hands from this one. If it is offline, go on."""
        try:
            link = await self._links.reach(peer)
            await link.connection.request(methods.PEER_MEET, Contacts([]))
        except MeshError as error:
            is_away = error.code in (Code.UNREACHABLE, Code.LINK_LOST)
            if error.code == Code.UNKNOWN_METHOD or (is_away and not peer.own_name):
                raise MeshError(
                    Code.UNKNOWN_METHOD,
                    f"{peer.name} has a meshd that knows no introductions. Upgrade it there.",
                ) from None
            if not is_away:
                raise

    async def _ask_all(
        self, peer: Peer, hands: list[Peer], grant: GrantChange, replaces: list[str]
    ) -> Introductions:
        """Store an introduction for each Hand, and wait a while for those that are online."""
        asked = []
        for hand in sorted(hands, key=lambda hand: hand.name):
            owed = OwedIntroduction(os.urandom(8).hex(), peer.id, grant, replaces)
            # It takes the place of an earlier one, but a grant must not cancel a replacement.
            self._drop(hand, peer, lambda earlier: earlier.replaces[:1] == replaces[:1])
            hand.introductions.append(owed)
            asked.append((hand, owed))
        with trio.CancelScope(shield=True):
            await self._peers.save(*hands)
            self.start()
        with trio.move_on_after(_FIRST_ANSWERS_TIMEOUT):
            async with trio.open_nursery() as waiting:
                for hand, owed in asked:
                    waiting.start_soon(self._first_answer, hand, owed)
            await self._answers.until(lambda: not (peer.contacts and self._links.standing(peer)))
        late = f"{peer.name} is told of its new Hands when it is next linked to this device."
        found = [self._status(hand, owed) for hand, owed in asked]
        return Introductions(
            peer.name, found, [late] if peer.contacts else [], "".join(replaces[:1])
        )

    async def _first_answer(self, hand: Peer, owed: OwedIntroduction) -> None:
        with suppress(MeshError):
            await self._links.reach(hand)
            await self._answers.until(lambda: owed.state != "waiting" or owed.why)

    def _drop(
        self, hand: Peer, peer: Peer, which: Callable[[OwedIntroduction], bool] = bool
    ) -> bool:
        """Take introductions of `peer` out of a Hand's record. True if there were any."""
        before = hand.introductions
        hand.introductions = [
            it for it in before if not (self._peers.with_key(it.peer) is peer and which(it))
        ]
        return len(hand.introductions) != len(before)

    def _status(self, hand: Peer, owed: OwedIntroduction) -> IntroductionStatus:
        name, replaces = self._peers.name_of(owed.peer), next(iter(owed.replaces), "")
        return IntroductionStatus(name, hand.name, owed.state, owed.why, owed.gave, replaces)

    def _send_soon(self, peer: Peer) -> None:
        if peer.id in self._wake:
            self._wake[peer.id].set()
        elif _is_owed(peer):
            self._wake[peer.id] = trio.Event()
            self._nursery.start_soon(self._keep_sending, peer.id)

    async def _keep_sending(self, id: str) -> None:
        while (peer := self._peers.get(id)) and _is_owed(peer):
            if not (link := self._links.standing(peer)):
                await self._links.changes.next()
                continue
            wake = self._wake[id] = trio.Event()
            for owed in [each for each in peer.introductions if each.state in _OPEN]:
                await self._ask(peer, link, owed)
            if peer.contacts:
                await self._tell(peer, link)
            self._answers.announce()
            if _is_owed(peer):
                with trio.move_on_after(_RETRY_PAUSE):
                    await wake.wait()
        del self._wake[id]

    async def _ask(self, hand: Peer, link: Link, owed: OwedIntroduction) -> None:
        if owed not in hand.introductions:
            return
        before, peer = (owed.state, owed.why), self._peers.with_key(owed.peer)
        try:
            if not peer:
                raise MeshError(Code.UNKNOWN_PEER, "It was unpaired here.")
            introduction = Introduction(owed.id, _contact(peer), owed.grant, owed.replaces)
            answer = await link.connection.request(methods.PEER_INTRODUCE, introduction)
            owed.state, owed.gave, why = answer.state, answer.gave, " ".join(answer.warnings)
        except MeshError as error:
            owed.state, why = owed.state if error.code in _PASSING else "refused", error.message
            if error.code == Code.UNKNOWN_METHOD and "hand" in hand.roles:
                why = "Its meshd knows no introductions. Upgrade it, or use `meshd pair` there."
        owed.why = why[:_WHY_KEPT]
        if (owed.state, owed.why) == before:
            return
        if not peer or owed.state in ("accepted", "unknown"):
            hand.introductions = [each for each in hand.introductions if each is not owed]
        if peer and owed.state in ("accepted", "asked"):
            peer.contacts = [*dict.fromkeys([*peer.contacts, hand.id])]
            self._store(peer)
            self._send_soon(peer)
        self._store(hand)

    async def _tell(self, peer: Peer, link: Link) -> None:
        told = [*peer.contacts]
        contacts = [_contact(hand) for hand in map(self._peers.with_key, told) if hand]
        with suppress(MeshError):
            await link.connection.request(methods.PEER_MEET, Contacts(contacts))
            peer.contacts = [each for each in peer.contacts if each not in told]
            self._store(peer)

    def _store(self, peer: Peer) -> None:
        """It needs no sync: unsaved, the same is sent again, and gets the same answer."""
        if self._peers.get(peer.id) is peer:
            with suppress(MeshError):
                self._peers.add(peer)


def _is_owed(peer: Peer) -> bool:
    return bool(peer.contacts) or any(owed.state in _OPEN for owed in peer.introductions)


def _contact(peer: Peer) -> Contact:
    return Contact(peer.id, peer.name, peer.link_key, peer.addresses, peer.roles, peer.own_name)
