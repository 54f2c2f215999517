"""The approver's half of an approval: list the pending calls, and sign a person's answer.

A pending call is found in its Hand's inbox, or among the questions of the Mind that made it. Only
the Mind knows of a call that it has not yet sent, or whose Hand has no link to this device. The
signature is the same either way, and goes back the way that the call came.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final

import trio
from attrs import evolve

from meshd_nodes.mesh.calls.outbox import Outbox
from meshd_nodes.mesh.calls.timed_approvals import TimedApprovals
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.links import Link, Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.conversation.requests import AnswerQuestion, Question, Signed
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
    Settled,
    Source,
)
from meshd_protocol.messages.links import ById, Empty, Problem, require_id
from meshd_protocol.messages.runs import Call
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.states import State
from meshd_protocol.wire.convert import unstructure

_HANDS_TIMEOUT: Final = 5.0
_MINDS_TIMEOUT: Final = 2.0
_VIEWERS_KEPT: Final = 64

_Shown = dict[str, set[str]]  # The `terms` that each id stood for in a listing.


def _is_meant(answer: Answer, device: str, pending: Pending) -> bool:
    """Whether `answer` is about this call, even if the file under it has changed since."""
    return pending.call.id == answer.id and (
        not answer.terms or without_basis(answer.terms) == without_basis(terms(device, pending))
    )


def _noted(pending: Pending, note: str | None) -> Pending:
    """The call with the Mind's note, such as a review's doubt, added to its reason."""
    return evolve(pending, reason=f"{pending.reason}. {note.rstrip('.')}") if note else pending


class Approver:
    """Lists pending calls for this device's Faces, and signs their answers.

    It signs only the call that the person was shown, and refuses with `conflict` if that has
    changed. For a command line, which sends only an id, it remembers what it last listed there.
    """

    def __init__(
        self,
        device: Device,
        peers: Peers,
        links: Links,
        timed: TimedApprovals,
        outbox: Outbox,
    ) -> None:
        self._device = device
        self._peers = peers
        self._links = links
        self._timed = timed
        self._outbox = outbox
        self._shown: dict[str, _Shown] = {}  # By viewer, the latest last.
        self._held: dict[str, set[str]] = {}  # The approvals for a time last known on each Hand.

    async def list(self, request: ListApprovals, _: ServerChannel) -> Inboxes:
        """What waits on each Hand. A Hand that could not be asked is listed with the reason."""
        inboxes = await self._inboxes(request.id, "")
        shown: _Shown = {}
        for hand, inbox in inboxes:
            for each in () if isinstance(inbox, MeshError) else inbox.pending:
                shown.setdefault(each.call.id, set()).add(terms(hand.id, each))
        relayed = []  # Calls that no Hand has seen yet, or whose Hand has no link to this device.
        closed = {hand.id for hand, it in inboxes if isinstance(it, Inbox) and not it.approver}
        notes = {}  # Another device's Mind may not add to the words of a Hand.
        made: dict[str, Source] = {}  # By the digest of each call, as its Mind would have sent it.
        for mind, question in await self._ask_minds():
            source = question.source(self._place_of(mind))
            made[digest(mind.id, question.pending.call).hex()] = source
            if question.note and mind is self._peers.own:
                notes[terms(question.hand, question.pending)] = question.note
            if question.id not in shown and request.id in ("", question.id):
                shown[question.id] = {terms(question.hand, question.pending)}
                # Another device's preview is not what is signed, so the arguments are shown.
                preview = question.pending.preview if mind is self._peers.own else ""
                counts = self._peers.with_key(question.hand) and question.hand not in closed
                accepts = ["person"] if counts or question.unsent else []
                pending = evolve(question.pending, preview=preview, accepts=accepts)
                relayed.append(HandInbox(question.device, [pending], [], None))
        if not request.polling:
            self._remember(request, shown)
        hands = relayed
        for hand, inbox in inboxes:
            if isinstance(inbox, MeshError):
                hands.append(HandInbox(hand.name, [], [], Problem.of(inbox)))
            else:
                noted = [_noted(each, notes.get(terms(hand.id, each))) for each in inbox.pending]
                listed = HandInbox(hand.name, noted, inbox.standing, None, inbox.left_out)
                hands.append(evolve(listed, settled=[*map(self._with_source, inbox.settled)]))
        return Inboxes([self._with_sources(hand, made) for hand in hands])

    def _with_sources(self, hand: HandInbox, made: dict[str, Source]) -> HandInbox:
        found = {
            terms(hand.peer, each): made.get(digest(each.caller, each.call).hex())
            for each in (hand.pending if made else ())
        }
        minds = (self._peers.own, *self._peers)
        for timed in hand.standing:
            mind = next((each for each in minds if each.name == timed.caller_name), None)
            found[timed.id] = self._conversation(mind, timed.scope)
        return evolve(hand, sources={key: source for key, source in found.items() if source})

    def _conversation(self, mind: Peer | None, scope: str) -> Source | None:
        """None if the scope is no conversation's, such as an MCP client's."""
        is_one = re.fullmatch("[0-9a-f]{12}", scope)
        return Source(self._place_of(mind), scope) if mind and is_one else None

    def _place_of(self, mind: Peer) -> str:
        return "local" if mind is self._peers.own else mind.name

    def _with_source(self, call: Settled) -> Settled:
        mind = self._peers.own if call.caller == self._device.id else self._peers.get(call.caller)
        return evolve(call, source=self._conversation(mind, call.scope))

    async def answer(self, answer: Answer, _: ServerChannel) -> Answered:
        """Answer the pending call that has this id. With none, a denial revokes an approval."""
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
                    await self._send_to_hand(hand, pending, answer, basis)
                except MeshError as error:  # The other Hands still get the answer.
                    refusals.append(error)
            if refusals:
                raise refusals[0]
            return Answered([hand.name for hand, _ in waiting], revoked=False)
        for mind, question in await self._ask_minds():
            meant = _is_meant(answer, question.device, question.pending)
            if meant and answer.peer in ("", question.device):
                basis = self._basis(answer, question.device, question.hand, question.pending)
                whole = AnswerQuestion(question, answer.allow, mind.id, answer.lasts, answer.via)
                await self._send_to_mind(whole, basis)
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
            f"{' as it was shown' if answer.terms else ''}. "
            f"`meshd approvals` lists what does.{unasked}",
        )

    async def answer_question(self, answer: AnswerQuestion, _: ServerChannel) -> Empty:
        """Answer a call that a Face has shown from a conversation, through that Mind."""
        await self._send_to_mind(answer, answer.question.pending.basis)
        return Empty()

    def _remember(self, request: ListApprovals, shown: _Shown) -> None:
        """Keep a viewer's listing, since its next answer by id means what that showed."""
        before = self._shown.pop(request.viewer, {})
        self._shown[request.viewer] = before | shown if request.id else shown
        if len(self._shown) > _VIEWERS_KEPT:
            del self._shown[next(iter(self._shown))]

    def _basis(self, answer: Answer, name: str, hand: str, pending: Pending) -> str | None:
        """The `basis` of the card that the person saw, or None if it is not known which that was.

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
        """The `terms` under which the id was last listed.

        Another viewer's listing says which call the id means, and not which card was read.
        """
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

    async def _send_to_hand(
        self, hand: Peer, pending: Pending, answer: Answer, basis: str | None
    ) -> None:
        link = await self._links.reach(hand)
        approval = self._sign(answer, pending.caller, pending.call, hand.id, link.epoch)
        decision = Decide(pending.caller, answer.id, approval, basis)
        await link.connection.request(methods.APPROVAL_DECIDE, decision)
        if answer.lasts:
            self._held.setdefault(hand.id, set()).add(answer.id)

    async def _send_to_mind(self, answer: AnswerQuestion, basis: str | None) -> None:
        """Give the signed answer to the Mind that asked, which takes it to the Hand."""
        mind, question = self._peers.named(answer.mind), answer.question
        namesake = None
        with suppress(MeshError):
            namesake = self._peers.named(question.device)
        if namesake and namesake.id != question.hand and (hand := self._peers.get(question.hand)):
            raise MeshError(
                Code.CONFLICT,
                f"{mind.name} says that the call is for {question.device}, but this device knows "
                f"that Hand as {hand.name}. Nothing was signed. Answer it with `meshd approvals`.",
            )
        if answer.allow and not (question.unsent or self._peers.with_key(question.hand)):
            raise MeshError(
                Code.DENIED,
                f"This device is not paired with {question.device}, so it cannot approve there. "
                f"Answer it on {question.device}. To approve from here, pair them (meshd pair), "
                f"and run there: meshd grant {self._device.name} --approver",
            )
        try:
            epoch = bytes.fromhex(question.epoch)
        except ValueError:
            raise MeshError(Code.INVALID, "The question's 'epoch' is not hexadecimal.") from None
        # Signed only as that Mind's own call, whichever caller the question names.
        approval = self._sign(answer, mind.id, question.pending.call, question.hand, epoch)
        link = await self._links.reach(mind)
        await link.connection.request(methods.MIND_DECIDE, Signed(question.id, approval, basis))

    def _sign(
        self, answer: Answer | AnswerQuestion, caller: str, call: Call, hand: str, epoch: bytes
    ) -> dict[str, Any]:
        """This device's signature on an answer, as it goes on the wire."""
        approval = approve(
            self._device.identity,
            digest(caller, call),  # Of what was shown. No peer's word is taken for it.
            hand,
            epoch,
            allow=answer.allow,
            lasts=answer.lasts,
            via=answer.via,
        )
        return dict(unstructure(approval))

    async def _ask_minds(self) -> Sequence[tuple[Peer, Question]]:
        """The questions of each Mind that is online and lets this device see them."""
        found: list[tuple[Peer, Question]] = []

        async def ask(mind: Peer, link: Link) -> None:
            with suppress(MeshError):
                reply = await link.connection.request(methods.MIND_QUESTIONS, Empty())
                found.extend((mind, question) for question in reply.questions)

        with trio.move_on_after(_MINDS_TIMEOUT):
            async with trio.open_nursery() as asking:
                for peer in (self._peers.own, *(p for p in self._peers if "mind" in p.roles)):
                    if link := self._links.standing(peer):
                        asking.start_soon(ask, peer, link)
        return found

    async def _ask_hands(
        self, method: Method[Request, Reply], request: Request, only: str
    ) -> tuple[tuple[Peer, Reply | MeshError], ...]:
        """Each Hand's reply or failure. Only a Hand that is named in `only` is dialled."""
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

        with trio.move_on_after(_HANDS_TIMEOUT):
            await self._links.wait_for_first_dials()
            async with trio.open_nursery() as asking:
                for hand in hands:
                    asking.start_soon(ask, hand)
        return tuple((hand, replies[hand.id]) for hand in hands)
