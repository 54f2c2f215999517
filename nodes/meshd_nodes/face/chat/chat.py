"""The state of the chat and all that a person can do in it, with no screen."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.client.run import new_id
from meshd_nodes.face.chat.outbox import InputOutbox
from meshd_nodes.face.chat.polls import Polls
from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation, Unsent
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.pending import Decision, PendingCall, answer, pending_in_inboxes
from meshd_nodes.face.view import View, apply
from meshd_protocol.conversation.events import Delta
from meshd_protocol.conversation.requests import Mode, Subscribe
from meshd_protocol.errors import Code, MeshError

_FIRST_EVENTS: Final = 150  # A conversation opens with this much of its end.
_RETRY: Final = 1.0


def fresh_place(mind: str = "local") -> OpenConversation:
    return OpenConversation(mind, fresh=new_id())


class Chat:
    on_change: Callable[[], None]
    on_token: Callable[[], None]  # Only the transcript has changed.

    def __init__(
        self, daemon: DaemonConnection, keeping: ChatStorage, place: OpenConversation
    ) -> None:
        self.place = place
        self.view = View()
        self.draft = keeping.draft(place)
        self.failure = ""  # Why the view is not being kept current.
        self.refusal = ""  # Why the last thing that the person did has failed.
        self.mode: Mode | None = None  # Chosen for a conversation that is yet to begin.
        self.survey = Polls(daemon, lambda: self.on_change())
        self._daemon = daemon
        self._keeping = keeping
        self._saved_draft = self.draft
        self._depth = _FIRST_EVENTS
        self._answered: set[object] = set()
        self._taking_back = False
        self._outbox = InputOutbox(daemon, keeping)
        self._outbox.on_created, self._outbox.on_settled = self._created, self._settled
        keeping.on_failure = self.complain

    def start(self, tasks: TaskGroup) -> None:
        self._tasks, self._following = tasks, anyio.CancelScope()
        self.open(self.place)
        self._outbox.start(tasks)
        self.survey.start(tasks)
        tasks.start_soon(self._attend)

    def mesh(self) -> AsyncMesh:
        return self._daemon.mesh()

    def close(self) -> None:
        self.save_draft()
        self._daemon.close()

    @property
    def unsent(self) -> list[Unsent]:
        """Without input that the view has already, ahead of its acknowledgement."""
        head = self.view.head
        known = {head.turn, *head.undelivered, *(each.message for each in head.queue)} - {""}
        here = (each for each in self._outbox.unsent if each.place == self.place)
        return [each for each in here if each.body.get("id") not in known]

    @property
    def busy(self) -> bool:
        return self.view.head.in_turn or bool(self.unsent)

    @property
    def pending(self) -> list[PendingCall]:
        """The open conversation's pending calls, then others, those that can be answered first."""
        head = self.view.head
        found = [PendingCall.of_question(each, self.place.mind) for each in head.questions]
        listed = pending_in_inboxes(self.survey.inboxes.value or ())
        others = (call for call in listed if not (head.id and call.pending.call.scope == head.id))
        found += sorted(others, key=lambda call: not call.answerable)
        self._answered &= {call.key for call in found}
        return [call for call in found if call.key not in self._answered]

    def open(self, place: OpenConversation) -> None:
        self.save_draft()
        self.view, self.mode, self._depth = View(), None, _FIRST_EVENTS
        self.draft = self._saved_draft = self._keeping.draft(place)
        self.failure = self.refusal = ""
        self._go(place)

    def load_earlier(self) -> None:
        """Fold again from further back: a later event may have changed an earlier item."""
        if self.view.after and self._depth <= self.view.head.seq - self.view.after:
            self._depth = 3 * (self.view.head.seq - self.view.after)
            self._go(self.place)

    def complain(self, why: str) -> None:
        self.refusal = why
        self.on_change()

    def save_draft(self) -> None:
        if self.draft != self._saved_draft:
            self._keeping.save_draft(self.place, self.draft)
            self._saved_draft = self.draft

    def send(self, *, interject: bool = False) -> None:
        if text := self.draft.strip("\n").rstrip():
            self.draft = self.refusal = ""
            self._post("send", id=new_id(), text=text, interject=interject, mode=self.mode)
            self.save_draft()

    def stop(self) -> None:
        """It names the turn, so that a stop that arrives late cannot end another."""
        head = self.view.head
        sending = [each.body["id"] for each in self.unsent if "id" in each.body]
        turns = [head.turn] * head.in_turn + [each.message for each in head.ready] + sending
        if turns and not any(each.method == "stop" for each in self.unsent):
            self._post("stop", turn=turns[0])

    def compact(self) -> None:
        if self.place.conversation:
            self._post("compact", id=new_id())

    def set_mode(self, mode: Mode) -> None:
        if self.place.conversation:
            self._attempt(lambda: self._request(self.place, "mode", mode=mode))
        else:
            self.mode = mode
            self.on_change()

    def resume(self) -> None:
        if self.view.head.held:
            self._attempt(lambda: self._request(self.place, "resume"))

    def take_back(self) -> None:
        """Move the last input in the queue into the draft."""

        async def drop() -> None:
            try:
                await self._request(place, "drop", id=last.message)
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

    async def _attend(self) -> None:
        """While the chat is open, the daemon raises no desktop notification."""
        while True:
            with suppress(MeshError):
                await self._daemon.mesh().request("attend")
            await anyio.sleep(_RETRY)

    def _post(self, method: str, **body: Any) -> None:
        self._outbox.add(self.place, method, **body)
        self.on_change()

    async def _request(self, place: OpenConversation, method: str, **body: Any) -> None:
        body["conversation"] = place.conversation
        await self._daemon.mesh().request(f"conversation.{method}", body, place.mind)

    def _attempt(self, action: Callable[[], Awaitable[None]]) -> None:
        async def attempt() -> None:
            try:
                await action()
            except MeshError as error:
                self.complain(error.message)
            self.survey.hurry()
            self.on_change()

        self.refusal = ""
        self._tasks.start_soon(attempt)

    def _created(self, fresh: OpenConversation, made: OpenConversation) -> None:
        if self.place == fresh:
            self._keeping.save_draft(made, self.draft)
            self._keeping.save_draft(fresh, "")
            self._saved_draft, self.mode = self.draft, None
            self._go(made)

    def _settled(self, unsent: Unsent, refusal: MeshError | None) -> None:
        if refusal and unsent.method == "send":
            self._give_back(unsent.place, unsent.body["text"])
        if refusal:
            self.complain("In another conversation: " * (unsent.place != self.place) + str(refusal))
        self.survey.hurry()
        self.on_change()

    def _give_back(self, place: OpenConversation, text: str) -> None:
        if evolve(place, fresh="") == evolve(self.place, fresh=""):
            self.draft = "\n".join(filter(None, (text, self.draft)))
            self.save_draft()
        else:
            draft = self._keeping.draft(place)
            self._keeping.save_draft(place, "\n".join(filter(None, (text, draft))))

    def _go(self, place: OpenConversation) -> None:
        self._following.cancel()
        self.place, self._following = place, anyio.CancelScope()
        self._keeping.save_place(place)
        if place.conversation:
            self._tasks.start_soon(self._keep_following, place, self._following)
        self.on_change()

    async def _keep_following(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await self._follow(place, scope)
                except MeshError as error:
                    if not scope.cancel_called:
                        self.failure = error.message
                        self.on_change()
                await anyio.sleep(_RETRY)

    async def _follow(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        """What is on the screen stays there until the new view has caught up."""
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
                else:
                    continue
                self.on_token() if isinstance(event, Delta) else self.on_change()
        raise MeshError(Code.FAILED, "The Mind has ended the subscription.")
