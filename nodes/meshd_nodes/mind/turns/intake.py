"""Accepting input: all that can refuse it, and storing it exactly once."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from attrs import evolve

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mind.context.projection import Accepted
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.images import keep_images
from meshd_nodes.mind.log.registry import ConversationRegistry, conversation_id
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.models import Models, ModelSettings
from meshd_nodes.mind.settings import MindSettings
from meshd_nodes.mind.turns.attachments import Attachments
from meshd_nodes.mind.turns.loops import Loops
from meshd_nodes.mind.turns.workflow import Workflow, Workflows
from meshd_protocol.conversation import events
from meshd_protocol.conversation import requests as asked
from meshd_protocol.conversation.requests import Mode, Saved, loosens
from meshd_protocol.conversation.state import Head, title_from
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.wire.convert import structure
from meshd_protocol.workflows.specs import SpecSet

_WINDOW_OF_AN_AGENT: Final = 32768


class Intake:
    """Checks input, stores it in its conversation's queue, and wakes that conversation's loop."""

    def __init__(
        self,
        device: Device,
        peers: Peers,
        store: Store,
        conversations: ConversationRegistry,
        settings: Callable[[], MindSettings],
        models: Models,
        workflows: Workflows,
        loops: Loops,
    ) -> None:
        self._device = device
        self._peers = peers
        self._store = store
        self._conversations = conversations
        self._settings = settings
        self._models = models
        self._workflows = workflows
        self._loops = loops

    def create(
        self, request: asked.Create, channel: ServerChannel, *, notes: bool = False
    ) -> Conversation:
        """A conversation with no input yet. A repeat gives the same one."""
        mode = self.allowed_mode(request.mode, self._settings().mode, channel)
        title = title_from(well_formed(request.title))
        created = events.Created(mode=mode, sender=channel.caller.device, title=title, notes=notes)
        return self._conversations.create(request.id, created)

    def check(self, name: str, mode: Mode | None, model: str, channel: ServerChannel) -> str:
        """Refuse now what would refuse input later. Returns the conversation's whole id."""
        head = (
            self._conversations.find_root(name).head if name else Head(mode=self._settings().mode)
        )
        self._models.settings(model or head.model)
        self.allowed_mode(mode, head.mode, channel)
        return head.id

    def models(self) -> asked.NamedModels:
        """The models that input may name."""
        return asked.NamedModels(
            [asked.NamedModel(m.label, m.window) for m in self._models.listed()]
        )

    async def accept(
        self,
        request: asked.Send,
        channel: ServerChannel,
        *,
        compact: bool = False,
        before: Sequence[events.Event] = (),
        terms: bytes = b"",
        needs_model: bool = True,
        files: Sequence[asked.File] = (),
    ) -> Saved:
        """Queue the input, and return once it is on the disk. A repeat of its id changes nothing.

        The events of `before` are stored ahead of it. `terms` stands for the rest of the request,
        and a repeat must have the same. Without `needs_model`, it is accepted even if no model is
        set.
        """
        sender = channel.caller.device
        attachments = Attachments(request.attachment, files)
        if files:  # This waits, so it comes before all that is looked up.
            terms += await attachments.prepare(self._window_for(request))
        self._conversations.check_not_deleted(request.id)
        # A conversation that was created with this id is the one that the input would begin.
        name = request.conversation or conversation_id(request.id)
        begun = request.conversation or self._store.starting_with(name)
        conversation = self._conversations.find_root(name) if begun else None
        facts = [sender, request.text, request.attachment, request.mode, compact]
        facts += filter(None, [request.model])  # Without it, the digest is that of 0.1.0.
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
            workflow = self._workflow(conversation, before)
            needs_model = compact or (needs_model and (not workflow or workflow.needs_model))
            input = self._queue(
                request,
                conversation,
                channel,
                digest,
                before,
                attachments,
                compact=compact,
                needs_model=needs_model,
            )
        await self._store.database.synced()
        return Saved(input.conversation, input.seq)

    def _queue(
        self,
        request: asked.Send,
        conversation: Conversation | None,
        channel: ServerChannel,
        digest: bytes,
        before: Sequence[events.Event],
        attachments: Attachments,
        *,
        compact: bool,
        needs_model: bool,
    ) -> events.Input:
        """Store new input. All that can refuse it comes before anything is stored."""
        settings = self._settings()
        label = request.model or (conversation.head.model if conversation else "")
        workflow = self._workflow(conversation, before)
        converses, model = not workflow or workflow.converses, None
        with suppress(*() if converses or compact or request.model else (MeshError,)):
            model = self._model(label, optional=not (needs_model or label))
        sender, text = channel.caller.device, well_formed(request.text)
        self._check_limits(text, conversation)
        self._check_names(settings)
        mode = self.allowed_mode(
            request.mode, conversation.head.mode if conversation else settings.mode, channel
        )
        tokens, seconds = request.tokens or settings.tokens, request.seconds or settings.seconds
        if sender != self._device.id and (tokens > settings.tokens or seconds > settings.seconds):
            raise MeshError(
                Code.DENIED,
                f"An operator cannot raise the budgets of {self._device.name}, which are "
                f"{settings.tokens:,} tokens and {settings.seconds:g} s.",
            )
        if request.retry and conversation and not request.mode:
            mode = self._mode_of_retry(conversation)
        attachment, window = attachments.whole(), model.window if model else _WINDOW_OF_AN_AGENT
        accepted = Accepted(model, digest, attachments.shown(request.id, window))
        input = events.Input(
            message=request.id,
            text=text,
            sender=sender,
            sender_name=self._peers.name_of(sender),
            mode=mode,
            model=model.label if model else "",
            chosen=bool(request.model),
            tokens=tokens,
            seconds=seconds,
            attached=len(attachment),
            scheduled=request.scheduled,
            files=attachments.names,
            retry=request.retry,
        )
        input = evolve(
            input, interject=request.interject, compact=compact, attended=request.attended
        )
        kind = next((each.brief.kind for each in before if isinstance(each, SpecSet)), "")
        created = events.Created(mode=mode, sender=sender, workflow=kind)
        conversation = conversation or self._conversations.create(request.id, created)
        if converses and not request.scheduled:
            self._store.set_last(conversation.id)
        images = keep_images(self._store, conversation.id, request.id, attachments.pictures)
        for event in before:
            conversation.append(event)
        input = conversation.append(evolve(input, images=images), accepted, attachment or None)
        self._loops.wake(conversation)
        return input

    def _mode_of_retry(self, conversation: Conversation) -> Mode:
        """A turn that was stricter than its conversation stays so, unless a mode was set since."""
        head = conversation.head
        last = self._store.input(head.turn)
        if not (last and loosens(head.mode, last[0].mode)):
            return head.mode
        since = self._store.events(head.id, last[0].seq)
        is_set = any(isinstance(event, events.ModeSet) for event, _ in since)
        return head.mode if is_set else last[0].mode

    def _workflow(
        self, conversation: Conversation | None, before: Sequence[events.Event]
    ) -> Workflow | None:
        stored = self._store.spec(conversation.id) if conversation else None
        spec = next((event.brief for event in before if isinstance(event, SpecSet)), stored)
        return self._workflows.get(spec.kind) if spec else None

    def _model(self, label: str, *, optional: bool) -> ModelSettings | None:
        try:
            return self._models.settings(label)
        except MeshError as error:
            if optional and error.code == Code.NO_MODEL:
                return None
            raise

    def _window_for(self, request: asked.Send) -> int:
        name = request.conversation
        label = request.model or (self._conversations.find_root(name).head.model if name else "")
        model = self._model(label, optional=True)
        return model.window if model else _WINDOW_OF_AN_AGENT

    def _check_limits(self, text: str, conversation: Conversation | None) -> None:
        settings = self._settings()
        if self._loops.closing:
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
        """Refuse settings that name an unknown device or folder. Such a rule denies nothing."""
        try:
            for rule in settings.deny:
                self._peers.named(rule.device or "local")
            for folder in settings.skills:
                if not os.path.isdir(os.path.expanduser(folder)):
                    raise MeshError(Code.NOT_FOUND, f"There is no folder of skills at {folder}.")
        except MeshError as error:
            where = f"[mind] in {self._device.home.config}"
            raise MeshError(Code.BAD_CONFIG, f"{where}: {error}") from None

    def allowed_mode(self, wanted: Mode | None, current: Mode, channel: ServerChannel) -> Mode:
        """The mode to use. Only the Mind's own device may choose a looser one than `current`."""
        if wanted and loosens(wanted, current) and channel.caller.device != self._device.id:
            raise MeshError(
                Code.DENIED,
                f"An operator cannot loosen the mode from {current} to {wanted}. "
                f"That can be done only on {self._device.name}.",
            )
        return wanted or current
