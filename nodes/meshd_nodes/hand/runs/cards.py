"""What an approver is shown of a call, and the basis that ties an answer to it.

A card's basis is a keyed digest of its terms and its preview. An answer names the basis, and holds
only while a fresh card has the same one.
"""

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

_CARD_SECONDS: Final = 2.0  # Well within what an approver's daemon waits for a list.
# So that a basis cannot confirm a guess at a file's content. A restart keeps it.
KEY: Final = bytearray(os.urandom(32))


class ApprovalCard(NamedTuple):
    verdict: Verdict
    preview: str
    basis: str
    file_state: str = ""  # What the tool must find when it runs: see `Preview`.


def terms_of(verdict: Verdict) -> list[object]:
    """An approval given under one verdict holds under another only if these are equal."""
    network = [verdict.online, *verdict.hosts]
    return [verdict.path, verdict.sandboxed, network, verdict.git, verdict.needs_person]


async def current_card(run: Run, tool: Tool) -> ApprovalCard:
    """Make the card for a viewer who may read everything. A hung mount holds this up."""
    verdict = run.verdict
    text, file_state = await _preview(run, tool, may_read=True)
    facts = canonical([*terms_of(verdict), file_state or text])
    return ApprovalCard(verdict, text, hmac.new(KEY, facts, "sha256").hexdigest()[:32], file_state)


async def _preview(run: Run, tool: Tool, *, may_read: bool) -> Preview:
    with suppress(MeshError, OSError):  # The arguments themselves are shown instead.
        shown = await tool.preview(run, may_read)
        return shown if isinstance(shown, Preview) else Preview(shown, "")
    return Preview("", "")


@define
class _ViewerCard:
    """One viewer's latest card of one run, and the attempt to make the next."""

    latest: ApprovalCard | None = None
    deadline: float = 0.0  # Of the attempt that is under way.
    attempt: trio.Event | None = None


@define
class Cards:
    """Makes cards for viewers, in bounded time, and with one thread at most stuck on each."""

    _nursery: trio.Nursery
    _cards: WeakKeyDictionary[Run, dict[str, _ViewerCard]] = Factory(WeakKeyDictionary)

    async def shown_to(
        self, viewer: str, evaluator: Evaluator, run: Run, tool: Tool, *, approver: bool
    ) -> ApprovalCard | None:
        """A fresh card, or the last one if the file system is slow. None if there is neither."""
        kept = self._cards.setdefault(run, {}).setdefault(viewer, _ViewerCard())

        async def make(attempt: trio.Event) -> None:
            try:
                kept.latest = await _card_for(evaluator, run, tool, approver)
            except Exception:  # One call's card must not take the daemon down.
                log.exception("card failed", id=run.call.id)
            kept.attempt = None
            attempt.set()

        if (attempt := kept.attempt) is None:
            attempt = kept.attempt = trio.Event()
            kept.deadline = trio.current_time() + _CARD_SECONDS
            self._nursery.start_soon(make, attempt)
        with trio.move_on_at(kept.deadline):
            await attempt.wait()
        return kept.latest


async def _card_for(evaluator: Evaluator, run: Run, tool: Tool, approver: bool) -> ApprovalCard:
    card = await current_card(run, tool)
    reading = partial(evaluator.path, "read_file", card.verdict.path, write=False)
    sees = (await read_in_thread(reading)).effect
    if sees == "allow" or (sees == "ask" and approver):
        return card
    return card._replace(preview=(await _preview(run, tool, may_read=False)).text)
