"""Deleting conversations, on request or by `keep_days`, and showing what each holds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import structlog
import trio

from meshd_nodes.ages import Ages
from meshd_nodes.changes import Changes
from meshd_nodes.mesh.calls.outbox import Erasure
from meshd_nodes.mesh.node import Node
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.mind.log import erasing
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.schedules.api import ScheduleApi
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.turns.loops import Loops
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ByConversation
from meshd_protocol.errors import Code, MeshError, unexpected
from meshd_protocol.messages.links import Empty
from meshd_protocol.messages.storage import ConversationSize, ConversationSizes, Holdings
from meshd_protocol.workflows.specs import Latest

log = structlog.get_logger()

_RETRY_PAUSE: Final = 60.0
_LONGEST_INTERVAL: Final = 3600.0
_ALL: Final = -1  # As a limit in SQL.


class Deletion:
    """A deletion is one commit that marks the conversation. One task then erases all that are.

    Each of its steps can be repeated, and the mark goes last, so a crash only delays it.
    """

    def __init__(
        self,
        node: Node,
        store: Store,
        conversations: ConversationRegistry,
        loops: Loops,
        artifacts: ArtifactStore,
        schedules: ScheduleApi,
        settings: Callable[[], MindSettings],
        nursery: trio.Nursery,
    ) -> None:
        self.problem = ""  # Why what is marked could not be erased.
        self._node = node
        self._store = store
        self._conversations = conversations
        self._loops = loops
        self._artifacts = artifacts
        self._schedules = schedules
        self._settings = settings
        self._nursery = nursery
        self._working = False
        self._changes = Changes()

    def serve(self) -> None:
        self._node.dispatcher.serve(methods.MIND_SIZES, self._sizes)
        self._node.dispatcher.serve(methods.MIND_HOLDINGS, self._holdings)
        self._node.dispatcher.serve(methods.MIND_DELETE, self._delete)

    def wake(self) -> None:
        """Erase what is marked, in the background."""
        self.problem = ""
        self._changes.announce()
        if not self._working:
            self._working = True
            self._nursery.start_soon(self._work)

    async def keep_to_retention(self) -> None:
        """Delete the conversations that have lain idle for `keep_days`. It never returns."""
        ages = Ages()
        while True:
            seconds = 0.0
            ages.notice()
            with suppress(MeshError):  # Broken settings delete nothing.
                if seconds := self._settings().keep_days * 86400:
                    self._expire(ages.cutoff(seconds))
            await trio.sleep(min(_LONGEST_INTERVAL, max(1.0, seconds or _LONGEST_INTERVAL)))

    def _expire(self, cutoff: float) -> None:
        in_use = {*self._schedules.writers()}
        in_use |= {self._conversations.head(id).root or id for id in self._store.busy()}
        if old := [id for id in self._store.recent(_ALL, cutoff) if id not in in_use]:
            erasing.mark(self._store, old, "keep_days")
            self.wake()

    async def _sizes(self, request: Latest, _: ServerChannel) -> ConversationSizes:
        sizes = await erasing.sizes(self._store)
        sizes.update(self._artifacts.sizes())
        ids = sorted(self._store.recent(_ALL), key=lambda id: -sizes[id])
        heads = map(self._conversations.head, ids[: request.limit])
        largest = [ConversationSize(h.id, h.title, h.updated, sizes[h.id]) for h in heads]
        return ConversationSizes(largest, len(ids), self._settings().keep_days)

    async def _holdings(self, request: ByConversation, _: ServerChannel) -> Holdings:
        head = self._conversations.find_root(request.conversation).head
        below = erasing.subtasks(self._store)[head.id]
        calls = await erasing.calls_in(self._store, [head.id, *below])
        devices = {call.device or str(call.args.get("device") or "") for call in calls}
        return Holdings(
            id=head.id,
            title=head.title,
            running=bool(head.in_turn or head.calls),
            subtasks=len(below),
            artifacts=len(self._artifacts.recent(head.id, _ALL)),
            schedules=self._schedules.writers().get(head.id, []),
            devices=sorted(devices - {self._node.device.name, "local", ""}),
        )

    async def _delete(self, request: ByConversation, channel: ServerChannel) -> Empty:
        """Replies once all is erased. A repeat changes nothing."""
        id, peers, sender = request.conversation, self._node.peers, channel.caller.device
        if not self._store.is_deleted(id):
            conversation = self._conversations.find_root(id)
            if conversation.id != id:  # Sent twice, `last` would mean two conversations.
                raise MeshError(Code.INVALID, f"To delete it, give its whole id: {conversation.id}")
            creator = peers.heir(conversation.head.creator)
            if sender not in (peers.own.id, creator and creator.id):
                raise MeshError(
                    Code.DENIED,
                    "An operator can delete only the conversations that it began. "
                    f"Run on {peers.own.name}: meshd history {id} --delete",
                )
            conversation.halt(peers.name_of(sender))  # First, so that no restart runs its queue.
            erasing.mark(self._store, [id], peers.name_of(sender))
        self.wake()
        await self._changes.until(lambda: self.problem or id not in erasing.marked(self._store))
        if id in erasing.marked(self._store):
            raise MeshError(Code.STORAGE, self.problem)
        return Empty()

    async def _work(self) -> None:
        while True:
            try:
                if not (marked := erasing.marked(self._store)):
                    break
                await self._erase(marked)
                self.problem = ""
            except Exception as error:  # It must not take the daemon down.
                if not isinstance(error, MeshError):
                    log.exception("erasing failed")
                cause = error if isinstance(error, MeshError) else unexpected("The Mind", error)
                self.problem = (
                    f"A deleted conversation is not yet erased from the disk. {cause} "
                    "meshd tries again each minute."
                )
            self._changes.announce()
            with trio.move_on_after(_RETRY_PAUSE):
                await self._changes.until(lambda: not self.problem)
        self._working = False

    async def _erase(self, marked: dict[str, str]) -> None:
        await self._store.database.synced()  # No power cut may bring back half a conversation.
        self._schedules.stop_writers(marked)
        for each in self._conversations.in_memory():
            if each.id in marked:
                await self._loops.stop(each, marked[each.id])
        await self._loops.ended(marked)
        below = erasing.subtasks(self._store)
        ids = [id for root in marked for id in (root, *below[root])]
        calls = await erasing.calls_in(self._store, ids)
        for erase in self._node.on_erase:
            await erase(Erasure({*marked}, {call.id for call in calls}))
        await self._artifacts.erase(marked)
        erasing.drop(self._store, ids)
        for each in self._conversations.in_memory():
            if each.id in ids:
                each.close()
        erasing.finish(self._store, marked)
        for id, who in marked.items():
            log.info("conversation deleted", conversation=id, by=who)
