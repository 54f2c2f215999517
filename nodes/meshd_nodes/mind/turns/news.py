"""Which ends of turns are worth a notification."""

import time
from typing import Final

from meshd_nodes.mesh.attention import Attention, Notice
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.store import Store
from meshd_protocol.conversation.events import Input
from meshd_protocol.conversation.requests import TurnState

_LONG_SECONDS: Final = 60.0
_ENDINGS: Final = {
    TurnState.DONE: "has ended",
    TurnState.FAILED: "has failed",
    TurnState.EXHAUSTED: "has used up its budget",
    TurnState.INTERRUPTED: "was interrupted",
}


def tell_of_end(attention: Attention, store: Store, conversation: Conversation) -> None:
    """Tell of the open question, or of the mission or long turn, that has just ended a turn.

    Not of a subtask, of notes or of a schedule's turn, and not of a stop: whoever stopped it knows.
    """
    head = conversation.head
    if head.root or head.notes or head.state not in _ENDINGS:
        return
    how, card = _ENDINGS[head.state], {"id": head.id}
    if inquiry := head.inquiry:

        def waits() -> bool:
            return conversation.head.inquiry == inquiry and conversation.head.turn == head.turn

        title = "A model waits for your answer"
        attention.tell(Notice(title, inquiry.text, "chat", card, head.id, waits))
    elif (spec := store.spec(head.id)) and spec.kind == "mission":
        if not head.ready:  # Or it goes on with that input.
            card = {"mission": head.id}
            attention.tell(Notice(f"A mission {how}", head.title, "work", card, head.id))
    elif (asked := store.input(head.turn)) and _is_long_awaited(asked[0]):
        attention.tell(Notice(f"A long turn {how}", head.title, "chat", card, head.id))


def _is_long_awaited(asked: Input) -> bool:
    return not asked.scheduled and time.time() - asked.at >= _LONG_SECONDS
