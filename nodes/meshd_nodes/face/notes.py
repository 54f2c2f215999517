"""Reading a Mind's notes, for the chat and the web page alike."""

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.events import AsyncEvents
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.workflows.notes import Notebook


async def read_notes(mesh: AsyncMesh, mind: str, id: str) -> Notebook:
    """All that is stored of them now."""
    notebook = Notebook()
    with AsyncEvents(mesh, Subscribe(id, follow=False), mind) as events:
        async for event in events:
            notebook.add(event)
    return notebook
