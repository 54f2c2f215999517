"""One conversation in memory: its head, and the text that is streaming but not yet stored."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

from attrs import define, evolve

from meshd_nodes.changes import Changes
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation import events
from meshd_protocol.conversation.events import Event
from meshd_protocol.conversation.requests import NEXT_TURN
from meshd_protocol.conversation.state import advance
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed

E = TypeVar("E", bound=Event)

_CHECKPOINT_EVERY: Final = 64
_DRAFT_INTERVAL: Final = 1.0
_OUTPUT_KEPT: Final = 16 * 1024


def deleted(id: str) -> MeshError:
    return MeshError(Code.NOT_FOUND, f"The conversation {id} was deleted. Begin a new one.")


@define
class Draft:
    """A reply so far, or the end of a call's output from `start` on."""

    output: bool
    saved: float
    text: str = ""
    start: int = 0


class Conversation:
    """The one writer of a conversation's log. `head` is the state that its events add up to.

    Get it from `ConversationRegistry`. It stays in memory while a loop, a watched run or a
    subscriber holds it. `changes` announces each event and each piece of streamed text.
    """

    def __init__(self, store: Store, mind: str, id: str) -> None:
        self.id = id
        self.mind = mind
        self.head = store.head(id)
        self.drafts: dict[str, Draft] = {}
        self.changes = Changes()
        self.closed = False
        self.on_halt: Callable[[], None] = lambda: None
        self._store = store
        self._checkpointed = self.head.seq

    def append(self, event: E, private: object = None, whole: bytes | None = None) -> E:
        """Stamp and commit an event, and then tell subscribers. Returns it as it was stored.

        `private` is kept for the model only. `whole` is all of a text that the event has a part of.
        If it cannot be stored, this raises `MeshError` and nothing has changed.
        """
        if self.closed:
            raise deleted(self.id)
        before = self.head
        event = evolve(
            event,
            mind=self.mind,
            conversation=self.id,
            seq=before.seq + 1,
            turn=event.turn or (before.turn if before.in_turn else ""),
            at=time.time(),
        )
        head = advance(before, event)
        assert head.state is before.state or head.state in NEXT_TURN[before.state]
        # A Face that starts at a checkpoint must not meet the result of a call that it never saw.
        between_steps = all(call.answered for call in head.calls)
        due = between_steps and event.seq - self._checkpointed >= _CHECKPOINT_EVERY
        with_head = due or not head.in_turn
        self._store.add(event, head, with_head=with_head, private=private, whole=whole)
        self.head = head
        if with_head:
            self._checkpointed = event.seq
        if isinstance(event, events.Reply | events.Retry | events.Result):
            self.drafts.pop(event.message, None)
        self.changes.announce()
        return event

    def stream(self, message: str, text: str, *, output: bool = False) -> None:
        """Publish more of a reply or of a call's output. A crash costs a reply one second."""
        now = time.monotonic()
        draft = self.drafts.get(message) or self.drafts.setdefault(message, Draft(output, now))
        draft.text += well_formed(text)
        if output and (excess := len(draft.text) - _OUTPUT_KEPT) > 0:
            draft.text, draft.start = draft.text[excess:], draft.start + excess
        elif not output and now - draft.saved > _DRAFT_INTERVAL:
            draft.saved = now
            with suppress(MeshError):  # The reply's own commit will report it.
                self._store.save_draft(self.id, message, draft.text)
        self.changes.announce()

    def close(self) -> None:
        """Its log has been deleted. Whoever still holds it can add nothing, and is told."""
        self.closed = True
        self.changes.announce()

    def halt(self, who: str = "", *, interrupted: bool = False, only_turn: bool = False) -> None:
        """Cancel the turn that runs, and unless `only_turn` hold the queue.

        The cancel works even on a full disk.
        """
        self.on_halt()
        withdraws = self.head.inquiry and not interrupted
        if self.head.state == "running" or self.head.ready or withdraws:
            self.append(events.Halted(who=who, interrupted=interrupted, only_turn=only_turn))
