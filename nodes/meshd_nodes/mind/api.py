"""The Mind's answers to its Faces. Each is safe to repeat, because a link may drop at any time."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import Final

from attrs import evolve

from meshd_nodes.client.reports import Clip
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.faculties import Faculties
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.subscription import Subscriber
from meshd_nodes.mind.models import ModelSettings
from meshd_nodes.mind.settings import MindSettings
from meshd_protocol.conversation import events
from meshd_protocol.conversation import requests as asked
from meshd_protocol.conversation.requests import Mode, Saved, Summary, loosens
from meshd_protocol.conversation.state import Head, title_from
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.candidates import Ordered
from meshd_protocol.workflows.specs import SpecSet

_ATTACHMENT_SHOWN: Final = 1.25  # Bytes for each token of the window: about a third of it.
_WINDOW_OF_AN_AGENT: Final = 32768


class ConversationApi:
    def __init__(self, faculties: Faculties) -> None:
        self.faculties = faculties
        self._store = faculties.store
        self._device = faculties.node.device

    async def list(self, request: asked.ListConversations, _: ServerChannel) -> asked.Conversations:
        ids = self._store.recent(request.limit, request.before or float("inf"))
        found = (self.faculties.head(id).summary() for id in ids)
        return asked.Conversations(sorted(found, key=lambda each: -each.updated))

    async def search(self, request: asked.Search, _: ServerChannel) -> asked.Matches:
        within = request.conversation and self.find(request.conversation).id
        return asked.Matches(self._store.search(request.words, within, request.limit))

    async def subscribe(self, request: asked.Subscribe, channel: ServerChannel) -> Empty:
        async def check_grant() -> None:
            if await self.faculties.grant_of(channel.caller.device) == "none":
                raise MeshError(Code.DENIED, f"{self._device.name} has withdrawn its grant.")

        await Subscriber(self._store, self.find(request.conversation), channel).send(
            request, check_grant
        )
        return Empty()

    async def create(self, request: asked.Create, channel: ServerChannel) -> Summary:
        mode = self._allowed(request.mode, self.faculties.settings().mode, channel)
        title = title_from(well_formed(request.title))
        created = events.Created(mode=mode, sender=channel.caller.device, title=title)
        return await self._stored(self.faculties.create(request.id, created))

    async def send(self, request: asked.Send, channel: ServerChannel) -> Saved:
        return await self.accept(request, channel)

    async def compact(self, request: asked.Compact, channel: ServerChannel) -> Saved:
        send = asked.Send(request.id, "Compact the conversation.", request.conversation or "?")
        return await self.accept(send, channel, compact=True)

    async def stop(self, request: asked.StopTurn, channel: ServerChannel) -> Summary:
        conversation = self.find(request.conversation)
        head = conversation.head
        if not request.turn or (head.in_turn and head.turn == request.turn):
            head = await self.faculties.loops.stop(conversation, self._name(channel))
        await self._store.database.synced()
        return head.summary()

    async def resume(self, request: asked.ByConversation, _: ServerChannel) -> Summary:
        conversation = self._find_root(request.conversation)
        if conversation.head.held:
            conversation.append(events.Resumed())
            self.faculties.loops.wake(conversation)
        return await self._stored(conversation)

    async def drop(self, request: asked.Drop, channel: ServerChannel) -> Summary:
        conversation = self.find(request.conversation)
        if not any(each.message == request.id for each in conversation.head.queue):
            raise MeshError(
                Code.NOT_FOUND,
                f"No input with the id '{request.id:.130}' is in the queue. It may have begun.",
            )
        reason = f"{self._name(channel)} took it out of the queue."
        conversation.append(events.Dropped(message=request.id, reason=reason))
        return await self._stored(conversation)

    async def mode(self, request: asked.SetMode, channel: ServerChannel) -> Summary:
        conversation = self._find_root(request.conversation)
        if self._allowed(request.mode, conversation.head.mode, channel) != conversation.head.mode:
            conversation.append(events.ModeSet(mode=request.mode))
        return await self._stored(conversation)

    async def decide(self, request: asked.Signed, channel: ServerChannel) -> Empty:
        approval = structure(request.approval, Approval, closed=True)
        sender = channel.caller.device
        who = self._name(channel)
        await self.faculties.inbox.answer(request.id, approval, request.basis, sender, who)
        return Empty()

    def vet(self, name: str, mode: Mode | None, channel: ServerChannel) -> str:
        """Refuse now what would refuse input later. Returns the conversation's whole id."""
        self.faculties.models.settings()
        head = self._find_root(name).head if name else Head(mode=self.faculties.settings().mode)
        self._allowed(mode, head.mode, channel)
        return head.id

    async def accept(
        self,
        request: asked.Send,
        channel: ServerChannel,
        *,
        compact: bool = False,
        before: Sequence[events.Event] = (),
        terms: bytes = b"",
    ) -> Saved:
        """`before` is stored ahead of the input. A repeat must have the same `terms`."""
        sender = channel.caller.device
        # A conversation that was created with this id is the one that the input would begin.
        name = request.conversation or self.faculties.id_for(request.id)
        begun = request.conversation or self._store.starting_with(name)
        conversation = self._find_root(name) if begun else None
        facts = [sender, request.text, request.attachment, request.mode, compact]
        digest = hashlib.sha256(canonical(facts) + terms).digest()
        if known := self._store.input(request.id):
            input, named = known[0], request.conversation.strip().lower().removeprefix("last")
            if (
                not input.conversation.startswith(named)
                or structure(known[1], Accepted).digest != digest
            ):
                raise MeshError(
                    Code.CONFLICT,
                    f"The id '{request.id}' was used for other input, in the conversation "
                    f"{input.conversation}. Repeat that exactly, or choose a new id.",
                )
        else:
            input = self._queue(request, conversation, channel, digest, before, compact=compact)
        await self._store.database.synced()
        return Saved(input.conversation, input.seq)

    def _queue(
        self,
        request: asked.Send,
        conversation: Conversation | None,
        channel: ServerChannel,
        digest: bytes,
        before: Sequence[events.Event],
        *,
        compact: bool,
    ) -> events.Input:
        """All that can refuse it comes before anything is stored."""
        settings = self.faculties.settings()
        model = self._model(optional=not compact and self._asks_no_model(conversation, before))
        sender, text = channel.caller.device, well_formed(request.text)
        self._check_room(text, conversation)
        self._check_names(settings)
        mode = self._allowed(
            request.mode, conversation.head.mode if conversation else settings.mode, channel
        )
        tokens, seconds = request.tokens or settings.tokens, request.seconds or settings.seconds
        if sender != self._device.id and (tokens > settings.tokens or seconds > settings.seconds):
            raise MeshError(
                Code.DENIED,
                f"An operator cannot raise the budgets of {self._device.name}, which are "
                f"{settings.tokens:,} tokens and {settings.seconds:g} s.",
            )
        attachment = request.attachment.encode(errors="replace")
        limit = round((model.window if model else _WINDOW_OF_AN_AGENT) * _ATTACHMENT_SHOWN)
        accepted = Accepted(model, digest, Clip(limit, attachment).text(request.id, limit))
        input = events.Input(
            message=request.id,
            text=text,
            sender=sender,
            sender_name=self._name(channel),
            mode=mode,
            model=model.name if model else "",
            tokens=tokens,
            seconds=seconds,
            attached=len(attachment),
        )
        input = evolve(input, interject=request.interject, compact=compact)
        created = events.Created(mode=mode, sender=sender)
        conversation = conversation or self.faculties.create(request.id, created)
        if not request.scheduled:
            self._store.set_last(conversation.id)
        for event in before:
            conversation.append(event)
        input = conversation.append(input, accepted, attachment or None)
        self.faculties.loops.wake(conversation)
        return input

    def _asks_no_model(
        self, conversation: Conversation | None, before: Sequence[events.Event]
    ) -> bool:
        """An agent has its own, and an order about candidates needs none."""
        briefs = [event.brief for event in before if isinstance(event, SpecSet)]
        briefs += filter(None, [self._store.brief(conversation.id)] if conversation else [])
        is_order = any(isinstance(event, Ordered) for event in before)
        return is_order or any(brief.kind == "agent" for brief in briefs)

    def _model(self, *, optional: bool) -> ModelSettings | None:
        try:
            return self.faculties.models.settings()
        except MeshError as error:
            if optional and error.code == Code.NO_MODEL:
                return None
            raise

    def _check_room(self, text: str, conversation: Conversation | None) -> None:
        settings = self.faculties.settings()
        if self.faculties.loops.closing:
            raise MeshError(Code.BUSY, f"{self._device.name} is shutting down. Try again later.")
        if len(text.encode()) > settings.input_kib * 1024:
            raise MeshError(
                Code.TOO_LARGE,
                f"The text is over {settings.input_kib} KiB (mind.input_kib). "
                "Attach it instead: meshd ask QUESTION < FILE",
            )
        if conversation and len(conversation.head.queue) >= settings.queued:
            raise MeshError(
                Code.BUSY,
                f"{settings.queued} inputs wait in this conversation (mind.queued). "
                f"`meshd queue {conversation.id}` lists them.",
            )

    def _check_names(self, settings: MindSettings) -> None:
        """A rule for a misspelt device would deny nothing."""
        try:
            for rule in settings.deny:
                self.faculties.node.peers.named(rule.device or "local")
            for folder in settings.skills:
                if not os.path.isdir(os.path.expanduser(folder)):
                    raise MeshError(Code.NOT_FOUND, f"There is no folder of skills at {folder}.")
        except MeshError as error:
            where = f"[mind] in {self._device.home.config}"
            raise MeshError(Code.BAD_CONFIG, f"{where}: {error}") from None

    def _allowed(self, wanted: Mode | None, current: Mode, channel: ServerChannel) -> Mode:
        if wanted and loosens(wanted, current) and channel.caller.device != self._device.id:
            raise MeshError(
                Code.DENIED,
                f"An operator cannot loosen the mode from {current} to {wanted}. "
                f"That can be done only on {self._device.name}.",
            )
        return wanted or current

    def find(self, name: str) -> Conversation:
        """By its id, by the start of it, or as `last`."""
        start = name.strip().lower()
        if start == "last":
            ids = self._store.last()
        else:
            ids = self._store.starting_with(start) if re.fullmatch("[0-9a-f]+", start) else []
        if len(ids) > 1:
            raise MeshError(
                Code.AMBIGUOUS, f"Several conversations start with '{start}'. Give more."
            )
        if not ids:
            raise MeshError(
                Code.NOT_FOUND,
                f"{self._device.name} has no conversation '{name:.70}'. "
                "`meshd history` lists them.",
            )
        return self.faculties.open(ids[0])

    def _find_root(self, name: str) -> Conversation:
        conversation = self.find(name)
        if root := conversation.head.root:
            raise MeshError(Code.INVALID, f"That is a subtask. Use its conversation, {root}.")
        return conversation

    def _name(self, channel: ServerChannel) -> str:
        return self.faculties.node.peers.name_of(channel.caller.device)

    async def _stored(self, conversation: Conversation) -> Summary:
        await self._store.database.synced()
        return conversation.head.summary()
