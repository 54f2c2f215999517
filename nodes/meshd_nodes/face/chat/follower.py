"""Following the open conversation, at its end or around a search's match."""

from collections.abc import Callable
from typing import Final

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.face.chat.storage import OpenConversation
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.excerpts import Excerpt, Part, locate
from meshd_nodes.face.minds import default_mind
from meshd_nodes.face.text.turns import MindClock
from meshd_nodes.face.view import View, apply
from meshd_protocol.conversation.events import Delta
from meshd_protocol.errors import Code, MeshError

_RETRY: Final = 1.0


class Follower:
    """Keeps `view` current with the conversation at `place`, or says in `failure` why it cannot."""

    on_change: Callable[[], None]
    on_token: Callable[[], None]  # Only the transcript has changed.
    on_mind: Callable[[str], None]  # This device is no Mind, and may use that one.

    def __init__(self, daemon: DaemonConnection, place: OpenConversation) -> None:
        self.place = place
        self.view = View()
        self.found: Excerpt | None = None  # If it was opened at a search's match.
        self.failure = ""
        self.clock = MindClock()
        self._daemon = daemon
        self._part = Part()

    def start(self, tasks: TaskGroup) -> None:
        self._tasks, self._subscription = tasks, anyio.CancelScope()

    @property
    def shown(self) -> View:
        """What the transcript holds: the conversation's end, or an earlier part with a match."""
        return self.found.view if self.found and not self.found.reaches_end else self.view

    def open(self, place: OpenConversation, at: int = 0) -> None:
        self.place, self.view, self.found, self.failure = place, View(), None, ""
        self._subscribe(Part(at))

    def load_earlier(self) -> None:
        """Show more of the conversation's past.

        It subscribes again from further back, since a later event may change an earlier item.
        """
        loaded = (self._part.at or self.view.head.seq) - self.shown.after
        if self.shown.after and self._part.last <= loaded:
            self._subscribe(evolve(self._part, last=3 * loaded))

    def load_later(self) -> None:
        """Show more of what follows a match."""
        loaded = self.shown.head.seq - self._part.at
        if self.shown is not self.view and self._part.later <= loaded:
            self._subscribe(evolve(self._part, later=3 * loaded))

    def leave_match(self) -> None:
        if self._part.at:
            self.found = None
            self._subscribe(Part())

    def _subscribe(self, part: Part) -> None:
        """Subscribe to that part of `place`, and end the subscription before it."""
        self._subscription.cancel()
        self._part, self._subscription = part, anyio.CancelScope()
        if self.place.conversation or self.place.mind == "local":
            self._tasks.start_soon(self._keep_trying, self.place, self._subscription)
        self.on_change()

    async def _keep_trying(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    if not place.conversation:
                        return await self._find_mind(scope)
                    await self._follow(place, scope)
                except MeshError as error:
                    if not scope.cancel_called:
                        if error.code == Code.NOT_FOUND:  # It was deleted.
                            self.view, self.found = View(), None
                        self.failure = error.message
                        self.on_change()
                await anyio.sleep(_RETRY)

    async def _find_mind(self, scope: anyio.CancelScope) -> None:
        mind = await default_mind(self._daemon.mesh())
        if not scope.cancel_called:
            self.failure = ""
            self.on_change() if mind == "local" else self.on_mind(mind)

    async def _follow(self, place: OpenConversation, scope: anyio.CancelScope) -> None:
        """Keep `view` current until the subscription fails.

        What is on the screen stays there until the new view has caught up.
        """
        view = View()
        found, wanted = await locate(
            self._daemon.mesh(), place.mind, place.conversation, self._part
        )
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
                else:
                    continue
                self.on_token() if isinstance(event, Delta) else self.on_change()
        raise MeshError(Code.FAILED, "The Mind has ended the subscription.")
