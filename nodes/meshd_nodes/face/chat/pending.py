"""The calls that wait for a person: the open conversation's, and then any others."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from attrs import field, frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.text import approvals
from meshd_protocol.conversation.requests import Question
from meshd_protocol.conversation.state import Head
from meshd_protocol.crypto.digests import terms
from meshd_protocol.messages.approvals import HandInbox, Pending
from meshd_protocol.wire.convert import unstructure


@frozen
class Ask:
    peer: str
    pending: Pending = field(repr=False)
    question: Question | None = None  # If it is the open conversation's.
    mind: str = "local"

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Differs if what is shown does, or what an answer would sign."""
        asked = self.question and (self.mind, self.question.hand, self.question.unsent)
        return terms(self.peer, self.pending), self.pending.preview, self.answerable, asked

    @property
    def answerable(self) -> bool:
        return bool(self.question or self.pending.accepts)

    @property
    def may_last(self) -> bool:
        return approvals.may_last(self.call()) and not (self.question and self.question.unsent)

    def call(self) -> dict[str, Any]:
        return approvals.flatten(self.peer, unstructure(self.pending))

    async def answer(self, mesh: AsyncMesh, *, allow: bool, lasts: float) -> None:
        """Either way, the daemon signs what was shown and nothing else."""
        how = {"allow": allow, "lasts": lasts, "via": "chat"}
        if self.question:
            what = {"question": unstructure(self.question), "mind": self.mind}
            await mesh.request("conversation.answer", what | how)
        else:
            shown = terms(self.peer, self.pending)
            what = {"id": self.pending.call.id, "peer": self.peer, "terms": shown}
            await mesh.request("answer", what | how)


def asks(mind: str, head: Head, inboxes: Iterable[HandInbox]) -> Iterator[Ask]:
    for question in head.questions:
        yield Ask(question.device, question.pending, question, mind)
    others = (
        Ask(inbox.peer, pending)
        for inbox in inboxes
        for pending in inbox.pending
        if not (head.id and pending.call.scope == head.id)
    )
    yield from sorted(others, key=lambda ask: not ask.answerable)
