"""The part of a conversation that a Face shows: its end, or an excerpt around a search's match."""

from typing import Final

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.face.view import Item, ModelAnswer, Said, View, apply
from meshd_protocol.conversation.requests import Subscribe

FIRST_EVENTS: Final = 150


@frozen
class Part:
    """Which events to show: about the `last` ones, or as many before `at`, and the `later` ones."""

    at: int = 0
    last: int = FIRST_EVENTS
    later: int = FIRST_EVENTS


@frozen
class Excerpt:
    """A conversation as it stood soon after a match."""

    view: View
    message: str  # The input or reply that matches.

    @property
    def reaches_end(self) -> bool:
        return self.view.current

    def is_match(self, item: Item) -> bool:
        return isinstance(item, Said | ModelAnswer) and item.id == self.message


async def locate(
    mesh: AsyncMesh, mind: str, id: str, part: Part
) -> tuple[Excerpt | None, Subscribe]:
    """The excerpt if `part` has a match, and what to follow. An old match costs no more than a new.

    The subscription holds the match only if the excerpt reaches the end.
    """
    if not part.at:
        return None, Subscribe(id, last=part.last)
    found = await _excerpt(mesh, mind, id, part)
    if found.reaches_end:
        return found, Subscribe(id, after=part.at, last=part.last)
    return found, Subscribe(id, last=FIRST_EVENTS)


async def _excerpt(mesh: AsyncMesh, mind: str, id: str, part: Part) -> Excerpt:
    """It ends between two steps, so that no call is left without its result."""
    view, message, end = View(), "", part.at + part.later
    wanted = Subscribe(id, after=part.at, last=part.last, follow=False)
    with AsyncEvents(mesh, wanted, mind) as events:
        async for event in events:
            view = apply(view, event)
            head = view.head
            if event.seq == part.at:
                message = message or event.message
            if any(each.message == message for each in head.queue):  # It shows when it is taken.
                end = head.seq + part.later
            if head.seq >= end and all(call.answered for call in head.calls):
                break
    return Excerpt(view, message)
