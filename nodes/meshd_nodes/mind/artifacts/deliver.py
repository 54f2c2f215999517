"""The `deliver` tool: a copy from a Hand, under the same rules and approvals as any call."""

from functools import partial
from typing import Any, Final

import trio
from attrs import frozen

from meshd_nodes.client import requests
from meshd_nodes.client.outcome import Output, Progress
from meshd_nodes.client.reports import Outcome
from meshd_nodes.files.destination import CopyOrder, NotAFolder
from meshd_nodes.files.reading import PIECE
from meshd_nodes.files.receiving import Rights, receive
from meshd_nodes.limits import MIB
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.approvals.permission import Permission
from meshd_nodes.mind.artifacts.store import ArtifactStore
from meshd_nodes.mind.tools.calls import OwnCall, OwnTool
from meshd_protocol.conversation import events
from meshd_protocol.errors import Code, MeshError, ungrouped
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import size_text
from meshd_protocol.tools import argument, shared_path
from meshd_protocol.wire.convert import require
from meshd_protocol.wire.copy import CONTENTS, WANT, EntryDecoder, malformed, name_of

_TOOL: Final = "copy_from"
_FRAMING: Final = MIB  # More than the headers of any copy that keeps the limit.
_LONGEST_PATH: Final = 8192


@frozen
class Deliver:
    """Give the user one finished file to download. For a folder, make an archive first."""

    device: str = argument("The device that has the file.")
    path: str = shared_path()

    def __attrs_post_init__(self) -> None:
        require(name_of(self.path) != CONTENTS, "path", "must name a file")


def deliver_tool(peers: Peers, artifacts: ArtifactStore) -> OwnTool[Deliver]:
    return OwnTool("deliver", Deliver, partial(_deliver, peers, artifacts))


async def _deliver(peers: Peers, artifacts: ArtifactStore, file: Deliver, use: OwnCall) -> Outcome:
    workspace, root = use.calls.workspace, use.turn.root.conversation
    hand = peers.named(file.device)
    workspace.require(hand.name)
    args = workspace.placed(hand.name, _TOOL, {"path": file.path})
    permission = use.calls.permission(file.device, Call(use.id, _TOOL, args, "model", root.id))
    await permission.before_sending("deliver")
    async with artifacts.place_for(use.id) as place:
        path = await _Fetch(use, file.device, permission).copy(args["path"], place)
        await trio.lowlevel.checkpoint_if_cancelled()
        kept = await artifacts.add(root.id, hand, path, use.id)
        root.append(events.Kept(message=use.id, id=kept.id, name=kept.name, size=kept.size))
    return use.text(f"Delivered {kept.name} ({size_text(kept.size)}) as artifact {kept.id}.")


class _Fetch:
    """Copies one file from a Hand, with the receiving code of `meshd cp`.

    That code runs in a thread, and uses `read`, `write` and `check` as its pipe to the run.
    """

    def __init__(self, use: OwnCall, device: str, permission: Permission) -> None:
        self._turn = use.turn
        self._device = device
        self._id = use.id
        self._permission = permission
        self._mesh = use.calls.mesh()
        self._most = use.turn.settings.artifact_mib * MIB
        self._size = 0
        self._said = EntryDecoder()
        self._asking: trio.CancelScope | None = None

    async def copy(self, path: str, place: str) -> str:
        """Returns the file's full path on its Hand."""
        how = {"id": self._id, "feeds": True, "chosen_id": False}
        self._run = run = self._mesh.start(self._device, _TOOL, {"path": path}, **how)
        order = CopyOrder(place, [name_of(path)])
        try:
            with ungrouped():
                async with trio.open_nursery() as self._tasks:
                    summary = await trio.to_thread.run_sync(receive, self, place, order, Rights())
                    self._require_within_limit(summary["bytes"] + summary["sparse"])
                    for skipped in summary["skipped"]:
                        remedy = ("To copy it, add -r.", "Make an archive of it, and deliver that.")
                        raise MeshError(skipped["code"], skipped["message"].replace(*remedy))
                    while await self._read():
                        pass
                    self._tasks.cancel_scope.cancel()
        except NotAFolder:
            pattern = "That is a pattern. Deliver each file by its name."
            raise MeshError(Code.INVALID, pattern) from None
        finally:
            if not run.exchange.finished:
                self._mesh.act(requests.cancel, run.exchange)
            run.abandon()
        match run.exchange.done().result:
            case {"path": str(full)} if summary["files"] == 1 and len(full) <= _LONGEST_PATH:
                return full
        raise malformed("it does not say which file it sent")

    def read(self) -> list[bytes]:
        return trio.from_thread.run(self._read)

    def write(self, chunks: list[bytes]) -> None:
        for kind, body in self._said.feed(data := b"".join(chunks)):
            if kind == WANT:
                self._require_within_limit(body[0])
        trio.from_thread.run(self._run.write, data)

    def check(self) -> None:
        trio.from_thread.check_cancelled()

    async def _read(self) -> list[bytes]:
        await trio.lowlevel.checkpoint_if_cancelled()
        exchange, chunks, start = self._run.exchange, [], self._size
        async for event in self._run:
            if not isinstance(event, Output):
                self._hear(event)
            elif event.data:
                chunks.append(event.data)
                self._size += len(event.data)
            if exchange.missed:
                raise MeshError(Code.GAP, "Another reader took a part of the copy. Repeat it.")
            self._require_within_limit(self._size - _FRAMING)  # It may grow, or have no size.
            if chunks and (self._size - start >= 2 * PIECE or not exchange.events):
                return chunks
        if who := self._permission.refused_by:
            raise MeshError(Code.DENIED, f"Denied by {who}.")
        if error := exchange.done().error:
            raise error
        return chunks

    def _hear(self, progress: Progress) -> None:
        facts: dict[str, Any] = {"reason": progress.reason, "stale": progress.stale}
        self._turn.conversation.append(
            events.Progress(message=self._id, tool="deliver", state=progress.state, **facts)
        )
        if progress.state == "waiting" and not self._asking:
            self._asking = trio.CancelScope()
            self._tasks.start_soon(self._ask, self._asking)
        elif progress.state != "waiting" and self._asking:
            self._asking.cancel()
            self._asking = None

    async def _ask(self, scope: trio.CancelScope) -> None:
        with scope:
            await self._permission.when_asked()

    def _require_within_limit(self, size: int) -> None:
        if size > self._most:
            limit = f"{size_text(self._most)} (mind.artifact_mib)"
            raise MeshError(Code.TOO_LARGE, f"It is over {limit}. The user can use `meshd cp`.")
