"""A conversation's events as records, for either driver.

    with Events(mesh, Subscribe(conversation, last=200), mind) as events:
        for event in events:
            view = apply(view, event)

`AsyncEvents` is the same with `async for`. They are not methods of the drivers because the records
need attrs, which a short command such as `meshd run` does not load.
"""

from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.conversation import Subscription
from meshd_protocol.conversation.events import Event, read
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.wire.convert import unstructure

if TYPE_CHECKING:
    from meshd_nodes.client.asynchronous import AsyncMesh

Driver = TypeVar("Driver", Mesh, "AsyncMesh")


class _Events(Generic[Driver]):
    """One subscription: each stored event once and in order, also across dropped links.

    A drop shows as the event `Reachable`. Iteration stops when the Mind has sent all that was
    asked for, and raises `MeshError` if the subscription fails. Leaving `with` ends it.
    """

    def __init__(self, mesh: Driver, request: Subscribe, mind: str = "") -> None:
        self.plain: dict[str, Any] = {}  # The latest event as it was sent, for `--json`.
        self._mesh: Driver = mesh
        self._subscription: Subscription = mesh.act(
            Subscription, mesh.session, mind=mind, **unstructure(request)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._mesh.act(self._subscription.abandon)

    def _take(self) -> Event | None:
        """The next event, or None at the end. The subscription must have news."""
        if (plain := self._mesh.act(self._subscription.take)) is None:
            self._subscription.result()
            return None
        self.plain = plain
        return read(plain)


class Events(_Events[Mesh]):
    """A subscription for the blocking driver."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        self._mesh.until(self._subscription.has_news)
        if (event := self._take()) is None:
            raise StopIteration
        return event


class AsyncEvents(_Events["AsyncMesh"]):
    """A subscription for the anyio driver. Cancelling the wait for an event loses none."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._mesh.until(self._subscription.has_news)
        if (event := self._take()) is None:
            raise StopAsyncIteration
        return event
