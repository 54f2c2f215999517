"""Asking the person behind an MCP client to approve a call, in a form that the client shows."""

from typing import Any, Final

from mcp import types

from meshd_nodes.client.session import Exchange
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.pending import (
    ALLOW,
    ALLOW_FOR_AN_HOUR,
    DENY,
    PendingCall,
    answer,
    hold_notifications,
    pending_in_inboxes,
)
from meshd_nodes.face.text.approvals import change_first
from meshd_protocol import methods
from meshd_protocol.crypto.digests import is_same
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import ListApprovals
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import well_formed

_DECISIONS: Final = {
    "Allow once": ALLOW,
    "Allow such calls for an hour": ALLOW_FOR_AN_HOUR,
    "Deny": DENY,
}


def shows_forms(capabilities: types.ClientCapabilities | None) -> bool:
    """Whether a client can show a form. One that names no mode predates modes, and has forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


class Consent:
    """Finds a client's pending calls, and passes on the person's answers.

    It alone uses the direct connection, which may approve. The model's calls use another.
    """

    def __init__(self, direct: DaemonConnection) -> None:
        self._direct = direct
        self._holding: Exchange | None = None

    def hold_notifications(self, scope: str) -> None:
        """Spare the person desktop notifications of the calls that the client shows in forms."""
        if not self._holding or self._holding.finished:
            self._holding = hold_notifications(self._direct.mesh(), scope)

    async def find(self, call: Call) -> PendingCall | None:
        """The call as its Hand shows it, if it waits there exactly as it was sent."""
        query = ListApprovals(polling=True, id=call.id)
        inboxes = await self._direct.mesh().send(methods.APPROVALS, query)
        listed = pending_in_inboxes(inboxes.hands)
        return next((each for each in listed if is_same(each.pending.call, call)), None)

    async def answer(self, call: PendingCall, reply: object) -> bool:
        """Pass on the reply to a call's form.

        False if it decides nothing, as from a client that accepts every form unseen.
        """
        if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
            return False
        choice = str((reply.content or {}).get("decision"))
        decision = DENY if reply.action == "decline" else _DECISIONS.get(choice)
        if decision is None:
            return False
        try:
            await self._direct.mesh().send(*answer(call, decision, via="mcp"))
        except MeshError as error:
            if error.code != Code.CONFLICT:  # With that, it waits on and gets a fresh form.
                raise
        return True


def form_for(call: PendingCall) -> types.ElicitRequestFormParams:
    choices = [label for label, decision in _DECISIONS.items() if decision in call.decisions]
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {"decision": {"type": "string", "title": "Decision", "enum": choices}},
        "required": ["decision"],
    }
    message = well_formed(change_first(call))
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)
