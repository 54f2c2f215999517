"""The state of the chat and all that a person can do in it, with no screen."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.attachments import read_files
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.outbox import InputOutbox
from meshd_nodes.face.chat.polls import ChatPolls
from meshd_nodes.face.chat.storage import (
    Attached,
    ChatStorage,
    Extras,
    OpenConversation,
    Outgoing,
    Unsent,
)
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.excerpts import Excerpt, Part, locate
from meshd_nodes.face.minds import default_mind
from meshd_nodes.face.pending import Decision, PendingCall, answer, pending_in_inboxes
from meshd_nodes.face.text.turns import MindClock, retry
from meshd_nodes.face.view import View, apply
from meshd_protocol import methods
from meshd_protocol.conversation.events import Delta
from meshd_protocol.conversation.requests import (
    ByConversation,
    Compact,
    Drop,
    File,
    Mode,
    NamedModel,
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
        self.extras = storage.extras(place)
        self.found: Excerpt | None = None  # If it was opened at a search's match.
        self.clock = MindClock()
        self.polls = ChatPolls(daemon, lambda: self.on_change(), self._came_back)
        self._daemon = daemon
        self._storage = storage
        self._saved_draft = self.draft
        self._part = Part()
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

    @property
    def storage(self) -> ChatStorage:
        return self._storage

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
    def shown(self) -> View:
        """What the transcript holds: the conversation's end, or an earlier part with a match."""
        return self.found.view if self.found and not self.found.reaches_end else self.view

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

    def open(self, place: OpenConversation, at: int = 0) -> None:
        """Leave the open conversation for another, at its end or at the event `at`.

        Each keeps its own draft.
        """
        self.save_draft()
        self.view, self.found, self._part = View(), None, Part(at)
        self.draft = self._saved_draft = self._storage.draft(place)
        self.extras = self._storage.extras(place)
        self.failure = self.refusal = ""
        self._go(place)

    def load_earlier(self) -> None:
        """Show more of the conversation's past.

        It subscribes again from further back, since a later event may change an earlier item.
        """
        loaded = (self._part.at or self.view.head.seq) - self.shown.after
        if self.shown.after and self._part.last <= loaded:
            self._part = evolve(self._part, last=3 * loaded)
            self._go(self.place)

    def load_later(self) -> None:
        """Show more of what follows a match."""
        loaded = self.shown.head.seq - self._part.at
        if self.shown is not self.view and self._part.later <= loaded:
            self._part = evolve(self._part, later=3 * loaded)
            self._go(self.place)

    def leave_match(self) -> None:
        if self._part.at:
            self.found, self._part = None, Part()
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
        extras = self.extras
        if text := self.draft.strip("\n").rstrip() or ", ".join(it.name for it in extras.files):
            self.draft = self.refusal = ""
            send = Send(new_id(), text, interject=interject, mode=extras.mode, model=extras.model)
            self._post(evolve(send, attended=True), extras.files)
            self._choose(evolve(extras, files=[]))
            self.save_draft()
            self.leave_match()

    def retry(self) -> None:
        """Take up the last turn, if it ended early."""
        if not self.unsent and (again := retry(self.view)):
            self.refusal = ""
            self._post(evolve(again, model=self.extras.model))
            self.leave_match()

    async def attach(self, paths: list[str]) -> None:
        """Add files to the draft. Unlike the other methods, it waits, and raises if it cannot."""
        beside = [self._storage.load(each).data for each in self.extras.files]
        read = await anyio.to_thread.run_sync(read_files, paths, beside, abandon_on_cancel=True)
        kept = [self._storage.keep(File(well_formed(it["name"]), it["data"])) for it in read]
        self._choose(evolve(self.extras, files=self.extras.files + kept))

    def detach(self, file: Attached) -> None:
        self._choose(evolve(self.extras, files=[it for it in self.extras.files if it != file]))
        self._storage.discard([file])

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
            self._choose(evolve(self.extras, mode=mode))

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
        self._choose(evolve(self.extras, model=name or self.extras.model))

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
            if last.attached or last.images:
                self.complain("Its files did not come back with it. Attach them again.")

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

    def _choose(self, extras: Extras) -> None:
        if extras != self.extras:
            self.extras = extras
            self._storage.save_extras(self.place, extras)
            self.on_change()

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
            self._storage.save_draft(made, self.draft)
            self._storage.save_draft(fresh, "")
            self._storage.save_extras(fresh, Extras())
            self._saved_draft, self.extras = self.draft, evolve(self.extras, mode=None)
            self._storage.save_extras(made, self.extras)
            self._go(made)

    def _settled(self, unsent: Unsent, refusal: MeshError | None) -> None:
        """Take in the Mind's reply to a request of the outbox. Refused input becomes a draft."""
        if refusal and unsent.method == "send":
            self._give_back(unsent.place, unsent.text, unsent.files)
        if refusal:
            where = "" if unsent.place == self.place else "In another conversation: "
            self.complain(f"{where}{refusal}")
        self.polls.hurry()
        self.on_change()

    def _give_back(
        self, place: OpenConversation, text: str, files: Sequence[Attached] = ()
    ) -> None:
        """Put `text` and `files` at the start of that conversation's draft."""
        if evolve(place, fresh="") == evolve(self.place, fresh=""):
            self.draft = "\n".join(filter(None, (text, self.draft)))
            self.save_draft()
            self._choose(evolve(self.extras, files=[*files, *self.extras.files]))
        else:
            extras = self._storage.extras(place)
            self._storage.save_extras(place, evolve(extras, files=[*files, *extras.files]))
            draft = self._storage.draft(place)
            self._storage.save_draft(place, "\n".join(filter(None, (text, draft))))

    def _go(self, place: OpenConversation) -> None:
        """Subscribe to `place`, and end the subscription before it."""
        self._subscription.cancel()
        self.place, self._subscription = place, anyio.CancelScope()
        self._storage.save_place(place)
        if place.conversation:
            self._tasks.start_soon(self._stay_subscribed, place, self._subscription)
        elif place.mind == "local":
            self._tasks.start_soon(self._find_mind, self._subscription)
        self.on_change()

    async def _find_mind(self, scope: anyio.CancelScope) -> None:
        """If this device is no Mind, move the draft to one that it may use, once there is one."""
        with scope:
            while True:
                try:
                    mind = await default_mind(self.mesh())
                    break
                except MeshError as error:
                    self.failure = error.message
                    self.on_change()
                await anyio.sleep(_RETRY)
            self.failure = ""
            if mind != "local" and not scope.cancel_called:
                left, text, files = self.place, self.draft, self.extras.files
                self.draft, self.extras = "", Extras()
                self._storage.save_extras(left, self.extras)
                self.open(fresh_place(mind))
                self._give_back(self.place, text, files)
            self.on_change()

    async def _stay_subscribed(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await self._follow(place, scope)
                except MeshError as error:
                    if not scope.cancel_called:
                        if error.code == Code.NOT_FOUND:  # It was deleted.
                            self.view, self.found = View(), None
                        self.failure = error.message
                        self.on_change()
                await anyio.sleep(_RETRY)

    async def _follow(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        """Keep `view` current until the subscription fails.

        What is on the screen stays there until the new view has caught up.
        """
        view = View()
        found, wanted = await locate(self.mesh(), place.mind, place.conversation, self._part)
        with AsyncEvents(self._daemon.mesh(), wanted, place.mind) as events:
            async for event in events:
                if scope.cancel_called:  # Events that have arrived already come with no wait.
                    return
                view = apply(view, event)
                self.clock.note(event)
                if view.stale:
                    self.failure = f"{place.mind} is out of reach. Its turn, if any, goes on there."
                elif view.current:
                    self.view, self.found, self.failure = view, found, ""
                    if self.extras.model == view.head.model and not self.unsent:
                        self._choose(evolve(self.extras, model=""))  # Another Face may choose now.
                else:
                    continue
                self.on_token() if isinstance(event, Delta) else self.on_change()
        raise MeshError(Code.FAILED, "The Mind has ended the subscription.")
