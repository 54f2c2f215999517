"""Merging the audit trails of several Hands into one, in the order of this device's clock."""

import time
from collections import deque
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import (
    AUDIT_PAGE,
    Audit,
    AuditEntry,
    AuditQuery,
    MergeTrails,
    Trail,
    Trails,
)
from meshd_protocol.messages.links import Problem

_CLOCK_TIMEOUT: Final = 5.0
_PAGE_TIMEOUT: Final = 120.0


@frozen
class TrailMerger:
    """The handler of `audit.merge`."""

    _peers: Peers
    _links: Links

    async def merge(self, request: MergeTrails, channel: ServerChannel) -> Trails:
        """Send the newest entries as notes, newest first. The reply says how each Hand answered.

        Each Hand's entries keep the order of its journal, even if its clock has jumped.
        """
        query = request.query
        if query.peer:  # Each Hand has its own labels, so a name that is known here goes as an id.
            with suppress(MeshError):
                query = evolve(query, peer=self._peers.named(query.peer).id)
        hands = self._peers.targets(request.on)
        if len(hands) > 1:  # Each Hand has its own numbers.
            query = evolve(query, before=None)
        readers = [_Reader(hand, self._links, query) for hand in hands]
        async with trio.open_nursery() as asking:
            for reader in readers:
                asking.start_soon(reader.begin)
        page: list[AuditEntry] = []
        for left in reversed(range(query.limit)):
            if not (unread := [reader for reader in readers if reader.entries]):
                break
            newest = max(unread, key=lambda reader: reader.entries[0].created)
            entry = newest.entries.popleft()
            known = self._peers.get(entry.caller)
            page.append(evolve(entry, peer=known.name) if known else entry)
            if len(page) == AUDIT_PAGE:
                channel.note(Audit(page))
                page = []
            if not newest.entries:
                await newest.read_on(left)
        channel.note(Audit(page))
        return Trails([reader.trail for reader in readers])


class _Reader:
    """One Hand's trail, a page at a time, with its times put on this device's clock.

    It raises nothing: a failure ends its entries, and is in `trail`.
    """

    def __init__(self, hand: Peer, links: Links, query: AuditQuery) -> None:
        self.entries: deque[AuditEntry] = deque()
        self.trail = Trail(hand.name)
        self._hand = hand
        self._links = links
        self._query = query
        self._more = True

    async def begin(self) -> None:
        """Compare the clocks, and read the first page."""
        try:
            await self._links.reach(self._hand)
            sent = time.time()
            theirs = (await self._ask(AuditQuery(limit=0), _CLOCK_TIMEOUT)).now
        except MeshError as error:
            return self._fail(error)
        # A round trip bounds the difference. Within those bounds, the clocks count as equal.
        received = time.time()
        ahead = 0.0 if sent <= theirs <= received else theirs - (sent + received) / 2
        self.trail = evolve(self.trail, ahead=ahead)
        since, until = (_moved(each, ahead) for each in (self._query.since, self._query.until))
        self._query = evolve(self._query, since=since, until=until)
        await self.read_on(self._query.limit)

    async def read_on(self, wanted: int) -> None:
        if not (self._more and (limit := min(wanted, AUDIT_PAGE))):
            return None
        try:
            page = await self._ask(evolve(self._query, limit=limit), _PAGE_TIMEOUT)
        except MeshError as error:
            return self._fail(error)
        self.trail, back = evolve(self.trail, only_own=page.only_own), -self.trail.ahead
        self.entries += (
            evolve(e, hand=self._hand.name, created=e.created + back, ended=_moved(e.ended, back))
            for e in page.entries
        )
        self._more = len(page.entries) == limit
        if self._more:
            self._query = evolve(self._query, before=page.entries[-1].number)

    async def _ask(self, query: AuditQuery, timeout: float) -> Audit:
        link = await self._links.reach(self._hand)
        with trio.move_on_after(timeout):
            return await link.connection.request(methods.AUDIT_READ, query)
        raise MeshError(Code.UNREACHABLE, f"{self._hand.name} did not answer within {timeout:g} s.")

    def _fail(self, error: MeshError) -> None:
        self._more, self.trail = False, evolve(self.trail, error=Problem.of(error))


def _moved(moment: float | None, seconds: float) -> float | None:
    return None if moment is None else moment + seconds
