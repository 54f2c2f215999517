"""A conversation's turns, each with the devices on which it may have changed something."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.log.registry import conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Ended, Event, Reply, Started, read
from meshd_protocol.conversation.state import NOT_APPLIED
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.changes import TurnInfo
from meshd_protocol.tools import TOOLS, Reach
from meshd_protocol.wire.codec import unpack

_PAGE: Final = 100
_TEXT_LENGTH: Final = 200
_CHANGING: Final = (Reach.COMMAND, Reach.WRITE)


async def turns_of(store: Store, peers: Peers, conversation: str) -> list[TurnInfo]:
    """Oldest first, without those that only compact it, or whose order was not applied."""
    turns: list[TurnInfo] = []
    async for event in _outline(store, conversation):
        if isinstance(event, Reply) and turns:
            for name in await _devices(store, event):
                turns[-1].devices[name] = ""
                with suppress(MeshError):  # It has been renamed or unpaired.
                    turns[-1].devices[name] = peers.named(name).id
        elif isinstance(event, Ended):
            is_refused = event.error and event.error.message.startswith(NOT_APPLIED)
            if is_refused and turns and turns[-1].id == event.turn:
                turns.pop()
        elif (stored := store.input(event.message)) and not stored[0].compact:
            turns.append(TurnInfo(event.message, stored[0].text[:_TEXT_LENGTH], {}))
    return turns


async def _devices(store: Store, reply: Reply) -> set[str]:
    names = set[str]()
    for call in reply.calls:
        if not call.device:  # It may be a subtask, which has a log of its own.
            async for event in _outline(store, conversation_id(call.id)):
                if isinstance(event, Reply):
                    names |= await _devices(store, event)
        elif call.tool not in TOOLS or TOOLS[call.tool].reach in _CHANGING:
            names.add(call.device)
    return names


async def _outline(store: Store, conversation: str) -> AsyncIterator[Event]:
    sql = "SELECT seq, record FROM events WHERE conversation = ? AND seq > ? AND type IN (?, ?, ?)"
    after, types = 0, (Started.type, Reply.type, Ended.type)
    while rows := store.database.read(
        f"{sql} ORDER BY seq LIMIT ?", conversation, after, *types, _PAGE
    ):
        for _, record in rows:
            yield read(unpack(record))
        after = rows[-1][0]
        await trio.lowlevel.checkpoint()
