"""A call that awaits approval as every Face sees it, and the one way to answer it.

    for call in pending_in_inboxes(inboxes):
        show(call, call.decisions)
    mesh.send(*answer(call, ALLOW, via="cli"))

A Face learns of such a call from its Hand's inbox, or from the conversation that made it. Either
way the Face's daemon signs what was shown and nothing else: see `mesh/approvals.py`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Self, overload

from attrs import field, frozen

from meshd_protocol import methods
from meshd_protocol.conversation.requests import AnswerQuestion, Question
from meshd_protocol.crypto.digests import terms
from meshd_protocol.messages.approvals import Answer, Answered, Attend, HandInbox, Pending, Source
from meshd_protocol.methods import Method

if TYPE_CHECKING:
    from meshd_nodes.client.asynchronous import AsyncMesh
    from meshd_nodes.client.blocking import Mesh
    from meshd_nodes.client.session import Exchange


class Decision(NamedTuple):
    allow: bool
    lasts: float = 0.0  # Seconds for which it also covers similar calls.


ALLOW: Final = Decision(True)
ALLOW_FOR_AN_HOUR: Final = Decision(True, 3600.0)
DENY: Final = Decision(False)


@frozen
class PendingCall:
    """A call that awaits approval on the Hand `peer`, and what this device may say to it."""

    peer: str
    pending: Pending = field(repr=False)
    question: Question | None = None  # Set if a conversation told of it, and not an inbox.
    mind: str = "local"  # The Mind of that conversation.
    barred: bool = False  # The Hand would not take this device's yes to that question.
    source: Source | None = None  # If a conversation has made it.

    @classmethod
    def of_question(cls, question: Question, mind: str, listed: Iterable[Self] = ()) -> Self:
        """Only the calls `listed` in the inboxes tell whether this device may approve it."""
        barred = any(call.id == question.id and not call.answerable for call in listed)
        barred = barred and not question.unsent
        mind = mind or "local"
        return cls(question.device, question.pending, question, mind, barred, question.source(mind))

    @property
    def id(self) -> str:
        return self.pending.call.id

    @property
    def note(self) -> str:
        """Why the conversation's mode did not answer it, if that needs saying."""
        return self.question.note if self.question else ""

    @cached_property
    def terms(self) -> str:
        """A digest of what is shown, which ties an answer to it."""
        return terms(self.peer, self.pending)

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Differs between two calls if what is shown does, or what an answer would sign."""
        asked = self.question and (self.mind, self.question.hand, self.question.unsent)
        return self.terms, self.pending.preview, self.answerable, asked

    @property
    def answerable(self) -> bool:
        """False if this device is known not to be one of the Hand's approvers."""
        return not self.barred if self.question else "person" in self.pending.accepts

    @property
    def preview_is_trusted(self) -> bool:
        """False if another device's Mind passed it on. Only the arguments are signed."""
        return self.mind == "local"

    @property
    def writes_git(self) -> bool:
        """Whether the command may write `.git` folders and editors' settings."""
        call = self.pending.call
        # The argument counts too, since it is signed, and an older Mind drops the Hand's word.
        return self.pending.git or (call.tool == "run" and bool(call.args.get("git")))

    @property
    def may_last(self) -> bool:
        """Whether to offer an approval for a time. The Hand checks again when it gets one."""
        pending = self.pending
        if not pending.may_last or (self.question and self.question.unsent):
            return False
        # An older Hand or Mind leaves `may_last` out.
        return not (pending.sandboxed is False or pending.needs_person or self.writes_git)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What a person on this device can choose from."""
        if not self.answerable:
            return (DENY,) if self.question else ()  # A Mind takes any operator's no.
        return (ALLOW, ALLOW_FOR_AN_HOUR, DENY) if self.may_last else (ALLOW, DENY)


@frozen
class PendingId:
    """Names a pending call, or an approval for a time, where the `PendingCall` is not at hand."""

    id: str
    peer: str = ""  # Empty for any Hand.
    terms: str = ""  # Of the `PendingCall` that was shown.
    viewer: str = ""  # Without `terms`, the call is the one that was last listed for this viewer.


def pending_in_inboxes(inboxes: Iterable[HandInbox]) -> list[PendingCall]:
    return [
        PendingCall(inbox.peer, pending, source=inbox.sources.get(terms(inbox.peer, pending)))
        for inbox in inboxes
        for pending in inbox.pending
    ]


@overload
def answer(
    call: PendingId, decision: Decision, via: str
) -> tuple[Method[Answer, Answered], Answer]: ...
@overload
def answer(call: PendingCall, decision: Decision, via: str) -> tuple[Method[Any, Any], Any]: ...
def answer(
    call: PendingCall | PendingId, decision: Decision, via: str
) -> tuple[Method[Any, Any], Any]:
    """The method and request that have a decision signed and delivered, for either driver's `send`.

    `via` names the Face in the audit trail. Sending raises `conflict` if the call has changed since
    it was shown. Denying the id of an approval for a time revokes it.
    """
    allow, lasts = decision
    if isinstance(call, PendingCall) and call.question:
        return methods.MIND_ANSWER, AnswerQuestion(call.question, allow, call.mind, lasts, via)
    viewer = call.viewer if isinstance(call, PendingId) else ""
    return methods.ANSWER, Answer(call.id, allow, call.peer, lasts, via, call.terms, viewer)


def hold_notifications(mesh: "Mesh | AsyncMesh", scope: str = "") -> "Exchange":
    """Tell the daemon that this Face shows the pending calls of `scope`, or all of them.

    They raise no desktop notification until the connection closes, which finishes the exchange.
    """
    return mesh.open(methods.ATTEND.name, methods.ATTEND.dump_request(Attend(scope)))
