"""The approval inbox: the calls that wait for a person, whichever conversation made them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from attrs import define, evolve

from meshd_nodes.mind.log.conversation import Conversation
from meshd_protocol.conversation.events import Asked, Decided
from meshd_protocol.conversation.requests import Question
from meshd_protocol.crypto.digests import digest, is_genuine
from meshd_protocol.errors import Code, MeshError, changed_since_shown
from meshd_protocol.messages.approvals import Approval

# Takes the basis that the Face showed, if it says. Raises `conflict` if the card is out of date.
DeliverAnswer = Callable[[Approval, str | None], Awaitable[None]]


@define
class _Waiting:
    conversation: Conversation
    question: Question
    deliver: DeliverAnswer
    deadline: float
    answered: trio.Event
    approval: Approval | None = None  # Also while it is on its way to the Hand.
    who: str = ""
    outdated: bool = False

    def as_of_now(self) -> Question:
        left = max(0.0, self.deadline - trio.current_time())
        pending = evolve(self.question.pending, expires_in=left)
        return evolve(self.question, pending=pending, title=self.conversation.head.title)


class ApprovalInbox:
    """Holds each question from `ask` until a person's signed `answer` has reached its Hand."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}

    def waiting(self) -> list[Question]:
        return [each.as_of_now() for each in self._waiting.values()]

    async def ask(
        self, conversation: Conversation, question: Question, deliver: DeliverAnswer
    ) -> Approval | None:
        """Wait for the first answer that `deliver` accepts. Cancelling withdraws the question.

        None if an answer showed the question to be out of date, which also withdraws it.
        """
        conversation.append(Asked(message=question.id, question=question))
        deadline = trio.current_time() + question.pending.expires_in
        waiting = _Waiting(conversation, question, deliver, deadline, trio.Event())
        self._waiting[question.id] = waiting
        try:
            await waiting.answered.wait()
            return waiting.approval
        finally:
            del self._waiting[question.id]
            decided = Decided(message=question.id)
            if waiting.approval:  # The Hand may report the run's start before it confirms this.
                decided = evolve(
                    decided, allow=waiting.approval.allow, by="person", who=waiting.who
                )
            with suppress(MeshError):  # The end of the turn withdraws it.
                conversation.append(decided)

    async def answer(
        self, id: str, approval: Approval, basis: str | None, sender: str, who: str
    ) -> None:
        """Check that `sender` signed this very call, and deliver the answer. The first one wins."""
        waiting = self._waiting.get(id)
        if waiting and waiting.outdated:
            raise changed_since_shown(id)
        if not waiting or waiting.approval:
            by = f"was already decided by {waiting.who}" if waiting else "no longer waits"
            raise MeshError(Code.DECIDED, f"The call '{id:.130}' {by}.")
        question = waiting.question
        signed = digest(question.pending.caller, question.pending.call)
        genuine = is_genuine(approval, signed, question.hand, bytes.fromhex(question.epoch))
        if not (genuine and approval.approver == sender and approval.by == "person"):
            raise MeshError(Code.DENIED, "The answer is not this device's signature on that call.")
        if approval.allow and basis not in (None, question.pending.basis):
            raise changed_since_shown(id)
        waiting.approval, waiting.who = approval, who
        try:
            await waiting.deliver(approval, basis)
        except BaseException as error:
            waiting.approval = None
            if isinstance(error, MeshError) and error.code == Code.CONFLICT:
                waiting.outdated = True
                waiting.answered.set()
            raise
        waiting.answered.set()
