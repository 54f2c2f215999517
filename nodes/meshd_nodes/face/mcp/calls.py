"""An MCP client's calls to Hands. Each is kept until its outcome is told, so a repeat finds it."""

from contextlib import suppress
from typing import Any, Final

import anyio
from attrs import evolve
from mcp import MCPError
from mcp.server import ServerRequestContext

from meshd_nodes.client.model_calls import SentRuns
from meshd_nodes.client.reports import Outcome
from meshd_nodes.client.run import new_id
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.mcp.call import CallFollower, McpCall
from meshd_nodes.face.mcp.consent import Consent, form_for, shows_forms
from meshd_nodes.face.mcp.turns import McpTurns
from meshd_nodes.face.pending import PendingCall
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Call
from meshd_protocol.model_tools import BACKGROUND, HARMLESS, ModelTool
from meshd_protocol.wire.codec import canonical

ID_SUFFIX: Final = "-mcp"
UNDER_WAY: Final = ("queued", "running", "stopping")

_APPROVAL_WAIT: Final = 30.0  # Of a repeated call. Some clients give a request 60 s.
_CANCEL_TIMEOUT: Final = 2.0
_APPROVAL_ROUNDS: Final = 6
_ROUND_PAUSE: Final = 0.5
_HOW_TO_APPROVE: Final = """\
Nothing has run yet: a person must approve it. Ask the user to run this{where}, and do not run \
it yourself:
    meshd approve {id}
Then repeat this call with the same arguments, or use check_run(id="{id}", wait=30). \
Either way it runs only once."""
_JOINED: Final = """\
This call ran nothing: the same one was already under way. This is that one's result, which may \
miss later changes. To run it once more, repeat it now."""

Context = ServerRequestContext[Any]


class McpCalls:
    """One client's calls whose outcome it has not been told.

    A client repeats a call that timed out or needed approval. The repeat joins the first call, so
    that it runs only once.
    """

    def __init__(self, daemon: DaemonConnection, consent: Consent, scope: str, limit: int) -> None:
        self._daemon = daemon
        self._consent = consent
        self._scope = scope
        self._limit = limit
        self.turns = McpTurns(daemon, scope)
        self._open: dict[str, McpCall] = {}  # Those whose outcome the client has not been told.

    def find_or_make(
        self, tool: ModelTool, device: str, args: dict[str, Any], id: str | None
    ) -> McpCall:
        """The open call with these arguments, or a new one. With `id`, never a new one."""
        what = (device, tool.name, canonical(args))
        for mcp_call in self._open.values():
            # A read is safe to repeat, and one that began earlier may miss a write.
            is_apart = mcp_call.harmless and mcp_call.followers and id is None
            if mcp_call.what == what and id in (None, mcp_call.call.id) and not is_apart:
                return mcp_call
        if id is not None:
            how = f'check_run(id="{id:.130}") shows how it stands.'
            raise MeshError(Code.DECIDED, f"That call no longer waits for this answer. {how}")
        call = Call(new_id() + ID_SUFFIX, tool.tool, args, "model", self._scope, self.turns.current)
        if tool.name == BACKGROUND:
            self.turns.left_running.add(device)
        return McpCall(what, device, call, tool.reach[device] in HARMLESS, tool.name == BACKGROUND)

    async def follow(
        self, mcp_call: McpCall, context: Context, reply: object
    ) -> Outcome | PendingCall:
        """Run a call for one request. Returns its outcome, or the call to show in a form.

        The form's answer comes back as `reply`, with the next request. Cancelling a call's last
        request cancels the run.
        """
        id, mesh, joins = mcp_call.call.id, self._daemon.mesh(), mcp_call.followers > 0
        self._open[id] = mcp_call
        mcp_call.followers += 1
        told: Outcome | PendingCall | None
        try:
            if joins:
                await mcp_call.heard.wait()
            # The daemon keeps no refusal of a call that it could not send.
            if not (told := mcp_call.outcome):
                follower = CallFollower(
                    mesh, mcp_call, self._limit, context.session.report_progress
                )
                with follower.model_call:
                    told = await self._until_told(mcp_call, follower, context, reply)
        except BaseException:
            if mcp_call.followers == 1:
                await self._cancel(mcp_call)
            raise
        finally:
            mcp_call.followers -= 1
            mcp_call.heard.set()
        if not isinstance(told, Outcome):
            mcp_call.shown = told
            return told
        self.told(id, told)
        if joins and told.state != "waiting":
            return evolve(told, body=f"{_JOINED}\n{told.body}".rstrip())
        return told

    def told(self, id: str, outcome: Outcome) -> None:
        """Note what the client was told. If that ends the call, a repeat makes a new one."""
        if mcp_call := self._open.get(id):
            left_running = mcp_call.background and outcome.state == "running"
            if left_running or outcome.state not in ("waiting", *UNDER_WAY):
                self._open.pop(id).outcome = outcome

    async def cancel_all(self) -> None:
        """Cancel the open calls. Those that the client knows to be in the background go on."""
        async with anyio.create_task_group() as cancelling:
            for mcp_call in list(self._open.values()):
                cancelling.start_soon(self._cancel, mcp_call)
            cancelling.start_soon(self.turns.end)

    async def _cancel(self, mcp_call: McpCall) -> None:
        self._open.pop(mcp_call.call.id, None)  # No repeat may join a run that is being killed.
        with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True), suppress(MeshError):
            await SentRuns(self._daemon.mesh()).cancel(mcp_call.device, mcp_call.call.id)

    async def _until_told(
        self, mcp_call: McpCall, follower: CallFollower, context: Context, reply: object
    ) -> Outcome | PendingCall:
        told: Outcome | PendingCall | None = None

        async def seek_approval() -> None:
            nonlocal told
            try:
                told = await self._seek_approval(mcp_call, context, reply, follower.repeated)
            except (MeshError, MCPError) as error:
                told = _waiting(mcp_call, why=f"The approval failed: {error}")
            waiting.cancel_scope.cancel()

        enough = ("waiting", "running") if mcp_call.background else ("waiting",)
        while not (outcome := await follower.until(*enough)):
            if follower.state == "running":
                how = f'check_run(id="{mcp_call.call.id}") shows how it stands.'
                return Outcome("running", f"It goes on in the background. {how}")
            async with anyio.create_task_group() as waiting:  # Someone else may answer first.
                waiting.start_soon(seek_approval)
                told = await follower.until(*UNDER_WAY)
                waiting.cancel_scope.cancel()
            if told:
                return told
        return outcome

    async def _seek_approval(
        self, mcp_call: McpCall, context: Context, reply: object, repeated: bool
    ) -> Outcome | PendingCall:
        """Ask the person if the client can. Returns what to tell it if the call still waits."""
        session, (shown, mcp_call.shown) = context.session, (mcp_call.shown, None)
        for _ in range(_APPROVAL_ROUNDS):
            if shown and reply:
                if not await self._consent.answer(shown, reply):
                    break
            elif shown := await self._consent.find(mcp_call.call):
                if not (shown.answerable and shows_forms(session.client_capabilities)):
                    await anyio.sleep(_APPROVAL_WAIT if repeated else 0)
                    return _waiting(mcp_call, elsewhere=not shown.answerable)
                self._consent.hold_notifications(self._scope)
                if not session.can_send_request:
                    return shown
                form = form_for(shown)
                reply = await session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
                continue
            shown = None
            await anyio.sleep(
                _ROUND_PAUSE
            )  # It has been answered. If it waits on, its terms changed.
        return _waiting(mcp_call)


def _waiting(mcp_call: McpCall, *, elsewhere: bool = False, why: str = "") -> Outcome:
    where = f" on {mcp_call.device}" if elsewhere else ""
    how = _HOW_TO_APPROVE.format(id=mcp_call.call.id, where=where)
    return Outcome("waiting", f"{why}\n{how}".lstrip())
