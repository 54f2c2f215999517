"""One call of an MCP client, from its sending to its outcome. It may span several requests."""

import time
from collections.abc import Awaitable, Callable
from typing import Final

import anyio
from attrs import Factory, define

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.client.model_calls import ModelCall
from meshd_nodes.client.outcome import Progress
from meshd_nodes.client.reports import Outcome
from meshd_nodes.face.pending import PendingCall
from meshd_protocol.messages.runs import Call
from meshd_protocol.states import shown_state
from meshd_protocol.text import one_line

_REPORT_INTERVAL: Final = 0.5
_REPORT_LENGTH: Final = 200

Report = Callable[[float, None, str], Awaitable[None]]


@define(eq=False)
class McpCall:
    """What is known of one call, from one request of the client to the next."""

    what: object  # Equal for calls that are the same.
    device: str
    call: Call
    harmless: bool
    background: bool
    sent: bool = False
    heard: anyio.Event = Factory(anyio.Event)  # The daemon knows of it, or has refused it.
    followers: int = 0  # Requests, at this moment.
    shown: PendingCall | None = None  # The client has its form, and comes back with the answer.
    outcome: Outcome | None = None  # Once the client has been told.


class CallFollower:
    """Submits or resumes a call for one request, and reports its progress to the client."""

    def __init__(self, mesh: AsyncMesh, mcp_call: McpCall, limit: int, report: Report) -> None:
        self.state = ""
        self.repeated = mcp_call.sent
        self._mcp_call = mcp_call
        self._report = report
        self._began = time.monotonic()
        self._shown = self._printed = ""
        self.model_call = ModelCall.submit(
            mesh,
            mcp_call.device,
            mcp_call.call,
            limit,
            harmless=mcp_call.harmless,
            background=mcp_call.background,
            resume=mcp_call.sent,
        )
        self.model_call.on_output = self._hear
        mcp_call.sent = True

    async def until(self, *states: str) -> Outcome | None:
        """Wait for the call's outcome, or return None as soon as it is in one of `states`."""

        def arrives(progress: Progress) -> bool:
            self._mcp_call.heard.set()
            self.state, self._shown = progress.state, shown_state(progress.state, progress.stale)
            return progress.state in states

        while self.state not in states:
            with anyio.move_on_after(_REPORT_INTERVAL) as interval:
                if not await self.model_call.until(arrives):
                    return self.model_call.outcome()
            if interval.cancelled_caught:
                await self._report(time.monotonic() - self._began, None, self._news())
        return None

    def _hear(self, text: str) -> None:
        self._printed = (self._printed + text)[-_REPORT_LENGTH:]

    def _news(self) -> str:
        last_line = self._printed.strip().splitlines()[-1:]
        return one_line(
            ": ".join([f"{self._shown or 'sending'} on {self._mcp_call.device}", *last_line])
        )
