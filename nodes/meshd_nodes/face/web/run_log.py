"""A run's output for a browser: its end as it comes, and all of it as a download."""

import codecs
import re
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Final

import anyio
from starlette.datastructures import QueryParams
from starlette.responses import Response

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.endpoint import open_socket
from meshd_nodes.client.outcome import Output
from meshd_nodes.face.text.log import Log
from meshd_nodes.face.web import downloads, parts
from meshd_nodes.face.web.log_view import log_view
from meshd_nodes.face.web.screen import Screen, WebSite
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import LOCAL
from meshd_protocol.messages.runs import Status
from meshd_protocol.text import size_text
from meshd_protocol.wire.convert import structure

_TAIL: Final = 128 * 1024
_FLOOD: Final = 8 * _TAIL
_REST: Final = 0.5
_PART_OF_A_LINE: Final = re.compile(r"\A[^\r\n]{0,4096}(\r?\n|\r)")


def link(screen: Screen, peer: str, id: str, caller: str = LOCAL) -> str:
    """The address of all of a run's output. It is empty unless this device was the `caller`."""
    is_ours = caller == LOCAL and peer and id
    return downloads.signed(screen, "/log", {"peer": peer, "id": id}) if is_ours else ""


async def follow(screen: Screen, slot: str, peer: str, id: str) -> None:
    """Keep a `live` slot filled with the end of a run's output, until the run has ended."""
    while not await _follow_from_end(screen, slot, peer, id):
        await anyio.sleep(_REST)


async def _follow_from_end(screen: Screen, slot: str, peer: str, id: str) -> bool:
    """Returns True when the run has ended.

    After much output it returns False instead: skipping to the end again spares the link a flood.
    """
    sizes = await _sizes(screen.mesh, peer, id)
    offsets = [max(0, size - _TAIL) for size in sizes]
    followed = await screen.mesh.follow(id, peer, holds=False, offsets=offsets)
    log, seen = Log(cut=any(offsets)), 0
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in sizes]
    draw = partial(log_view, log, link(screen, peer, id))
    screen.mended(slot)
    if not any(sizes):
        screen.fill(slot, log_view(""))
    async for event in followed:
        if isinstance(event, Output):
            stderr = event.stream == "stderr"
            text = decoders[stderr].decode(event.data)
            if offsets[stderr]:
                text, offsets[stderr] = _PART_OF_A_LINE.sub("", text), 0
            log.feed(text, stderr=stderr)
            screen.fill(slot, draw)
            if (seen := seen + len(event.data)) > _FLOOD:
                followed.abandon()
                return False
    done = followed.exchange.done()
    screen.site.refresh()
    if done.result is not None and done.exit_code is None:  # A tool, not a program.
        result = parts.long_text(
            parts.as_json(done.result), parts.block, lines=200, characters=9000
        )
        screen.fill(slot, result)
    if done.error and done.error.code == Code.GAP:
        screen.fill(f"{slot}-problem", parts.problem(done.error.message))
    return True


async def _sizes(mesh: AsyncMesh, peer: str, id: str) -> list[int]:
    """How much a run has written to each stream. Raises if its Hand is out of reach."""
    now = await mesh.follow(id, peer, holds=False, until="now", output=False)
    if (known := await now.wait()).stale:
        raise known.error or MeshError(Code.UNREACHABLE, f"{peer} is out of reach.")
    return structure(now.exchange.reply, Status).sizes or [0, 0]


async def download(site: WebSite, cookie: str, query: QueryParams) -> Response:
    """Check a `link`, and stream what the run has printed so far, byte for byte."""
    peer, id = query.get("peer", ""), query.get("id", "")
    check = downloads.admit(site, cookie, query, "/log", peer, id)
    async with AsyncMesh(open_socket(site.home)) as mesh:
        await _sizes(mesh, peer, id)
    return downloads.Attachment(f"{peer}-{id}.log", _content(site, peer, id, check))


async def _content(
    site: WebSite, peer: str, id: str, check: Callable[[], None]
) -> AsyncIterator[bytes]:
    """What the Hand no longer has is named where it is missing, so that it is not overlooked."""
    async with AsyncMesh(open_socket(site.home)) as mesh:
        run, missed = await mesh.follow(id, peer, holds=False, until="now"), 0
        async for event in run:
            check()
            if run.exchange.missed > missed:
                gap, missed = size_text(run.exchange.missed - missed), run.exchange.missed
                yield f"\n[meshd: {peer} no longer has {gap} of the output near here.]\n".encode()
            if isinstance(event, Output):
                yield event.data
        done = run.exchange.done()
        if done.stale:
            raise MeshError(Code.UNREACHABLE, f"{peer} is out of reach.")
        if done.error and done.error.code == Code.GAP and not missed:
            yield f"\n[meshd: {done.error.message}]\n".encode(errors="replace")
