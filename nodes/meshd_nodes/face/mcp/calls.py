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
from meshd_nodes.face.mcp.call import McpCall, Pursuit
from meshd_nodes.face.mcp.consent import Consent, form_for, shows_forms
from meshd_nodes.face.pending import PendingCall
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import Call
from meshd_protocol.model_tools import BACKGROUND, HARMLESS, ModelTool
from meshd_protocol.wire.codec import canonical

ID_SUFFIX: Final = "-mcp"
UNDER_WAY: Final = ("queued", "running", "stopping")

_PATIENCE: Final = 30.0  # Of a repeated call. Some clients give a request 60 s.
_TIME_TO_CANCEL: Final = 2.0
_ROUNDS, _PAUSE = 6, 0.5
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
    def __init__(self, daemon: DaemonConnection, consent: Consent, scope: str, limit: int) -> None:
        self._daemon = daemon
        self._consent = consent
        self._scope = scope
        self._limit = limit
        self._open: dict[str, McpCall] = {}  # Those whose outcome the client has not been told.

    def errand(self, tool: ModelTool, device: str, args: dict[str, Any], id: str | None) -> McpCall:
        """The same call as one that waits or runs is that call. With `id`, it is never new."""
        what = (device, tool.name, canonical(args))
        for errand in self._open.values():
            # A read is safe to repeat, and one that began earlier may miss a write.
            is_apart = errand.harmless and errand.followers and id is None
            if errand.what == what and id in (None, errand.call.id) and not is_apart:
                return errand
        if id is not None:
            how = f'check_run(id="{id:.130}") shows how it stands.'
            raise MeshError(Code.DECIDED, f"That call no longer waits for this answer. {how}")
        call = Call(new_id() + ID_SUFFIX, tool.tool, args, "model", self._scope)
        return McpCall(what, device, call, tool.reach[device] in HARMLESS, tool.name == BACKGROUND)

    async def pursue(
        self, errand: McpCall, context: Context, reply: object
    ) -> Outcome | PendingCall:
        """Cancelling its last request cancels the run. A form's answer comes back as `reply`."""
        id, mesh, joins = errand.call.id, self._daemon.mesh(), errand.followers > 0
        self._open[id] = errand
        errand.followers += 1
        told: Outcome | PendingCall | None
        try:
            if joins:
                await errand.heard.wait()
            # The daemon keeps no refusal of a call that it could not send.
            if not (told := errand.outcome):
                pursuit = Pursuit(mesh, errand, self._limit, context.session.report_progress)
                with pursuit.seen:
                    told = await self._follow(errand, pursuit, context, reply)
        except BaseException:
            if errand.followers == 1:
                await self._cancel(errand)
            raise
        finally:
            errand.followers -= 1
            errand.heard.set()
        if not isinstance(told, Outcome):
            errand.shown = told
            return told
        self.told(id, told)
        if joins and told.state != "waiting":
            return evolve(told, body=f"{_JOINED}\n{told.body}".rstrip())
        return told

    def told(self, id: str, outcome: Outcome) -> None:
        """Once the client knows how a call went, the same arguments make a new one."""
        if errand := self._open.get(id):
            left_running = errand.background and outcome.state == "running"
            if left_running or outcome.state not in ("waiting", *UNDER_WAY):
                self._open.pop(id).outcome = outcome

    async def cancel_all(self) -> None:
        """Only what the client knows to be in the background outlives it."""
        async with anyio.create_task_group() as cancelling:
            for errand in list(self._open.values()):
                cancelling.start_soon(self._cancel, errand)

    async def _cancel(self, errand: McpCall) -> None:
        self._open.pop(errand.call.id, None)  # No repeat may join a run that is being killed.
        with anyio.move_on_after(_TIME_TO_CANCEL, shield=True), suppress(MeshError):
            await SentRuns(self._daemon.mesh()).cancel(errand.device, errand.call.id)

    async def _follow(
        self, errand: McpCall, pursuit: Pursuit, context: Context, reply: object
    ) -> Outcome | PendingCall:
        told: Outcome | PendingCall | None = None

        async def seek_approval() -> None:
            nonlocal told
            try:
                told = await self._seek_approval(errand, context, reply, pursuit.repeated)
            except (MeshError, MCPError) as error:
                told = _waiting(errand, why=f"The approval failed: {error}")
            waiting.cancel_scope.cancel()

        enough = ("waiting", "running") if errand.background else ("waiting",)
        while not (outcome := await pursuit.until(*enough)):
            if pursuit.state == "running":
                how = f'check_run(id="{errand.call.id}") shows how it stands.'
                return Outcome("running", f"It goes on in the background. {how}")
            async with anyio.create_task_group() as waiting:  # Someone else may answer first.
                waiting.start_soon(seek_approval)
                told = await pursuit.until(*UNDER_WAY)
                waiting.cancel_scope.cancel()
            if told:
                return told
        return outcome

    async def _seek_approval(
        self, errand: McpCall, context: Context, reply: object, repeated: bool
    ) -> Outcome | PendingCall:
        """What to tell the client if the call still waits."""
        session, (shown, errand.shown) = context.session, (errand.shown, None)
        for _ in range(_ROUNDS):
            if shown and reply:
                if not await self._consent.answer(shown, reply):
                    break
            elif shown := await self._consent.find(errand.call):
                if not (shown.answerable and shows_forms(session.client_capabilities)):
                    await anyio.sleep(_PATIENCE * repeated)
                    return _waiting(errand, elsewhere=not shown.answerable)
                self._consent.hold_notifications(self._scope)
                if not session.can_send_request:
                    return shown
                form = form_for(shown)
                reply = await session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
                continue
            shown = None
            await anyio.sleep(_PAUSE)  # It has been answered. If it waits on, its terms changed.
        return _waiting(errand)


def _waiting(errand: McpCall, *, elsewhere: bool = False, why: str = "") -> Outcome:
    how = _HOW_TO_APPROVE.format(id=errand.call.id, where=f" on {errand.device}" * elsewhere)
    return Outcome("waiting", f"{why}\n{how}".lstrip())
