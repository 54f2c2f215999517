"""`chat`: choosing the conversation to open, and starting the terminal chat of `face/chat`."""

import gc
import sys
from functools import partial

import click

from meshd import connect, connect_async
from meshd.cli.options import mind_option
from meshd.cli.terminal import output
from meshd.cli.values import complete_conversation
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.client.events import Events
from meshd_nodes.home import Home
from meshd_protocol import methods
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.conversation.state import Snapshot
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import ByName


@click.command()
@click.argument("conversation", required=False, shell_complete=complete_conversation)
@click.option("--new", is_flag=True, help="Begin a new conversation.")
@mind_option
@output.json_option
def chat(conversation: str | None, new: bool, mind: str) -> int:
    """Talk to a model that works on your devices. It opens where you left off."""
    if output.as_json or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise MeshError(Code.USAGE, "The chat needs a terminal. In a script, use `meshd ask`.")
    if new and conversation:
        raise MeshError(Code.USAGE, "Give a conversation or --new, not both.")
    gc.disable()  # Start-up makes no garbage worth the search.
    import anyio

    from meshd_nodes.face.chat.app import ChatApp
    from meshd_nodes.face.chat.chat import Chat, fresh_place
    from meshd_nodes.face.chat.storage import ChatStorage, OpenConversation
    from meshd_nodes.face.connection import DaemonConnection

    storage = ChatStorage(home := Home())
    place = storage.place()
    with connect() as mesh:
        if mind:
            mind = _only(mesh.send(methods.TARGETS, ByName(mind)).peers)
        mind = mind or (place.mind if place and not conversation else "local")
        if conversation and mind == "local":
            mind = anyio.run(_default_mind)
        if conversation or not (new or (place and place.mind == mind)):
            found = _find(mesh, mind, conversation)
            place = OpenConversation(mind, found) if found else None
    place = place if place and not new else fresh_place(mind)
    # Once it is open, it waits for a daemon that has gone, and does not undo a `meshd down`.
    app = ChatApp(Chat(DaemonConnection(partial(open_socket, home)), storage, place))
    gc.freeze()
    gc.enable()
    app.run()
    return app.return_code or 0


async def _default_mind() -> str:
    from meshd_nodes.face.minds import default_mind

    async with connect_async() as mesh:
        return await default_mind(mesh)


def _only(minds: list[str]) -> str:
    if len(minds) != 1:
        raise MeshError(Code.USAGE, "--mind takes one device. The chat lists the others.")
    return minds[0]


def _find(mesh: Mesh, mind: str, name: str | None) -> str:
    """The whole id of a conversation. With no name, the latest one's, or nothing on failure."""
    try:
        with Events(mesh, Subscribe(name or "last", last=0, follow=False), mind) as events:
            return next((each.conversation for each in events if isinstance(each, Snapshot)), "")
    except MeshError:
        if name:
            raise
        return ""
