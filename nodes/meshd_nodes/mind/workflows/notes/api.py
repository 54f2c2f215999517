"""The `notes.*` methods. A typed note is an ordinary `conversation.send`."""

import hashlib
import io
import time
from collections.abc import Callable

from attrs import evolve

from meshd_nodes.client.recordings import is_plain_wav
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.workflows.notes.recent import recent_start
from meshd_nodes.mind.workflows.notes.recordings import Recordings
from meshd_nodes.mind.workflows.specs import Specs
from meshd_protocol import methods
from meshd_protocol.conversation.events import Resumed
from meshd_protocol.conversation.requests import (
    ByConversation,
    Conversations,
    Create,
    Drop,
    Saved,
    Send,
    Summary,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty, Problem
from meshd_protocol.text import well_formed
from meshd_protocol.wire.codec import canonical
from meshd_protocol.workflows.notes import (
    CORRECTION,
    DICTATION,
    RESUME,
    CatchUp,
    Correct,
    Corrected,
    Dictate,
    Dictated,
    Dictation,
    Recent,
    RecentStart,
    Transcribed,
)
from meshd_protocol.workflows.specs import Latest, ListWork, SpecSet, WorkflowSpec


class NotesApi:
    """Starts and finds notes, and stores dictation. All is on the disk before it is answered."""

    def __init__(
        self,
        store: Store,
        conversations: ConversationRegistry,
        intake: Intake,
        specs: Specs,
        check_server: Callable[[], object],
    ) -> None:
        self._store = store
        self._conversations = conversations
        self._intake = intake
        self._specs = specs
        self._check_server = check_server

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.NOTES_START, self.start)
        dispatcher.serve(methods.NOTES_DICTATE, self.dictate)
        dispatcher.serve(methods.NOTES_RESUME, self.resume)
        dispatcher.serve(methods.NOTES_DISCARD, self.discard)
        dispatcher.serve(methods.NOTES_CORRECT, self.correct)
        dispatcher.serve(methods.NOTES_DICTATION, self.dictation)
        dispatcher.serve(methods.NOTES_FIND, self.find)
        dispatcher.serve(methods.NOTES_RECENT, self.recent)
        dispatcher.serve(methods.NOTES_LIST, self.list)

    async def start(self, request: Create, channel: ServerChannel) -> Summary:
        title = request.title.strip() or time.strftime("Notes of %Y-%m-%d %H:%M")
        conversation = self._intake.create(evolve(request, title=title), channel, notes=True)
        if not conversation.head.notes:
            raise MeshError(Code.CONFLICT, f"The id '{request.id}' began another conversation.")
        if conversation.head.seq == 1:
            conversation.append(SpecSet(brief=WorkflowSpec("notes")))
        await self._store.database.synced()
        return conversation.head.summary()

    async def dictate(self, request: Dictate, channel: ServerChannel) -> Saved:
        id, conversation = request.id, self._specs.find(request.conversation, "notes").id
        if not (request.short or is_plain_wav(io.BytesIO(request.audio))):
            why = "Only a WAV with 16-bit samples can be cut into pieces that a server hears whole."
            raise MeshError(Code.INVALID, f"{why} `meshd notes dictate` converts other audio.")
        recordings = Recordings(self._store, conversation)
        if not self._store.input(id):
            recordings.keep(id, request.audio)
        try:
            return await self._intake.accept(
                Send(id, DICTATION, conversation),
                channel,
                before=[Dictated(message=id, hold=request.hold)],
                terms=hashlib.sha256(request.audio).digest(),
            )
        except MeshError:
            if not self._store.input(id):
                recordings.remove(id)
            raise

    async def resume(self, request: CatchUp, channel: ServerChannel) -> Saved:
        conversation = self._specs.find(request.conversation, "notes").id
        Recordings(self._store, conversation).bring_back()
        send = Send(request.id, RESUME, conversation)
        return await self._intake.accept(send, channel, before=[Resumed(message=request.id)])

    async def discard(self, request: Drop, _: ServerChannel) -> Summary:
        """Give a recording up, as if nothing had been said in it."""
        conversation = self._specs.find(request.conversation, "notes")
        if not Recordings(self._store, conversation.id).has(request.id):
            raise MeshError(
                Code.NOT_FOUND, f"No recording '{request.id:.130}' waits in those notes."
            )
        conversation.append(Transcribed(message=request.id, text=""))
        await self._store.database.synced()
        return conversation.head.summary()

    async def correct(self, request: Correct, channel: ServerChannel) -> Saved:
        conversation = self._specs.find(request.conversation, "notes").id
        note, text = well_formed(request.note), well_formed(request.text).strip()
        if not (found := self._store.input(note)) or found[0].conversation != conversation:
            raise MeshError(Code.NOT_FOUND, f"Those notes have no note '{note:.130}'.")
        if Recordings(self._store, conversation).has(note):
            why = "That recording is not yet transcribed. Wait, resume the notes, or discard it."
            raise MeshError(Code.CONFLICT, why)
        return await self._intake.accept(
            Send(request.id, CORRECTION, conversation),
            channel,
            before=[Corrected(message=note, text=text), Resumed(message=request.id)],
            terms=canonical([note, text]),
        )

    async def dictation(self, request: Empty, _: ServerChannel) -> Dictation:
        try:
            self._check_server()
        except MeshError as error:
            return Dictation(Problem.of(error))
        return Dictation()

    async def find(self, request: ByConversation, _: ServerChannel) -> Summary:
        return self._specs.find(request.conversation, "notes").head.summary()

    async def recent(self, request: Recent, _: ServerChannel) -> RecentStart:
        conversation = self._specs.find(request.conversation, "notes").id
        return RecentStart(recent_start(self._store, conversation, request.count))

    async def list(self, request: Latest, _: ServerChannel) -> Conversations:
        heads, _more = await self._specs.page(
            "notes", ListWork(request.limit), self._conversations.head
        )
        return Conversations([head.summary() for head in heads])
