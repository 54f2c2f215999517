"""Devices that a peer introduces: taken from an admin, and otherwise left to the Hand's owner."""

import hashlib
import posixpath
from contextlib import suppress
from typing import Final

import trio
from attrs import evolve, frozen

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.runs.journal import Journal
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.storage.table import Table
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.enrolment import (
    NEWCOMER_PREFIX,
    DecideNewcomer,
    Introduced,
    Introduction,
    Newcomer,
    Newcomers,
)
from meshd_protocol.messages.links import Empty, Grant, Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import State
from meshd_protocol.wire.convert import encode, require, unstructure

_MOST_WAITING: Final = 32  # From each peer.
_LARGEST: Final = 16 * 1024
_DIAL_AFTER: Final = 1.0  # By then the introducer has told the newcomer of this Hand.


@frozen
class Asked:
    """An introduction, with its grant's defaults filled in, and the id of who sent it."""

    by: str
    introduction: Introduction


class NewcomerApi:
    """The handlers of `peer.introduce` and of the owner's answer. Each step is audited."""

    def __init__(self, node: Node, policy: PolicyFile, journal: Journal) -> None:
        self._node = node
        self._peers = node.peers
        self._policy = policy
        self._journal = journal
        self._waiting = Table(node.peers_database, "newcomers", Asked)
        self._deciding = trio.Lock()
        node.on_unpair.append(self.forget)
        node.notices.append(self._problems)
        node.links.is_introduced = self._waits

    def _problems(self) -> list[str]:
        if count := len(self._waiting.rows):
            return [f"Introductions wait for your answer ({count}). Run here: meshd approvals"]
        return []

    def _waits(self, link_key: bytes) -> bool:
        rows = self._waiting.rows.values()
        return any(each.introduction.contact.link_key == link_key for each in rows)

    async def introduce(self, request: Introduction, channel: ServerChannel) -> Introduced:
        """Decide an introduction, or leave it to the owner. A repeat learns how it stands."""
        caller = channel.caller.device
        require(len(encode(request)) <= _LARGEST, "grant", "is too large")
        async with self._deciding:
            if entry := self._journal.find(caller, _id(caller, request)):
                if entry.state is not State.SUCCEEDED:
                    raise (entry.outcome.error or Problem(Code.CONFLICT, "Ask anew.")).error()
                return Introduced("accepted", await self._policy.of(request.contact.id))
            if request.replaces and not self._replaced(request):
                return Introduced("unknown")
            own = await self._policy.of(caller)
            asked = Asked(caller, evolve(request, grant=await self._with_defaults(request, own)))
            if own.access == "admin" and own.approver:
                return await self._accept(asked, f"{self._peers.name_of(caller)} (direct)")
            await self._leave_to_owner(asked)
            return Introduced("asked")

    async def list(self, _: Empty, __: ServerChannel) -> Newcomers:
        shown = []
        for each in [self._shown(id, asked) for id, asked in self._waiting.rows.items()]:
            with suppress(MeshError):  # The new access also holds in the folders that it has.
                share = [*(await self._policy.of(each.device)).share, *each.grant.share]
                each = evolve(each, grant=evolve(each.grant, share=[*dict.fromkeys(share)]))
            shown.append(each)
        return Newcomers(self._node.device.name, shown)

    async def decide(self, request: DecideNewcomer, _: ServerChannel) -> Empty:
        own = self._node.device.name
        async with self._deciding:
            if not (asked := self._waiting.rows.get(request.id)):
                raise MeshError(
                    Code.NOT_FOUND,
                    f"No introduction waits on {own} under that id. Only the owner of the Hand "
                    "can answer one, and `meshd approvals` there shows it.",
                )
            if request.allow:
                await self._accept(asked, f"{own} (person)")
            else:
                entry = self._entry(asked, f"{own} (person, denied)")
                denial = MeshError(Code.DENIED, f"The owner of {own} has denied it.")
                await self._conclude(entry, State.REJECTED, denial)
        return Empty()

    async def _with_defaults(self, request: Introduction, own: Grant) -> GrantChange:
        """Unless it has access already, a device gets `work` on the folders of its introducer."""
        change = request.grant
        if request.replaces:
            return GrantChange()
        base = next(iter(own.share), "~")
        share = [it if it.startswith("~") else posixpath.join(base, it) for it in change.share]
        require("\0" not in "".join(share), "share", "cannot hold a NUL character")
        has = await self._policy.of(request.contact.id)
        access = change.access or ("read" if own.access == "read" else "work")
        if has.access != "none" and not change.access:
            access = has.access
        if access != "none" and not (share or has.share):
            share = own.share
        return evolve(change, access=access, share=share, unshare=[])

    async def _leave_to_owner(self, asked: Asked) -> None:
        id, rows = _id(asked.by, asked.introduction), self._waiting.rows
        if id in rows:
            return
        for other, each in [*rows.items()]:  # The new one has its own id, so no answer is misread.
            if (each.by, each.introduction.contact.id) == (asked.by, asked.introduction.contact.id):
                self._waiting.remove(other)
        if sum(each.by == asked.by for each in rows.values()) >= _MOST_WAITING:
            raise MeshError(Code.BUSY, f"{_MOST_WAITING} introductions wait for its owner already.")
        self._waiting.save(id, asked)
        call = evolve(self._entry(asked, "").call, id=f"{id}-asked", tool="ask_to_introduce")
        if not self._journal.find(asked.by, call.id):
            await self._conclude(self._journal.unrecorded(asked.by, call), State.SUCCEEDED)
        await self._waiting.database.synced()
        device, what = self._node.device, f"introduce {asked.introduction.contact.name}"
        device.attention.add(
            device.id, id, f"{device.name}: {what}", "", lambda: id in rows, has_card=False
        )

    async def _accept(self, asked: Asked, approver: str) -> Introduced:
        """Journal the introduction, and then pair with its device and give the grant."""
        entry, contact = self._entry(asked, approver), asked.introduction.contact
        with trio.CancelScope(shield=True):
            await self._policy.current()  # While it is broken, the introduction is not used up.
            self._journal.record(entry, State.RUNNING)
            try:
                await self._journal.database.synced()
                known = self._peers.with_key(contact.id)
                has = await self._policy.of(known.id) if known else Grant()
                grant = await self._policy.changed(has, asked.introduction.grant)
                peer = await self._pair(asked, grant)
            except MeshError as error:
                await self._conclude(entry, State.FAILED, error)
                raise
            await self._conclude(entry, State.SUCCEEDED)
        gave = await self._policy.of(peer.id)
        return Introduced("accepted", gave, await self._policy.prepare(gave))

    async def _pair(self, asked: Asked, grant: Grant) -> Peer:
        contact, old = asked.introduction.contact, self._replaced(asked.introduction)
        if not self._peers.get(asked.by) or (asked.introduction.replaces and not old):
            raise MeshError(Code.UNKNOWN_PEER, "A device that it names was unpaired meanwhile.")
        if not (peer := self._peers.with_key(contact.id)):
            peer = self._node.roster.stranger(contact, asked.by)
            peer.gives_nothing = True
        if peer is self._peers.own or peer.id == asked.by:
            raise MeshError(Code.INVALID, "An introduction names a third device.")
        # Any peer may have told of that id, so only this link key may get the grant.
        if peer.id == contact.id and peer.link_key != contact.link_key:
            raise MeshError(
                Code.CONFLICT,
                f"{self._node.device.name} knows {contact.name} by another link key. "
                f"Run there: meshd unpair {peer.name}",
            )
        peer.promised = None
        self._peers.add(peer)
        self._node.links.keep(peer, after=_DIAL_AFTER)
        if old:
            await self._node.roster.replace(old, peer)
        else:
            self._policy.give(peer.id, peer.name, grant)
            await self._peers.save()
        return peer

    def _replaced(self, introduction: Introduction) -> Peer | None:
        known = map(self._peers.with_key, introduction.replaces)
        return next((peer for peer in known if peer and peer is not self._peers.own), None)

    def forget(self, device: str) -> None:
        """Drop what an unpaired device has asked for, and what was asked for it."""
        for id, asked in [*self._waiting.rows.items()]:
            if device in (asked.by, asked.introduction.contact.id, *asked.introduction.replaces):
                with suppress(MeshError):  # A full disk must not hold up the unpairing.
                    self._waiting.remove(id)

    def _shown(self, id: str, asked: Asked) -> Newcomer:
        contact, old = asked.introduction.contact, self._replaced(asked.introduction)
        known = self._peers.with_key(contact.id)
        name = known.name if known else self._peers.free_name(contact.name)
        return Newcomer(
            id=id,
            by=self._peers.name_of(asked.by),
            name=old.name if old else name,
            device=contact.id,
            grant=asked.introduction.grant,
            replaces=old.name if old else "",
        )

    def _entry(self, asked: Asked, approver: str) -> Run:
        shown = self._shown(_id(asked.by, asked.introduction), asked)
        args = {"peer": shown.name, "id": shown.device, **unstructure(shown.grant)}
        args |= {"replaces": shown.replaces} if shown.replaces else {}
        entry = self._journal.unrecorded(asked.by, Call(shown.id, "introduce", args))
        entry.approval.credit(approver or None)
        return entry

    async def _conclude(self, entry: Run, state: State, error: MeshError | None = None) -> None:
        entry.outcome.error = Problem.of(error) if error else None
        self._journal.conclude(entry, state, None, None)
        if entry.call.id in self._waiting.rows:
            self._waiting.remove(entry.call.id)
        await self._journal.database.synced()


def _id(by: str, introduction: Introduction) -> str:
    """The id under which it is journalled and shown. Another peer cannot choose the same."""
    return NEWCOMER_PREFIX + hashlib.sha256(f"{by} {introduction.id}".encode()).hexdigest()[:16]
