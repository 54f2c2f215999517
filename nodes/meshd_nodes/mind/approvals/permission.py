"""Getting one call of a model approved, by the conversation's mode or by a person."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

import trio
from attrs import evolve

from meshd_nodes.mesh.links.links import Link
from meshd_nodes.mesh.node import Node
from meshd_nodes.mind.approvals.inbox import ApprovalInbox, DeliverAnswer
from meshd_nodes.mind.approvals.review import review
from meshd_nodes.mind.context.turn import TurnContext
from meshd_nodes.mind.hands.deny_rules import DenyRules
from meshd_nodes.mind.hands.runs import Runs
from meshd_protocol import methods
from meshd_protocol.conversation.events import Decided
from meshd_protocol.conversation.requests import Question
from meshd_protocol.crypto.digests import approve, digest, is_same, summary
from meshd_protocol.errors import Code, MeshError, changed_since_shown
from meshd_protocol.messages.approvals import Approval, Decide, Decider, ListPending, Pending
from meshd_protocol.messages.runs import Call
from meshd_protocol.wire.convert import unstructure

_RETRY_PAUSE: Final = 0.5


class Purpose(NamedTuple):
    """What a card says of a call's origin. See `Question`."""

    text: str = ""
    own_step: bool = False


class Permission:
    """Sees one call through the Mind's deny rules and through its Hand's request for approval.

    Call `before_sending` first, and `when_asked` while the Hand reports that the call waits. In
    strict mode a person is asked before it is sent, and that answer is used when the Hand asks.
    """

    def __init__(
        self,
        node: Node,
        rules: DenyRules,
        inbox: ApprovalInbox,
        runs: Runs,
        turn: TurnContext,
        device: str,
        call: Call,
        purpose: Purpose,
    ) -> None:
        self.refused_by = ""  # An operator whose word the Hand does not take, but the Mind does.
        self._turn = turn
        self._node = node
        self._rules = rules
        self._inbox = inbox
        self._runs = runs
        self._device = device
        self._hand = turn.pin(node.peers.named(device))
        self._call = call
        self._purpose = purpose
        self._in_advance: tuple[Approval, str] | None = None  # With the basis of its card.
        self._first_basis: str | None = None
        self._warned: dict[str, str] = {}  # The basis that each approver was last told of.

    async def before_sending(self, *aliases: str) -> None:
        """Raises if the call is not to be sent. `aliases` are other names of its tool."""
        self._check_rules(aliases)
        if self._turn.input.mode == "strict":
            await self._ask_in_advance()
            self._turn.pin(self._node.peers.named(self._device))
            self._check_rules(aliases)

    def _check_rules(self, aliases: tuple[str, ...]) -> None:
        rules = self._rules.in_force(self._turn)
        for tool in (*aliases, self._call.tool):
            self._rules.check(rules, self._device, tool, self._call.args)

    async def _ask_in_advance(self) -> None:
        seconds, approval = self._node.device.limits.approval_seconds, None
        with trio.move_on_after(seconds) as time:
            while not approval:
                link = await self._node.links.reach(self._hand)
                card = await self._card_in_advance(link)
                card = evolve(card, expires_in=time.deadline - trio.current_time())
                if self._first_basis is None:
                    self._first_basis = card.basis
                check = partial(self._check_in_advance, card)
                approval = await self._ask_person(link, card, check, unsent=True)
        if not approval:
            raise MeshError(Code.EXPIRED, f"Nobody approved it within {seconds:g} s. Nothing ran.")
        if not approval.allow:
            who = self._node.peers.name_of(approval.approver)
            raise MeshError(Code.DENIED, f"Denied by {who}. Nothing ran.")
        self._in_advance = approval, card.basis

    async def _card_in_advance(self, link: Link) -> Pending:
        """The Hand's card for the call. Only the arguments if it is older, or would refuse it."""
        own = self._node.device
        card = Pending(own.id, own.name, self._call, "", 0.0)
        try:
            card = await self._card(link, ListPending(self._call.id, self._call)) or card
        except MeshError as error:
            if error.code == Code.LINK_LOST:
                raise
        reason = ", and ".join(filter(None, ["the mode is strict", card.reason]))
        return evolve(card, reason=reason, accepts=["person"], may_last=False)

    async def _check_in_advance(self, card: Pending, approval: Approval, basis: str | None) -> None:
        if approval.allow and approval.lasts:
            raise MeshError(
                Code.INVALID, "In strict mode a person answers each call. Approve this one once."
            )
        if approval.allow and card.basis:
            now = await self._card_in_advance(await self._node.links.reach(self._hand))
            if basis is None:  # As on a Hand: for the first card, until its approver has been told.
                basis = self._warned.get(approval.approver, self._first_basis)
            if now.basis != basis or now.basis != card.basis:
                self._warned[approval.approver] = now.basis
                raise changed_since_shown(self._call.id)

    async def _card(self, link: Link, request: ListPending) -> Pending | None:
        inbox = await link.connection.request(methods.APPROVAL_LIST, request)
        # What a person signs is the call as it was sent, whatever the Hand reports.
        own, sent = self._node.device.id, self._call
        same = (each for each in inbox.pending if each.caller == own and is_same(each.call, sent))
        return next((evolve(each, call=sent) for each in same), None)

    async def when_asked(self) -> None:
        """Get an answer to the Hand. Cancel this when the call no longer waits."""
        while not self.refused_by:  # Or the mode might pass it before its cancel arrives.
            try:
                link = await self._node.links.wait_for(self._hand)
                if pending := await self._card(link, ListPending(self._call.id)):
                    await self._answer(link, pending)
            except MeshError as error:
                if error.code == Code.STORAGE:
                    raise
            await trio.sleep(_RETRY_PAUSE)  # If it still waits then, its terms have changed.

    async def _answer(self, link: Link, pending: Pending) -> None:
        try:
            with self._node.device.attention.attended(self._call.scope):  # No person is needed yet.
                note = await self._answer_by_mode(link, pending)
        except MeshError as error:
            if error.code in (Code.LINK_LOST, Code.DECIDED, Code.EXPIRED, Code.CONFLICT):
                raise
            note = error.message
        if note is not None:
            await self._ask_person(link, pending, self._relay, note=note)

    async def _answer_by_mode(self, link: Link, pending: Pending) -> str | None:
        """None once it is answered. Otherwise what the person who must answer should know."""
        mode = self._turn.input.mode
        if given := self._in_advance:
            self._in_advance = None
            await self._tell_hand(*given)
            return None
        if mode != "review" and mode != "auto":
            return ""
        if pending.needs_person:
            return f"The mode is {mode}, but only a person can approve this call."
        if mode not in pending.accepts:
            return (
                f"The mode is {mode}, but {self._device} takes only a person's approval. Its "
                f'owner can add accept = ["{mode}"] for {pending.caller_name} in policy.toml.'
            )
        if mode == "review" and (doubt := await review(self._turn, self._device, pending)):
            return f"The review did not pass it: {doubt}"
        await self._sign(link, mode, pending.basis)
        return None

    async def _sign(self, link: Link, by: Decider, basis: str) -> None:
        own = self._node.device
        signed = digest(own.id, self._call)
        # Recorded first: once the Hand has it, the call's progress cancels this task.
        self._turn.root.conversation.append(Decided(message=self._call.id, allow=True, by=by))
        approval = approve(own.identity, signed, self._hand.id, link.epoch, by=by)
        await self._tell_hand(approval, basis)

    async def _ask_person(
        self,
        link: Link,
        pending: Pending,
        deliver: DeliverAnswer,
        *,
        unsent: bool = False,
        note: str = "",
    ) -> Approval | None:
        """None if the card went out of date."""
        conversation = self._turn.root.conversation
        where = (conversation.id, self._device, self._hand.id, link.epoch.hex())
        question = Question(*where, pending, unsent, note, *self._purpose)
        call, what = self._call, f"{self._device}: {self._call.tool} {summary(self._call)}"
        self._node.device.attention.add(
            self._hand.id,
            call.id,
            what,
            call.scope,
            lambda: question in conversation.head.questions,
        )
        return await self._inbox.ask(conversation, question, deliver)

    async def _relay(self, approval: Approval, basis: str | None) -> None:
        try:
            await self._tell_hand(approval, basis)
        except MeshError as error:
            if approval.allow or error.code not in (Code.DENIED, Code.UNREACHABLE):
                raise
            self.refused_by = self._node.peers.name_of(approval.approver)
            await self._runs.cancel(self._device, self._call.id)

    async def _tell_hand(self, approval: Approval, basis: str | None) -> None:
        link = await self._node.links.reach(self._hand)
        decision = Decide(self._node.device.id, self._call.id, unstructure(approval), basis)
        await link.connection.request(methods.APPROVAL_DECIDE, decision)


NewPermission = Callable[[TurnContext, str, Call, Purpose], Permission]
