"""A Face's daemon and its Minds: it signs a person's answer, which the Mind takes to the Hand."""

from contextlib import suppress
from typing import Final

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.links import Link, Links
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol import methods
from meshd_protocol.conversation.requests import AnswerQuestion, Question, Reach, Signed
from meshd_protocol.crypto.digests import approve, digest
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.wire.convert import unstructure

_PATIENCE: Final = 2.0


class QuestionRelay:
    def __init__(self, device: Device, peers: Peers, links: Links) -> None:
        self._device = device
        self._peers = peers
        self._links = links

    async def reach(self, request: Reach, _: ServerChannel) -> Empty:
        peer = self._peers.named(request.peer)
        if not self._links.standing(peer):
            await (self._links.wait_for if request.wait else self._links.reach)(peer)
        return Empty()

    async def waiting(self) -> list[tuple[Peer, Question]]:
        """What waits on each Mind that is online and lets this device see it."""
        found: list[tuple[Peer, Question]] = []

        async def ask(mind: Peer, link: Link) -> None:
            with suppress(MeshError):
                reply = await link.connection.request(methods.MIND_QUESTIONS, Empty())
                found.extend((mind, question) for question in reply.questions)

        with trio.move_on_after(_PATIENCE):
            async with trio.open_nursery() as asking:
                for peer in (self._peers.own, *(p for p in self._peers if "mind" in p.roles)):
                    if link := self._links.standing(peer):
                        asking.start_soon(ask, peer, link)
        return found

    async def answer(self, answer: AnswerQuestion, _: ServerChannel) -> Empty:
        return await self.sign(answer, answer.question.pending.basis)

    async def sign(self, answer: AnswerQuestion, basis: str | None) -> Empty:
        """`basis` is that of the card that the person saw, if that is known."""
        mind, question = self._peers.named(answer.mind), answer.question
        call, namesake = question.pending.call, None
        with suppress(MeshError):
            namesake = self._peers.named(question.device)
        if namesake and namesake.id != question.hand and (hand := self._peers.get(question.hand)):
            raise MeshError(
                Code.CONFLICT,
                f"{mind.name} says that the call is for {question.device}, but this device knows "
                f"that Hand as {hand.name}. Nothing was signed. Answer it with `meshd approvals`.",
            )
        try:
            epoch = bytes.fromhex(question.epoch)
        except ValueError:
            raise MeshError(Code.INVALID, "The question's 'epoch' is not hexadecimal.") from None
        approval = approve(
            self._device.identity,
            digest(mind.id, call),  # Of what was shown, and only as that Mind's own call.
            question.hand,
            epoch,
            allow=answer.allow,
            lasts=answer.lasts,
            via=answer.via,
        )
        link = await self._links.reach(mind)
        signed = Signed(call.id, unstructure(approval), basis)
        return await link.connection.request(methods.MIND_DECIDE, signed)
