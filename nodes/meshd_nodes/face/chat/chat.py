"""The state of the chat and all that a person can do in it, with no screen."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.draft import MessageDraft
from meshd_nodes.face.chat.follower import Follower
from meshd_nodes.face.chat.outbox import InputOutbox
from meshd_nodes.face.chat.polls import ChatPolls
from meshd_nodes.face.chat.storage import (
    Attached,
    ChatStorage,
    OpenConversation,
    Outgoing,
    Unsent,
)
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.pending import Decision, PendingCall, answer, pending_in_inboxes
from meshd_nodes.face.text.turns import retry
from meshd_nodes.face.view import View
from meshd_protocol import methods
from meshd_protocol.conversation.requests import (
    ByConversation,
    Compact,
    Drop,
    Mode,
    NamedModel,
    ReadFiles,
    Send,
    SetMode,
    SetTitle,
    StopTurn,
    Summary,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Attend
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method, Request
from meshd_protocol.text import well_formed

_RETRY: Final = 1.0


def fresh_place(mind: str = "local") -> OpenConversation:
    """A new conversation, which the Mind makes when its first input is sent."""
    return OpenConversation(mind, fresh=new_id())


class Chat:
    """The open conversation, the draft, the input on its way, and the lists beside them.

    No method blocks, or raises because of the mesh: requests run in the tasks given to `start`, and
    what goes wrong is in `follower.failure` or `refusal`. The screen sets `on_change` and
    `on_token`, and redraws when they are called.
    """

    on_change: Callable[[], None]
    on_token: Callable[[], None]  # Only the transcript has changed.

    def __init__(
        self, daemon: DaemonConnection, storage: ChatStorage, place: OpenConversation
    ) -> None:
        self.draft = MessageDraft(storage, place, lambda: self.on_change())
        self.follower = Follower(daemon, place)
        self.follower.on_change, self.follower.on_token = self._heard, lambda: self.on_token()
        self.follower.on_mind = lambda mind: self._move(fresh_place(mind))
        self.refusal = ""  # Why the last thing that the person did has failed.
        self.polls = ChatPolls(daemon, lambda: self.on_change(), self._came_back)
        self._daemon = daemon
        self._storage = storage
        self._answered: set[object] = set()
        self._taking_back = False
        self._outbox = InputOutbox(daemon, storage)
        self._outbox.on_created, self._outbox.on_settled = self._created, self._settled
        storage.on_failure = self.complain

    def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self.follower.start(tasks)
        self.open(self.place)
        self._outbox.start(tasks)
        self.polls.start(tasks)
        tasks.start_soon(self._hold_notifications)

    @property
    def place(self) -> OpenConversation:
        return self.follower.place

    @property
    def view(self) -> View:
        return self.follower.view

    @property
    def storage(self) -> ChatStorage:
        return self._storage

    def mesh(self) -> AsyncMesh:
        return self._daemon.mesh()

    def close(self) -> None:
        self.draft.save()
        self._daemon.close()

    @property
    def unsent(self) -> list[Unsent]:
        """The open conversation's unacknowledged requests, but for input that the view has."""
        head = self.view.head
        known = {head.turn, *head.undelivered, *(each.message for each in head.queue)} - {""}
        here = (each for each in self._outbox.unsent if each.place == self.place)
        return [each for each in here if each.id not in known]

    @property
    def busy(self) -> bool:
        return self.view.head.in_turn or bool(self.unsent)

    @property
    def pending(self) -> list[PendingCall]:
        """The open conversation's pending calls, then others, those that can be answered first."""
        head = self.view.head
        listed = pending_in_inboxes(self.polls.inboxes.value or ())
        found = [PendingCall.of_question(each, self.place.mind, listed) for each in head.questions]
        others = (call for call in listed if not (head.id and call.pending.call.scope == head.id))
        found += sorted(others, key=lambda call: not call.answerable)
        self._answered &= {call.key for call in found}
        return [call for call in found if call.key not in self._answered]

    def open(self, place: OpenConversation, at: int = 0) -> None:
        """Leave the open conversation for another, at its end or at the event `at`.

        Each keeps its own draft.
        """
        self.draft.open(place)
        self.refusal = ""
        self._go(place, at)

    def complain(self, why: str) -> None:
        """Show why the last action failed. An empty text takes that away."""
        self.refusal = why
        self.on_change()

    def send(self, *, interject: bool = False) -> None:
        """Queue the draft as input. With `interject` it joins the running turn."""
        extras = self.draft.extras
        typed = self.draft.text.strip("\n").rstrip()
        if text := typed or ", ".join(it.name for it in extras.files):
            self.draft.text = self.refusal = ""
            send = Send(new_id(), text, interject=interject, mode=extras.mode, model=extras.model)
            self._post(evolve(send, attended=True), extras.files)
            self.draft.choose(files=[])
            self.draft.save()
            self.follower.leave_match()

    def retry(self) -> None:
        """Take up the last turn, if it ended early."""
        if not self.unsent and (again := retry(self.view)):
            self.refusal = ""
            self._post(evolve(again, model=self.draft.extras.model))
            self.follower.leave_match()

    def stop(self) -> None:
        """Stop the running turn, or else the next one.

        The request names the turn, so that a stop that arrives late cannot end another.
        """
        head = self.view.head
        turns = [head.turn] if head.in_turn or head.inquiry else []
        turns += (each.message for each in head.ready)
        turns += (each.id for each in self.unsent if each.id)
        if turns and not any(each.method == "stop" for each in self.unsent):
            self._post(StopTurn(self.place.conversation, turns[0]))

    def compact(self) -> None:
        if self.place.conversation:
            self._post(Compact(new_id(), self.place.conversation))

    def set_mode(self, mode: Mode) -> None:
        if self.place.conversation:
            self._tell_mind(methods.MIND_MODE, SetMode(self.place.conversation, mode))
        else:
            self.draft.choose(mode=mode)

    def rename(self, title: str | None) -> None:
        if title and title.strip():
            titled = SetTitle(self.place.conversation, well_formed(title))
            self._tell_mind(methods.MIND_RENAME, titled)

    def leave_deleted(self, place: OpenConversation) -> None:
        """Drop the draft of a conversation that this chat has deleted, and begin a new one."""
        if place == self.place:
            self.open(fresh_place(place.mind))
        self._storage.discard_draft(place)

    def choose_model(self, offer: Callable[[list[NamedModel]], object]) -> None:
        """Ask the Mind for its models, and give them to `offer`."""

        async def fetch() -> None:
            place = self.place
            models = (await self.mesh().send(methods.MIND_MODELS, Empty(), place.mind)).models
            if not models:
                self.complain("That Mind has no model. To choose one, run there: meshd model set")
            elif place == self.place:
                offer(models)

        self._attempt(fetch)

    def set_model(self, name: str | None) -> None:
        self.draft.choose(model=name or self.draft.extras.model)

    def resume(self) -> None:
        """Let the input that a stop has held run."""
        if self.view.head.held:
            self._tell_mind(methods.MIND_RESUME, ByConversation(self.place.conversation))

    def take_back(self) -> None:
        """Move the last input in the queue into the draft, with its files."""

        async def drop() -> None:
            files: list[Attached] = []
            text, may_be_dropped = "" if last.compact else last.text, False
            try:
                if last.attached or last.images:  # First, so that a failure leaves it in the queue.
                    which = ReadFiles(place.conversation, last.message)
                    read = await self.mesh().send(methods.MIND_FILES, which, place.mind)
                    files += map(self._storage.keep, read.files)
                mesh, may_be_dropped = self.mesh(), True
                await mesh.send(
                    methods.MIND_DROP, Drop(place.conversation, last.message), place.mind
                )
            except MeshError as error:
                may_be_dropped &= error.code in (Code.LINK_LOST, Code.NO_DAEMON)
                if not may_be_dropped:
                    raise
                self.complain("The link broke. The message is back, and may still be queued too.")
            finally:  # Also if the chat is closed meanwhile.
                self._taking_back = False
                if may_be_dropped:
                    self.draft.give_back(place, text, files)
                else:
                    self._storage.discard(files)

        if self.view.head.queue and not self._taking_back:  # Up may be held down.
            place, last, self._taking_back = self.place, self.view.head.queue[-1], True
            self._attempt(drop)

    def decide(self, call: PendingCall, decision: Decision) -> None:
        async def send() -> None:
            await self.mesh().send(*answer(call, decision, via="chat"))
            if not call.question:  # It stays in the list until the next poll.
                self._answered.add(call.key)

        self._attempt(send)

    async def _hold_notifications(self) -> None:
        """While the chat is open, the daemon raises no desktop notification."""
        while True:
            with suppress(MeshError):
                await self._daemon.mesh().send(methods.ATTEND, Attend())
            await anyio.sleep(_RETRY)

    def _came_back(self, name: str) -> None:
        if name in self.refusal:
            self.refusal = ""

    def _post(self, request: Outgoing, files: Sequence[Attached] = ()) -> None:
        self._outbox.add(self.place, request, files)
        self.on_change()

    def _tell_mind(self, method: Method[Request, Summary], request: Request) -> None:
        mind = self.place.mind
        self._attempt(lambda: self.mesh().send(method, request, mind))

    def _attempt(self, action: Callable[[], Awaitable[object]]) -> None:
        """Run `action` in the background, once. Its failure is shown as `refusal`."""

        async def attempt() -> None:
            try:
                await action()
            except MeshError as error:
                self.complain(error.message)
            self.polls.hurry()
            self.on_change()

        self.refusal = ""
        self._tasks.start_soon(attempt)

    def _created(self, fresh: OpenConversation, made: OpenConversation) -> None:
        """Go on in the conversation that the Mind has made for a fresh place."""
        if self.place == fresh:
            self.draft.choose(mode=None)
            self._move(made)

    def _settled(self, unsent: Unsent, refusal: MeshError | None) -> None:
        """Take in the Mind's reply to a request of the outbox. Refused input becomes a draft."""
        if refusal and unsent.method == "send":
            self.draft.give_back(unsent.place, unsent.text, unsent.files)
        if refusal:
            where = "" if unsent.place == self.place else "In another conversation: "
            self.complain(f"{where}{refusal}")
        self.polls.hurry()
        self.on_change()

    def _heard(self) -> None:
        if self.draft.extras.model == self.view.head.model and not self.unsent:
            self.draft.choose(model="")  # The conversation has it, and another Face may choose now.
        self.on_change()

    def _move(self, place: OpenConversation) -> None:
        self.draft.move(place)
        self._go(place)

    def _go(self, place: OpenConversation, at: int = 0) -> None:
        self._storage.save_place(place)
        self.follower.open(place, at)
