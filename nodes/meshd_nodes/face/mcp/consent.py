"""Asking the person behind an MCP client. Only their answer uses the direct connection."""

from typing import Any, Final, NamedTuple

from mcp import types

from meshd_nodes.client.session import Exchange
from meshd_nodes.face.connection import DaemonConnection
from meshd_nodes.face.text.approvals import change_first, flatten, may_last
from meshd_protocol.crypto.digests import terms
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import Pending
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import structure, unstructure

_ONCE, _FOR_A_TIME, _DENY = "Allow once", "Allow such calls for an hour", "Deny"
_DECISIONS: Final = {_ONCE: (True, 0.0), _FOR_A_TIME: (True, 3600.0), _DENY: (False, 0.0)}


class Form(NamedTuple):
    """What a person is shown, and the digest that ties their answer to it."""

    id: str
    peer: str
    terms: str
    params: types.ElicitRequestFormParams


def shows_forms(capabilities: types.ClientCapabilities | None) -> bool:
    """A client that names neither mode is from before there were two, and has forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


class Consent:
    def __init__(self, direct: DaemonConnection) -> None:
        self._direct = direct
        self._attending: Exchange | None = None

    def attend(self, scope: str) -> None:
        """The client shows its calls in forms, so they need no desktop notification."""
        if not self._attending or self._attending.finished:
            self._attending = self._direct.mesh().open("attend", {"scope": scope})

    async def find(self, call: Call) -> tuple[str, Pending] | None:
        """The call as its Hand shows it, if it waits there exactly as it was sent."""
        inboxes = await self._direct.mesh().request("approvals", {"polling": True, "id": call.id})
        found = (
            (hand["peer"], structure(each, Pending))
            for hand in inboxes["hands"]
            for each in hand["pending"]
            if each["call"]["id"] == call.id
        )
        return next(((peer, pending) for peer, pending in found if pending.call == call), None)

    async def answer(self, form: Form, reply: object) -> bool:
        """False if the reply decides nothing, as from a client that accepts every form unseen."""
        if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
            return False
        choice = _DENY if reply.action == "decline" else (reply.content or {}).get("decision")
        if not (decision := _DECISIONS.get(str(choice))):
            return False
        what = {"id": form.id, "peer": form.peer, "terms": form.terms, "via": "mcp"}
        allow, lasts = decision
        try:
            await self._direct.mesh().request("answer", {**what, "allow": allow, "lasts": lasts})
        except MeshError as error:
            if error.code != Code.CONFLICT:  # With that, it waits on and gets a fresh form.
                raise
        return True


def form_for(peer: str, pending: Pending) -> Form:
    call = flatten(peer, unstructure(pending))
    choices = [each for each in _DECISIONS if each != _FOR_A_TIME or may_last(call)]
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {"decision": {"type": "string", "title": "Decision", "enum": choices}},
        "required": ["decision"],
    }
    message = well_formed(change_first(call))
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return Form(pending.call.id, peer, terms(peer, pending), params)
