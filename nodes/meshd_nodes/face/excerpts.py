"""The part of a conversation around a search's match, at a cost that does not grow with its age."""

from attrs import frozen

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.face.view import Item, ModelAnswer, Said, View, apply
from meshd_protocol.conversation.requests import Subscribe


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


async def excerpt(mesh: AsyncMesh, mind: str, id: str, at: int, before: int, after: int) -> Excerpt:
    """About so many events `before` and `after` the event `at`, ending between two steps."""
    view, message, end = View(), "", at + after
    with AsyncEvents(mesh, Subscribe(id, after=at, last=before, follow=False), mind) as events:
        async for event in events:
            view = apply(view, event)
            head = view.head
            if event.seq == at:
                message = message or event.message
            if any(each.message == message for each in head.queue):  # It shows when it is taken.
                end = head.seq + after
            if head.seq >= end and all(call.answered for call in head.calls):
                break
    return Excerpt(view, message)
