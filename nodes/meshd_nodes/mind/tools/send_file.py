"""The `send_file` tool: a read on one Hand and a write on another, so no model retypes a file."""

from functools import partial
from typing import Final

from attrs import evolve, frozen

from meshd_nodes.client.reports import Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.limits import MIB
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.tools.calls import Intent, OwnCall, OwnTool
from meshd_protocol.conversation.events import Planned, Reply
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import size_text
from meshd_protocol.tools import argument

_LARGEST: Final = MIB  # The write is logged, with its content.


@frozen
class SendFile:
    """Copy a file from one device to another."""

    from_device: str = argument("")
    path: str = argument("")
    to_device: str = argument("")
    new_path: str = argument("")


def send_file_tool(peers: Peers) -> OwnTool[SendFile]:
    send = partial(_send, peers)
    return OwnTool("send_file", SendFile, send, lambda _, offers: "" if len(offers) > 1 else None)


async def _send(peers: Peers, file: SendFile, use: OwnCall) -> Outcome:
    source, target = (peers.named(each).name for each in (file.from_device, file.to_device))
    file = evolve(file, from_device=source, to_device=target)
    calls, workspace = use.calls, use.calls.workspace
    for device in (file.from_device, file.to_device):
        workspace.require(device)
    wanted = {"path": file.path, "encoding": "base64", "max_bytes": _LARGEST}
    args = workspace.placed(file.from_device, "read_file", wanted)
    read = await calls.read(Planned(new_id(), "read_file", file.from_device, args))
    if read.error:
        return Outcome("failed", error=read.error)
    if read.value["next_offset"]:
        limit = size_text(_LARGEST)
        raise MeshError(Code.TOO_LARGE, f"It is over {limit}. The user can use `meshd cp`.")
    content = {"content": read.value["content"], "encoding": "base64", "existing": "refuse"}
    args = workspace.placed(file.to_device, "write_file", {"path": file.new_path, **content})
    about = f"copy {file.from_device}:{file.path} to {file.new_path}"
    write = Planned(new_id(), "write_file", file.to_device, args, about)
    # Logged as a reply that the model never sees, so stops and crashes treat it as any call.
    use.turn.conversation.append(Reply(message=new_id(), calls=[write]))
    return await calls.make(Intent(write), use.limit)
