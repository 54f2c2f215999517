"""The approver's half: gather what waits on each Hand, and sign a person's answer."""

from typing import Final

import trio
from attrs import evolve

from meshd_nodes.mesh.connection import Serving
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links import Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.questions import Questions
from meshd_protocol import methods
from meshd_protocol.conversation import AnswerQuestion
from meshd_protocol.convert import unstructure
from meshd_protocol.digests import approve, digest, terms
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.local import Answer, Answered, HandInbox, Inboxes, ListApprovals
from meshd_protocol.messages import ById, Decide, Empty, Pending, Problem
from meshd_protocol.methods import Method, Reply, Request

_PATIENCE: Final = 5.0


def _is_meant(answer: Answer, device: str, pending: Pending) -> bool:
    return pending.call.id == answer.id and (
        not answer.terms or answer.terms == terms(device, pending)
    )


def _noted(pending: Pending, note: str | None) -> Pending:
    """With what the Mind has to say, such as a review's doubt."""
    return evolve(pending, reason=f"{pending.reason}. {note.rstrip('.')}") if note else pending


def _changed(answer: Answer) -> MeshError:
    return MeshError(
        Code.CONFLICT,
        f"What waits under the id '{answer.id}' has changed since it was shown. "
        "Look again with `meshd approvals`.",
    )


class Approving:
    def __init__(self, device: Device, peers: Peers, links: Links, questions: Questions) -> None:
        self._questions = questions
        self._device = device
        self._peers = peers
        self._links = links
        self._shown: dict[str, set[str]] = {}  # What each id stood for when it was last listed.

    async def list(self, request: ListApprovals, _: Serving) -> Inboxes:
        inboxes = await self._ask_hands(methods.APPROVAL_LIST, Empty(), "")
        shown: dict[str, set[str]] = {}
        for hand, inbox in inboxes:
            for each in () if isinstance(inbox, MeshError) else inbox.pending:
                shown.setdefault(each.call.id, set()).add(terms(hand.id, each))
        relayed = []  # Calls that no Hand has seen yet, or whose Hand has no link to this device.
        notes = {}  # Another device's Mind may not add to the words of a Hand.
        for mind, question in await self._questions.waiting():
            if question.note and mind is self._peers.own:
                notes[terms(question.hand, question.pending)] = question.note
            if question.id not in shown:
                shown[question.id] = {terms(question.hand, question.pending)}
                # Another device's preview is not what is signed, so the arguments are shown.
                preview = question.pending.preview if mind is self._peers.own else ""
                pending = evolve(question.pending, preview=preview, accepts=["person"])
                relayed.append(HandInbox(question.device, [pending], [], None))
        if not request.polling:
            self._shown = shown
        hands = relayed
        for hand, inbox in inboxes:
            if isinstance(inbox, MeshError):
                hands.append(HandInbox(hand.name, [], [], Problem.of(inbox)))
            else:
                noted = [_noted(each, notes.get(terms(hand.id, each))) for each in inbox.pending]
                hands.append(HandInbox(hand.name, noted, inbox.standing, None, inbox.left_out))
        return Inboxes(hands)

    async def answer(self, answer: Answer, _: Serving) -> Answered:
        waiting, standing, offline, listed = [], [], [], False
        for hand, inbox in await self._ask_hands(methods.APPROVAL_LIST, Empty(), answer.peer):
            if isinstance(inbox, MeshError):
                offline.append(hand.name)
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
            self._require_as_shown(answer, {terms(hand.id, each) for hand, each in waiting})
            refusals = []
            for hand, pending in waiting:
                try:
                    await self._decide(hand, pending, answer)
                except MeshError as error:  # The other Hands still get the answer.
                    refusals.append(error)
            if refusals:
                raise refusals[0]
            return Answered([hand.name for hand, _ in waiting], revoked=False)
        for mind, question in await self._questions.waiting():
            meant = _is_meant(answer, question.device, question.pending)
            if meant and answer.peer in ("", question.device):
                self._require_as_shown(answer, {terms(question.hand, question.pending)})
                how = (answer.allow, mind.id, answer.lasts, answer.via)
                await self._questions.answer(AnswerQuestion(question, *how))
                return Answered([question.device], revoked=False)
        if listed:
            raise _changed(answer)
        if standing and not (answer.allow or answer.terms):
            for hand in standing:
                link = await self._links.reach(hand)
                await link.connection.request(methods.APPROVAL_REVOKE, ById(answer.id))
            return Answered([hand.name for hand in standing], revoked=True)
        for _hand, fate in await self._ask_hands(
            methods.APPROVAL_RECALL, ById(answer.id), answer.peer
        ):
            if isinstance(fate, MeshError) and fate.code in (Code.DECIDED, Code.EXPIRED):
                raise fate
        unasked = f" Could not ask: {', '.join(offline)}." if offline else ""
        raise MeshError(
            Code.NOT_FOUND,
            f"Nothing with the id '{answer.id}' waits for this device's approval"
            f"{' as it was shown' * bool(answer.terms)}. "
            f"`meshd approvals` lists what does.{unasked}",
        )

    def _require_as_shown(self, answer: Answer, now: set[str]) -> None:
        if answer.allow and not answer.terms and now - self._shown.get(answer.id, now):
            raise _changed(answer)

    async def _decide(self, hand: Peer, pending: Pending, answer: Answer) -> None:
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
        decision = Decide(pending.caller, answer.id, unstructure(approval))
        await link.connection.request(methods.APPROVAL_DECIDE, decision)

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
            await self._links.settled_in()
            async with trio.open_nursery() as asking:
                for hand in hands:
                    asking.start_soon(ask, hand)
        return tuple((hand, replies[hand.id]) for hand in hands)
