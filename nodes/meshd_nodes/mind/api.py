"""The Mind's answers to its Faces. Each is safe to repeat, because a link may drop at any time."""

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mind.approvals.inbox import ApprovalInbox
from meshd_nodes.mind.log.conversation import Conversation
from meshd_nodes.mind.log.images import read_image
from meshd_nodes.mind.log.registry import ConversationRegistry
from meshd_nodes.mind.log.search import search
from meshd_nodes.mind.log.store import Store
from meshd_nodes.mind.log.subscription import Subscriber
from meshd_nodes.mind.log.turns import turns_of
from meshd_nodes.mind.turns.attachments import files_of
from meshd_nodes.mind.turns.intake import Intake
from meshd_nodes.mind.turns.loops import GrantOf, Loops
from meshd_protocol import methods
from meshd_protocol.conversation import events
from meshd_protocol.conversation import requests as asked
from meshd_protocol.conversation.requests import Saved, Summary
from meshd_protocol.conversation.state import title_from
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.changes import Turns
from meshd_protocol.messages.links import Empty
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import structure


class ConversationApi:
    """The `conversation.*` methods. The dispatcher has checked the sender's grant.

    A change is on the disk before it is answered.
    """

    def __init__(
        self,
        peers: Peers,
        store: Store,
        conversations: ConversationRegistry,
        intake: Intake,
        loops: Loops,
        inbox: ApprovalInbox,
        grant_of: GrantOf,
    ) -> None:
        self._peers = peers
        self._store = store
        self._conversations = conversations
        self._intake = intake
        self._loops = loops
        self._inbox = inbox
        self._grant_of = grant_of

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.serve(methods.MIND_LIST, self.list)
        dispatcher.serve(methods.MIND_SEARCH, self.search)
        dispatcher.serve(methods.MIND_SUBSCRIBE, self.subscribe)
        dispatcher.serve(methods.MIND_TURNS, self.turns)
        dispatcher.serve(methods.MIND_QUESTIONS, self.questions)
        dispatcher.serve(methods.MIND_MODELS, self.models)
        dispatcher.serve(methods.MIND_CREATE, self.create)
        dispatcher.serve(methods.MIND_SEND, self.send)
        dispatcher.serve(methods.MIND_ATTACH, self.attach)
        dispatcher.serve(methods.MIND_IMAGE, self.image)
        dispatcher.serve(methods.MIND_FILES, self.files)
        dispatcher.serve(methods.MIND_COMPACT, self.compact)
        dispatcher.serve(methods.MIND_STOP, self.stop)
        dispatcher.serve(methods.MIND_RESUME, self.resume)
        dispatcher.serve(methods.MIND_DROP, self.drop)
        dispatcher.serve(methods.MIND_MODE, self.mode)
        dispatcher.serve(methods.MIND_RENAME, self.rename)
        dispatcher.serve(methods.MIND_DECIDE, self.decide)

    async def list(self, request: asked.ListConversations, _: ServerChannel) -> asked.Conversations:
        ids = self._store.recent(request.limit, request.before or float("inf"))
        found = (self._conversations.head(id).summary() for id in ids)
        return asked.Conversations(sorted(found, key=lambda each: -each.updated))

    async def search(self, request: asked.Search, _: ServerChannel) -> asked.Matches:
        within = request.conversation and self._conversations.find(request.conversation).id
        return asked.Matches(await search(self._store, request.words, within, request.limit))

    async def subscribe(self, request: asked.Subscribe, channel: ServerChannel) -> Empty:
        async def check_grant() -> None:
            if await self._grant_of(channel.caller.device) == "none":
                raise MeshError(Code.DENIED, f"{self._peers.own.name} has withdrawn its grant.")

        await Subscriber(self._store, self._conversations.find(request.conversation), channel).send(
            request, check_grant
        )
        return Empty()

    async def turns(self, request: asked.ByConversation, _: ServerChannel) -> Turns:
        head = self._conversations.find_root(request.conversation).head
        return Turns(head.id, head.in_turn, await turns_of(self._store, self._peers, head.id))

    async def questions(self, _: Empty, __: ServerChannel) -> asked.Questions:
        return asked.Questions(self._inbox.waiting())

    async def models(self, _: Empty, __: ServerChannel) -> asked.NamedModels:
        return self._intake.models()

    async def create(self, request: asked.Create, channel: ServerChannel) -> Summary:
        return await self._stored(self._intake.create(request, channel))

    async def send(self, request: asked.Send, channel: ServerChannel) -> Saved:
        return await self._intake.accept(request, channel)

    async def attach(self, request: asked.SendFiles, channel: ServerChannel) -> Saved:
        return await self._intake.accept(request.send, channel, files=request.files)

    async def image(self, request: asked.ReadImage, _: ServerChannel) -> asked.ImageData:
        conversation = self._conversations.find(request.conversation)
        return read_image(self._store, conversation.id, well_formed(request.id))

    async def files(self, request: asked.ReadFiles, _: ServerChannel) -> asked.Files:
        conversation = self._conversations.find(request.conversation)
        return asked.Files(files_of(self._store, conversation.id, well_formed(request.id)))

    async def compact(self, request: asked.Compact, channel: ServerChannel) -> Saved:
        send = asked.Send(request.id, "Compact the conversation.", request.conversation or "?")
        return await self._intake.accept(send, channel, compact=True)

    async def stop(self, request: asked.StopTurn, channel: ServerChannel) -> Summary:
        conversation = self._conversations.find(request.conversation)
        head = conversation.head
        if not request.turn or ((head.in_turn or head.inquiry) and head.turn == request.turn):
            head = await self._loops.stop(conversation, self._name(channel))
        await self._store.database.synced()
        return head.summary()

    async def resume(self, request: asked.ByConversation, _: ServerChannel) -> Summary:
        conversation = self._conversations.find_root(request.conversation)
        if conversation.head.held:
            conversation.append(events.Resumed())
            self._loops.wake(conversation)
        return await self._stored(conversation)

    async def drop(self, request: asked.Drop, channel: ServerChannel) -> Summary:
        conversation = self._conversations.find(request.conversation)
        if not any(each.message == request.id for each in conversation.head.queue):
            raise MeshError(
                Code.NOT_FOUND,
                f"No input with the id '{request.id:.130}' is in the queue. It may have begun.",
            )
        reason = f"{self._name(channel)} took it out of the queue."
        conversation.append(events.Dropped(message=request.id, reason=reason))
        return await self._stored(conversation)

    async def mode(self, request: asked.SetMode, channel: ServerChannel) -> Summary:
        conversation = self._conversations.find_root(request.conversation)
        current = conversation.head.mode
        if self._intake.allowed_mode(request.mode, current, channel) != current:
            conversation.append(events.ModeSet(mode=request.mode))
        return await self._stored(conversation)

    async def rename(self, request: asked.SetTitle, _: ServerChannel) -> Summary:
        conversation = self._conversations.find_root(request.conversation)
        if (title := title_from(well_formed(request.title.strip()))) != conversation.head.title:
            conversation.append(events.TitleSet(title=title))
        return await self._stored(conversation)

    async def decide(self, request: asked.Signed, channel: ServerChannel) -> Empty:
        approval = structure(request.approval, Approval, closed=True)
        sender = channel.caller.device
        who = self._name(channel)
        await self._inbox.answer(request.id, approval, request.basis, sender, who)
        return Empty()

    def _name(self, channel: ServerChannel) -> str:
        return self._peers.name_of(channel.caller.device)

    async def _stored(self, conversation: Conversation) -> Summary:
        await self._store.database.synced()
        return conversation.head.summary()
