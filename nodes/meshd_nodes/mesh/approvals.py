"""The approver's half: gather what waits on each Hand, and sign a person's answer."""

from collections.abc import Sequence
from typing import Final

import trio
from attrs import evolve

from meshd_nodes.mesh.calls.outbox import Outbox
from meshd_nodes.mesh.calls.timed_approvals import TimedApprovals
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.questions import QuestionRelay
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.conversation.requests import AnswerQuestion
from meshd_protocol.crypto.digests import approve, digest, terms, without_basis
from meshd_protocol.errors import Code, MeshError, changed_since_shown
from meshd_protocol.messages.approvals import (
    Answer,
    Answered,
    Decide,
    HandInbox,
    Inbox,
    Inboxes,
    ListApprovals,
    ListPending,
    Pending,
)
from meshd_protocol.messages.links import ById, Problem, require_id
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.states import State
from meshd_protocol.wire.convert import unstructure

_PATIENCE: Final = 5.0
_VIEWERS_KEPT: Final = 64

_Shown = dict[str, set[str]]  # The `terms` that each id stood for in a listing.


def _is_meant(answer: Answer, device: str, pending: Pending) -> bool:
    return pending.call.id == answer.id and (
        not answer.terms or without_basis(answer.terms) == without_basis(terms(device, pending))
    )


def _noted(pending: Pending, note: str | None) -> Pending:
    """With what the Mind has to say, such as a review's doubt."""
    return evolve(pending, reason=f"{pending.reason}. {note.rstrip('.')}") if note else pending


class Approver:
    def __init__(
        self,
        device: Device,
        peers: Peers,
        links: Links,
        questions: QuestionRelay,
        timed: TimedApprovals,
        outbox: Outbox,
    ) -> None:
        self._questions = questions
        self._device = device
        self._peers = peers
        self._links = links
        self._timed = timed
        self._outbox = outbox
        self._shown: dict[str, _Shown] = {}  # By viewer, the latest last.
        self._held: dict[str, set[str]] = {}  # The approvals for a time last known on each Hand.

    async def list(self, request: ListApprovals, _: ServerChannel) -> Inboxes:
        inboxes = await self._inboxes(request.id, "")
        shown: _Shown = {}
        for hand, inbox in inboxes:
            for each in () if isinstance(inbox, MeshError) else inbox.pending:
                shown.setdefault(each.call.id, set()).add(terms(hand.id, each))
        relayed = []  # Calls that no Hand has seen yet, or whose Hand has no link to this device.
        notes = {}  # Another device's Mind may not add to the words of a Hand.
        for mind, question in await self._questions.waiting():
            if question.note and mind is self._peers.own:
                notes[terms(question.hand, question.pending)] = question.note
            if question.id not in shown and request.id in ("", question.id):
                shown[question.id] = {terms(question.hand, question.pending)}
                # Another device's preview is not what is signed, so the arguments are shown.
                preview = question.pending.preview if mind is self._peers.own else ""
                pending = evolve(question.pending, preview=preview, accepts=["person"])
                relayed.append(HandInbox(question.device, [pending], [], None))
        if not request.polling:
            self._remember(request, shown)
        hands = relayed
        for hand, inbox in inboxes:
            if isinstance(inbox, MeshError):
                hands.append(HandInbox(hand.name, [], [], Problem.of(inbox)))
            else:
                noted = [_noted(each, notes.get(terms(hand.id, each))) for each in inbox.pending]
                hands.append(HandInbox(hand.name, noted, inbox.standing, None, inbox.left_out))
        return Inboxes(hands)

    async def answer(self, answer: Answer, _: ServerChannel) -> Answered:
        require_id(answer.id)
        waiting, standing, offline, listed = [], [], [], False
        for hand, inbox in await self._inboxes(answer.id, answer.peer):
            if isinstance(inbox, MeshError):
                offline.append(hand)
                continue
            waiting += [
                (hand, each) for each in inbox.pending if _is_meant(answer, hand.name, each)
            ]
            listed = listed or any(each.call.id == answer.id for each in inbox.pending)
            standing += [hand for each in inbox.standing if each.id == answer.id]
        if len({digest(each.caller, each.call) for _, each in waiting}) > 1:
            raise MeshError(
                Code.AMBIGUOUS,
                f"Different calls wait under the id '{answer.id}'. Name the Hand with --on PEER, "
                "or let them expire.",
            )
        if waiting:
            bases = [self._basis(answer, hand.name, hand.id, each) for hand, each in waiting]
            refusals = []
            for (hand, pending), basis in zip(waiting, bases, strict=True):
                try:
                    await self._decide(hand, pending, answer, basis)
                except MeshError as error:  # The other Hands still get the answer.
                    refusals.append(error)
            if refusals:
                raise refusals[0]
            return Answered([hand.name for hand, _ in waiting], revoked=False)
        for mind, question in await self._questions.waiting():
            meant = _is_meant(answer, question.device, question.pending)
            if meant and answer.peer in ("", question.device):
                basis = self._basis(answer, question.device, question.hand, question.pending)
                how = (answer.allow, mind.id, answer.lasts, answer.via)
                await self._questions.sign(AnswerQuestion(question, *how), basis)
                return Answered([question.device], revoked=False)
        if listed:
            raise changed_since_shown(answer.id)
        revokes = not (answer.allow or answer.terms)
        holders = standing + [hand for hand in offline if self._may_hold(hand, answer)]
        if revokes and holders:
            return await self._revoke(holders, answer.id)
        for _hand, fate in await self._ask_hands(
            methods.APPROVAL_RECALL, ById(answer.id), answer.peer
        ):
            if isinstance(fate, MeshError) and fate.code in (Code.DECIDED, Code.EXPIRED):
                raise fate
        unasked = ""
        if offline:
            unasked = f" Could not ask: {', '.join(hand.name for hand in offline)}."
        if offline and revokes:  # Another device may have given it, unknown to this one.
            await self._revoke(offline, answer.id)
            unasked += " If it is an approval for a time there, it is revoked at the next contact."
        raise MeshError(
            Code.NOT_FOUND,
            f"Nothing with the id '{answer.id}' waits for this device's approval"
            f"{' as it was shown' * bool(answer.terms)}. "
            f"`meshd approvals` lists what does.{unasked}",
        )

    def _remember(self, request: ListApprovals, shown: _Shown) -> None:
        before = self._shown.pop(request.viewer, {})
        self._shown[request.viewer] = before | shown if request.id else shown
        if len(self._shown) > _VIEWERS_KEPT:
            del self._shown[next(iter(self._shown))]

    def _basis(self, answer: Answer, name: str, hand: str, pending: Pending) -> str | None:
        """That of the card that is answered, or None if it is not known which one the person saw.

        Raises if the answer would allow something other than what was shown.
        """
        if not answer.allow:
            return None
        if answer.terms:
            now, shown = terms(name, pending), {answer.terms}
        else:
            now, shown = terms(hand, pending), self._last_listed(answer)
        if now in shown:
            return pending.basis
        if shown and without_basis(now) not in shown:
            raise changed_since_shown(answer.id)
        return None

    def _last_listed(self, answer: Answer) -> set[str]:
        """Another viewer's listing says which call the id means, and not which card was read."""
        if own := self._shown.get(answer.viewer, {}).get(answer.id):
            return own
        latest = next(reversed(self._shown.values()), {})
        return set(map(without_basis, latest.get(answer.id, ())))

    def _may_hold(self, hand: Peer, answer: Answer) -> bool:
        """Whether there is reason to think that the id is an approval for a time on `hand`."""
        if answer.id in self._held.get(hand.id, ()):
            return True
        if sent := self._outbox.find(hand.id, answer.id):
            return sent.shown(stale=True).state is not State.WAITING
        return bool(answer.peer)

    async def _revoke(self, hands: Sequence[Peer], id: str) -> Answered:
        offline = [hand.name for hand in hands if not await self._timed.revoke(hand, id)]
        done = [hand.name for hand in hands if hand.name not in offline]
        return Answered(done, revoked=bool(done), offline=offline)

    async def _inboxes(self, id: str, only: str) -> Sequence[tuple[Peer, Inbox | MeshError]]:
        inboxes = []
        for hand, inbox in await self._ask_hands(methods.APPROVAL_LIST, ListPending(id), only):
            if not isinstance(inbox, MeshError):
                self._held[hand.id] = {each.id for each in inbox.standing}
                wanted = [each for each in inbox.pending if id in ("", each.call.id)]
                inbox = evolve(inbox, pending=wanted)  # An older Hand lists them all.
            inboxes.append((hand, inbox))
        return inboxes

    async def _decide(
        self, hand: Peer, pending: Pending, answer: Answer, basis: str | None
    ) -> None:
        link = await self._links.reach(hand)
        approval = approve(
            self._device.identity,
            digest(pending.caller, pending.call),  # Of what was shown, not as the Hand claims.
            hand.id,
            link.epoch,
            allow=answer.allow,
            lasts=answer.lasts,
            via=answer.via,
        )
        decision = Decide(pending.caller, answer.id, unstructure(approval), basis)
        await link.connection.request(methods.APPROVAL_DECIDE, decision)
        if answer.lasts:
            self._held.setdefault(hand.id, set()).add(answer.id)

    async def _ask_hands(
        self, method: Method[Request, Reply], request: Request, only: str
    ) -> tuple[tuple[Peer, Reply | MeshError], ...]:
        hands = [peer for peer in self._peers if "hand" in peer.roles]
        if only:
            hands = [self._peers.named(only)]
        elif "hand" in self._device.roles:
            hands.insert(0, self._peers.own)
        replies: dict[str, Reply | MeshError] = {
            hand.id: MeshError(Code.UNREACHABLE, f"{hand.name} is offline.") for hand in hands
        }

        async def ask(hand: Peer) -> None:
            try:
                if link := await self._links.reach(hand) if only else self._links.standing(hand):
                    replies[hand.id] = await link.connection.request(method, request)
            except MeshError as error:
                replies[hand.id] = error

        with trio.move_on_after(_PATIENCE):
            await self._links.wait_for_first_dials()
            async with trio.open_nursery() as asking:
                for hand in hands:
                    asking.start_soon(ask, hand)
        return tuple((hand, replies[hand.id]) for hand in hands)
