"""What an approver is shown of a call, and the basis that ties an answer to it."""

import hmac
import os
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

import structlog
import trio
from attrs import Factory, define

from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Preview, Tool
from meshd_nodes.hand.threads import read_in_thread
from meshd_protocol.errors import MeshError
from meshd_protocol.wire.codec import canonical

log = structlog.get_logger()

_PATIENCE: Final = 2.0  # Well within what an approver's daemon waits for a list.
_KEY: Final = os.urandom(32)  # So that a basis cannot confirm a guess at a file's content.


class ApprovalCard(NamedTuple):
    verdict: Verdict
    preview: str
    basis: str
    file_state: str = ""  # What the tool must find when it runs: see `Preview`.


def terms_of(verdict: Verdict) -> list[object]:
    """An approval given under one verdict holds under another only if these are equal."""
    return [verdict.path, verdict.sandboxed, verdict.online, verdict.git, verdict.needs_person]


async def current_card(run: Run, tool: Tool) -> ApprovalCard:
    """For someone who may read everything. It takes as long as the file system does."""
    verdict = run.verdict
    text, file_state = await _preview(run, tool, may_read=True)
    facts = canonical([*terms_of(verdict), file_state or text])
    return ApprovalCard(verdict, text, hmac.new(_KEY, facts, "sha256").hexdigest()[:32], file_state)


async def _preview(run: Run, tool: Tool, *, may_read: bool) -> Preview:
    with suppress(MeshError, OSError):  # The arguments themselves are shown instead.
        shown = await tool.preview(run, may_read)
        return shown if isinstance(shown, Preview) else Preview(shown, "")
    return Preview("", "")


@define
class _Drawing:
    """One viewer's card of one run."""

    latest: ApprovalCard | None = None
    deadline: float = 0.0  # Of the attempt that is under way.
    attempt: trio.Event | None = None


@define
class Cards:
    """Makes cards for viewers, in bounded time, and with one thread at most stuck on each."""

    _nursery: trio.Nursery
    _drawings: WeakKeyDictionary[Run, dict[str, _Drawing]] = Factory(WeakKeyDictionary)

    async def shown_to(
        self, viewer: str, sight: Evaluator, run: Run, tool: Tool, *, approver: bool
    ) -> ApprovalCard | None:
        """A fresh card, or the last one if the file system is slow. None if there is neither."""
        drawing = self._drawings.setdefault(run, {}).setdefault(viewer, _Drawing())

        async def draw(attempt: trio.Event) -> None:
            try:
                drawing.latest = await _card_for(sight, run, tool, approver)
            except Exception:  # One call's card must not take the daemon down.
                log.exception("card failed", id=run.call.id)
            drawing.attempt = None
            attempt.set()

        if (attempt := drawing.attempt) is None:
            attempt = drawing.attempt = trio.Event()
            drawing.deadline = trio.current_time() + _PATIENCE
            self._nursery.start_soon(draw, attempt)
        with trio.move_on_at(drawing.deadline):
            await attempt.wait()
        return drawing.latest


async def _card_for(sight: Evaluator, run: Run, tool: Tool, approver: bool) -> ApprovalCard:
    card = await current_card(run, tool)
    reading = partial(sight.path, "read_file", card.verdict.path, write=False)
    sees = (await read_in_thread(reading)).effect
    if sees == "allow" or (sees == "ask" and approver):
        return card
    return card._replace(preview=(await _preview(run, tool, may_read=False)).text)
