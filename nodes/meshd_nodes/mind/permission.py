"""Who answers for one call: the mode's table, and the relay between a Face and a Hand."""

from typing import TYPE_CHECKING, Final

import trio

from meshd_nodes.mesh.links import Link
from meshd_nodes.mind import gate
from meshd_nodes.mind.review import review
from meshd_protocol import methods
from meshd_protocol.conversation import Question
from meshd_protocol.conversation_events import Decided
from meshd_protocol.convert import unstructure
from meshd_protocol.digests import approve, digest, summary
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages import Approval, Call, Decide, Decider, Empty, Pending

if TYPE_CHECKING:
    from meshd_nodes.mind.turn import Turn

_RETRY: Final = 0.5


class Permission:
    def __init__(self, turn: "Turn", device: str, call: Call) -> None:
        self.refused_by = ""  # An operator whose word the Hand does not take, but the Mind does.
        self._turn = turn
        self._faculties = turn.faculties
        self._node = turn.faculties.node
        self._device = device
        self._hand = turn.hand(device)
        self._call = call
        self._in_advance: Approval | None = None

    async def before_sending(self, *aliases: str) -> None:
        """Raises if the call is not to be sent. `aliases` are other names of its tool."""
        self._check_rules(aliases)
        if self._turn.input.mode == "strict":
            await self._ask_in_advance()
            self._turn.hand(self._device)
            self._check_rules(aliases)

    def _check_rules(self, aliases: tuple[str, ...]) -> None:
        # A new rule holds at once. An old one holds all turn, or a half-saved file could lift it.
        rules = [*self._turn.settings.deny, *self._faculties.settings().deny]
        for tool in (*aliases, self._call.tool):
            gate.check(rules, self._faculties.names_of(self._device), tool, self._call.args)

    async def _ask_in_advance(self) -> None:
        own, link = self._node.device, await self._node.links.reach(self._hand)
        seconds = own.limits.approval_seconds
        reason = "the mode is strict"
        pending = Pending(own.id, own.name, self._call, reason, seconds, accepts=["person"])
        with trio.move_on_after(seconds):
            self._in_advance = await self._ask_person(link, pending, unsent=True)
        if not self._in_advance:
            raise MeshError(Code.EXPIRED, f"Nobody approved it within {seconds:g} s. Nothing ran.")
        if not self._in_advance.allow:
            who = self._node.peers.name_of(self._in_advance.approver)
            raise MeshError(Code.DENIED, f"Denied by {who}. Nothing was sent.")

    async def when_asked(self) -> None:
        """The Hand waits for approval. The caller cancels this when it no longer does."""
        while not self.refused_by:  # Or the mode might pass it before its cancel arrives.
            try:
                link = await self._node.links.wait_for(self._hand)
                inbox = await link.connection.request(methods.APPROVAL_LIST, Empty())
                for pending in inbox.pending:
                    # What a person signs is the call as it was sent, whatever the Hand reports.
                    if (pending.caller, pending.call) == (self._node.device.id, self._call):
                        await self._answer(link, pending)
            except MeshError as error:
                if error.code == Code.STORAGE:
                    raise
            await trio.sleep(_RETRY)  # If it still waits then, its terms have changed.

    async def _answer(self, link: Link, pending: Pending) -> None:
        try:
            with self._node.device.attention.attended(self._call.scope):  # No person is needed yet.
                note = await self._answer_by_mode(link, pending)
        except MeshError as error:
            if error.code in (Code.LINK_LOST, Code.DECIDED, Code.EXPIRED):
                raise
            note = error.message
        if note is not None:
            await self._ask_person(link, pending, note=note)

    async def _answer_by_mode(self, link: Link, pending: Pending) -> str | None:
        """None once it is answered. Otherwise what the person who must answer should know."""
        mode = self._turn.input.mode
        if approval := self._in_advance:
            self._in_advance = None
            await self._tell_hand(approval)
            return None
        if mode != "review" and mode != "auto":
            return ""
        if mode not in pending.accepts:
            return (
                f"The mode is {mode}, but {self._device} takes only a person's approval. Its "
                f'owner can add accept = ["{mode}"] for {pending.caller_name} in policy.toml.'
            )
        if mode == "review" and (doubt := await review(self._turn, self._device, pending)):
            return f"The review did not pass it: {doubt}"
        await self._sign(link, mode)
        return None

    async def _sign(self, link: Link, by: Decider) -> None:
        own = self._node.device
        signed = digest(own.id, self._call)
        # Recorded first: once the Hand has it, the call's progress cancels this task.
        self._turn.root.conversation.append(Decided(message=self._call.id, allow=True, by=by))
        await self._tell_hand(approve(own.identity, signed, self._hand.id, link.epoch, by=by))

    async def _ask_person(
        self, link: Link, pending: Pending, *, unsent: bool = False, note: str = ""
    ) -> Approval:
        conversation = self._turn.root.conversation
        where = (conversation.id, self._device, self._hand.id, link.epoch.hex())
        question = Question(*where, pending, unsent, note)
        call, what = self._call, f"{self._device}: {self._call.tool} {summary(self._call)}"
        self._node.device.attention.need(
            self._hand.id,
            call.id,
            what,
            call.scope,
            lambda: question in conversation.head.questions,
        )
        deliver = _only_once if unsent else self._relay
        return await self._faculties.inbox.ask(conversation, question, deliver)

    async def _relay(self, approval: Approval) -> None:
        try:
            await self._tell_hand(approval)
        except MeshError as error:
            if approval.allow or error.code not in (Code.DENIED, Code.UNREACHABLE):
                raise
            self.refused_by = self._node.peers.name_of(approval.approver)
            await self._faculties.runs.cancel(self._device, self._call.id)

    async def _tell_hand(self, approval: Approval) -> None:
        link = await self._node.links.reach(self._hand)
        decision = Decide(self._node.device.id, self._call.id, unstructure(approval))
        await link.connection.request(methods.APPROVAL_DECIDE, decision)


async def _only_once(approval: Approval) -> None:
    if approval.allow and approval.lasts:
        raise MeshError(
            Code.INVALID, "In strict mode a person answers each call. Approve this one once."
        )
