"""The state of the chat and all that a person can do in it, with no screen."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.outbox import InputOutbox
from meshd_nodes.face.chat.polls import ChatPolls
from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation, Outgoing, Unsent
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.pending import Decision, PendingCall, answer, pending_in_inboxes
from meshd_nodes.face.view import View, apply
from meshd_protocol import methods
from meshd_protocol.conversation.events import Delta
from meshd_protocol.conversation.requests import (
    ByConversation,
    Compact,
    Drop,
    Mode,
    NamedModel,
    Send,
    SetMode,
    SetTitle,
    StopTurn,
    Subscribe,
    Summary,
)
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Attend
from meshd_protocol.messages.links import Empty
from meshd_protocol.methods import Method, Request
from meshd_protocol.text import well_formed

_FIRST_EVENTS: Final = 150  # A conversation opens with this much of its end.
_RETRY: Final = 1.0


def fresh_place(mind: str = "local") -> OpenConversation:
    """A new conversation, which the Mind makes when its first input is sent."""
    return OpenConversation(mind, fresh=new_id())


class Chat:
    """The open conversation, the draft, the input on its way, and the lists beside them.

    No method blocks, or raises because of the mesh: requests run in the tasks given to `start`, and
    what goes wrong is in `failure` or `refusal`. The screen sets `on_change` and `on_token`, and
    redraws when they are called.
    """

    on_change: Callable[[], None]
    on_token: Callable[[], None]  # Only the transcript has changed.

    def __init__(
        self, daemon: DaemonConnection, storage: ChatStorage, place: OpenConversation
    ) -> None:
        self.place = place
        self.view = View()
        self.draft = storage.draft(place)
        self.failure = ""  # Why the view is not being kept current.
        self.refusal = ""  # Why the last thing that the person did has failed.
        self.mode: Mode | None = None  # Chosen for a conversation that is yet to begin.
        self.model = ""  # Chosen for the next input. The conversation keeps it from then on.
        self.polls = ChatPolls(daemon, lambda: self.on_change(), self._came_back)
        self._daemon = daemon
        self._storage = storage
        self._saved_draft = self.draft
        self._depth = _FIRST_EVENTS
        self._answered: set[object] = set()
        self._taking_back = False
        self._outbox = InputOutbox(daemon, storage)
        self._outbox.on_created, self._outbox.on_settled = self._created, self._settled
        storage.on_failure = self.complain

    def start(self, tasks: TaskGroup) -> None:
        self._tasks, self._subscription = tasks, anyio.CancelScope()
        self.open(self.place)
        self._outbox.start(tasks)
        self.polls.start(tasks)
        tasks.start_soon(self._hold_notifications)

    def mesh(self) -> AsyncMesh:
        return self._daemon.mesh()

    def close(self) -> None:
        self.save_draft()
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
        found = [PendingCall.of_question(each, self.place.mind) for each in head.questions]
        listed = pending_in_inboxes(self.polls.inboxes.value or ())
        others = (call for call in listed if not (head.id and call.pending.call.scope == head.id))
        found += sorted(others, key=lambda call: not call.answerable)
        self._answered &= {call.key for call in found}
        return [call for call in found if call.key not in self._answered]

    def open(self, place: OpenConversation) -> None:
        """Leave the open conversation for another. Each keeps its own draft."""
        self.save_draft()
        self.view, self.mode, self._depth = View(), None, _FIRST_EVENTS
        self.draft = self._saved_draft = self._storage.draft(place)
        self.failure = self.refusal = self.model = ""
        self._go(place)

    def load_earlier(self) -> None:
        """Show more of the conversation's past.

        It subscribes again from further back, since a later event may change an earlier item.
        """
        if self.view.after and self._depth <= self.view.head.seq - self.view.after:
            self._depth = 3 * (self.view.head.seq - self.view.after)
            self._go(self.place)

    def complain(self, why: str) -> None:
        """Show why the last action failed. An empty text takes that away."""
        self.refusal = why
        self.on_change()

    def save_draft(self) -> None:
        if self.draft != self._saved_draft:
            self._storage.save_draft(self.place, self.draft)
            self._saved_draft = self.draft

    def send(self, *, interject: bool = False) -> None:
        """Queue the draft as input. With `interject` it joins the running turn."""
        if text := self.draft.strip("\n").rstrip():
            self.draft = self.refusal = ""
            send = Send(new_id(), text, interject=interject, mode=self.mode, model=self.model)
            self._post(evolve(send, attended=True))
            self.save_draft()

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
            self.mode = mode
            self.on_change()

    def rename(self, title: str | None) -> None:
        if title and title.strip():
            titled = SetTitle(self.place.conversation, well_formed(title))
            self._tell_mind(methods.MIND_RENAME, titled)

    def leave_deleted(self, place: OpenConversation) -> None:
        """Drop the draft of a conversation that this chat has deleted, and begin a new one."""
        if place == self.place:
            self.open(fresh_place(place.mind))
        self._storage.save_draft(place, "")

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
        self.model = name or self.model
        self.on_change()

    def resume(self) -> None:
        """Let the input that a stop has held run."""
        if self.view.head.held:
            self._tell_mind(methods.MIND_RESUME, ByConversation(self.place.conversation))

    def take_back(self) -> None:
        """Move the last input in the queue into the draft."""

        async def drop() -> None:
            try:
                request = Drop(place.conversation, last.message)
                await self.mesh().send(methods.MIND_DROP, request, place.mind)
            finally:
                self._taking_back = False
            self._give_back(place, "" if last.compact else last.text)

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

    def _post(self, request: Outgoing) -> None:
        self._outbox.add(self.place, request)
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
            self._storage.save_draft(made, self.draft)
            self._storage.save_draft(fresh, "")
            self._saved_draft, self.mode = self.draft, None
            self._go(made)

    def _settled(self, unsent: Unsent, refusal: MeshError | None) -> None:
        """Take in the Mind's reply to a request of the outbox. Refused input becomes a draft."""
        if refusal and unsent.method == "send":
            self._give_back(unsent.place, unsent.text)
        if refusal:
            where = "" if unsent.place == self.place else "In another conversation: "
            self.complain(f"{where}{refusal}")
        self.polls.hurry()
        self.on_change()

    def _give_back(self, place: OpenConversation, text: str) -> None:
        """Put `text` at the start of that conversation's draft."""
        if evolve(place, fresh="") == evolve(self.place, fresh=""):
            self.draft = "\n".join(filter(None, (text, self.draft)))
            self.save_draft()
        else:
            draft = self._storage.draft(place)
            self._storage.save_draft(place, "\n".join(filter(None, (text, draft))))

    def _go(self, place: OpenConversation) -> None:
        """Subscribe to `place`, and end the subscription before it."""
        self._subscription.cancel()
        self.place, self._subscription = place, anyio.CancelScope()
        self._storage.save_place(place)
        if place.conversation:
            self._tasks.start_soon(self._stay_subscribed, place, self._subscription)
        self.on_change()

    async def _stay_subscribed(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await self._follow(place, scope)
                except MeshError as error:
                    if not scope.cancel_called:
                        if error.code == Code.NOT_FOUND:  # It was deleted.
                            self.view = View()
                        self.failure = error.message
                        self.on_change()
                await anyio.sleep(_RETRY)

    async def _follow(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        """Keep `view` current until the subscription fails.

        What is on the screen stays there until the new view has caught up.
        """
        view, wanted = View(), Subscribe(place.conversation, last=self._depth)
        with AsyncEvents(self._daemon.mesh(), wanted, place.mind) as events:
            async for event in events:
                if scope.cancel_called:  # Events that have arrived already come with no wait.
                    return
                view = apply(view, event)
                if view.stale:
                    self.failure = f"{place.mind} is out of reach. Its turn, if any, goes on there."
                elif view.current:
                    self.view, self.failure = view, ""
                    if self.model == view.head.model and not self.unsent:
                        self.model = ""  # Another Face may choose from here on.
                else:
                    continue
                self.on_token() if isinstance(event, Delta) else self.on_change()
        raise MeshError(Code.FAILED, "The Mind has ended the subscription.")
