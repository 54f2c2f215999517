"""Streaming a conversation's events to one subscriber."""

import time
from collections.abc import Awaitable, Callable
from typing import Final

import trio

from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.log.conversation import Conversation, deleted
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Current, Delta, Event, write
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.conversation.state import Snapshot
from meshd_protocol.wire.codec import pack
from meshd_protocol.wire.frames import ACK, POSITION
from meshd_protocol.wire.streams import EVENT_LENGTH, STDOUT, Sender

_BATCH: Final = 64
_AFTER_A_LOSS: Final = 200


class Subscriber:
    """Sends stored events and live text in order, as fast as the subscriber reads them.

    It has a place in the log and no queue of its own, so a slow reader costs no memory.
    """

    def __init__(self, store: Store, conversation: Conversation, channel: ServerChannel) -> None:
        self._store = store
        self._conversation = conversation
        self._channel = channel
        self._sender = Sender(channel.stream, STDOUT)
        self._seq = 0
        self._drafts: dict[str, int] = {}  # How much of each has been sent.
        channel.on_frame = self._hear

    async def send(self, request: Subscribe, check_grant: Callable[[], Awaitable[object]]) -> None:
        conversation = self._conversation
        await self._start(request)
        end = request.through if request.through is not None else 2**62
        end = end if request.follow else min(end, conversation.head.seq)
        caught_up = False
        while True:
            await check_grant()
            if conversation.closed:
                raise deleted(conversation.id)
            if (behind := min(end, conversation.head.seq) - self._seq) > 0:
                records = self._store.records(conversation.id, self._seq, min(behind, _BATCH))
                self._seq += len(records)
                await self._write(records)
                await trio.lowlevel.checkpoint()
                continue
            news = self._deltas() if self._seq == conversation.head.seq else []
            if not caught_up:
                news.append(self._stamped(Current, at=time.time()))
            caught_up = True
            await self._write([pack(write(event)) for event in news])
            if self._seq >= end:
                return
            await conversation.changes.until(lambda: conversation.closed or self._has_news())

    async def _start(self, request: Subscribe) -> None:
        newest, last = self._conversation.head.seq, request.last
        if last is None and request.after <= newest:
            self._seq = request.after
            return
        # A subscriber that is ahead has seen events that a power cut or a restore took away.
        upto = min(newest, request.through or newest, request.after or newest)
        upto -= _AFTER_A_LOSS if last is None else last
        head = self._store.checkpoint(self._conversation.id, upto)
        self._seq = head.seq
        await self._write([pack(write(self._stamped(Snapshot, head=head)))])

    def _has_news(self) -> bool:
        return self._seq < self._conversation.head.seq or any(
            draft.start + len(draft.text) > self._drafts.get(id, 0)
            for id, draft in self._conversation.drafts.items()
        )

    def _deltas(self) -> list[Event]:
        """However many tokens a slow subscriber has missed, they make one delta."""
        deltas, sent = [], {}
        for id, draft in self._conversation.drafts.items():
            offset = max(draft.start, self._drafts.get(id, 0))
            if text := draft.text[offset - draft.start :]:
                facts = {"message": id, "text": text, "offset": offset, "output": draft.output}
                deltas.append(self._stamped(Delta, turn=self._conversation.head.turn, **facts))
            sent[id] = offset + len(text)
        self._drafts = sent
        return deltas

    def _stamped(self, kind: Callable[..., Event], **facts: object) -> Event:
        conversation = self._conversation
        return kind(mind=conversation.mind, conversation=conversation.id, seq=self._seq, **facts)

    async def _write(self, records: list[bytes]) -> None:
        data = memoryview(b"".join(EVENT_LENGTH.pack(len(each)) + each for each in records))
        while data:
            await self._conversation.changes.until(lambda: self._sender.room)
            data = data[self._sender.send(data) :]

    def _hear(self, kind: int, payload: memoryview) -> None:
        if kind == ACK:
            self._sender.acknowledge(POSITION.unpack_from(payload)[1])
            self._conversation.changes.announce()
