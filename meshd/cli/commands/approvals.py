"""`approvals`, `approve` and `deny`: list the calls that await approval, and answer one."""

import os
from typing import Any, Final

import click

from meshd import connect
from meshd.cli import newcomers
from meshd.cli.terminal import output
from meshd.cli.values import complete_approval, complete_peer
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.face.pending import (
    DENY,
    Decision,
    PendingCall,
    PendingId,
    answer,
    pending_in_inboxes,
)
from meshd_nodes.face.text.approvals import describe, span
from meshd_nodes.face.text.values import duration
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import ListApprovals, Standing
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import unstructure

_id: Final = click.argument("id", shell_complete=complete_approval)
_on: Final = click.option(
    "--on", metavar="PEER", default="", shell_complete=complete_peer, help="Only on this Hand."
)


@click.command()
@click.option("--standing", is_flag=True, help="List the approvals for a time instead.")
@output.json_option
def approvals(standing: bool) -> int:
    """Show the calls that wait for a person, here and on paired Hands."""
    with connect() as mesh:
        query = ListApprovals(polling=standing, viewer=_viewer())
        hands = mesh.send(methods.APPROVALS, query).hands
        introduced = [] if standing else newcomers.waiting(mesh)
    timed = [(hand.peer, each) for hand in hands for each in hand.standing]
    waiting = pending_in_inboxes(hands)
    unasked = [hand.error for hand in hands if hand.error]
    if unasked and len(unasked) == len(hands):
        raise unasked[0].error()
    for hand in hands:
        if hand.error:
            output.tell(f"meshd: could not ask {hand.peer}: {hand.error.message}")
        elif more := hand.left_out:
            output.tell(f"meshd: {more} more wait on {hand.peer}. Answer these to see them.")
    blocks = [] if standing else [describe(each) + _how_to_answer(each) for each in waiting]
    blocks += (text for _, text in introduced)
    blocks += (_describe_timed(peer, approval) for peer, approval in timed)
    none = "No approval for a time stands." if standing else "Nothing waits for approval."
    nothing = "Nothing on the Hands that answered." if unasked else none
    if standing:
        found = [{**unstructure(approval), "peer": peer} for peer, approval in timed]
    else:
        found = [*map(_as_json, waiting), *(call for call, _ in introduced)]
    output.show(found, "\n\n".join(blocks) or nothing)
    return int(bool(unasked) and not found)  # "Nothing" is not known to be true.


@click.command()
@_id
@click.option(
    "--for",
    "lasts",
    metavar="TIME",
    type=duration,
    help="Also allow that caller's sandboxed commands and writes in shared folders, say for 1h.",
)
@_on
@output.json_option
def approve(id: str, lasts: float | None, on: str) -> None:
    """Let a waiting call run. `meshd approvals` shows what it is."""
    call, decision = PendingId(id, on, viewer=_viewer()), Decision(True, lasts or 0.0)
    with connect() as mesh:
        if newcomers.decide(mesh, id, allow=True):
            return
        try:
            answered = mesh.send(*answer(call, decision, via="cli"))
        except MeshError as error:
            if error.code == Code.CONFLICT and not output.as_json:
                _show_again(mesh, id)
            raise
    text = f"Approved {id} on {', '.join(answered.peers)}"
    sooner = f"To end that sooner: meshd deny {output.as_word(id)}"
    text += f" for {span(lasts)}. {sooner}" if lasts else "."
    output.show({"id": id, **unstructure(answered)}, text)


@click.command()
@_id
@_on
@output.json_option
def deny(id: str, on: str) -> None:
    """Refuse a waiting call, or revoke an approval for a time."""
    with connect() as mesh:
        if newcomers.decide(mesh, id, allow=False):
            return
        answered = mesh.send(*answer(PendingId(id, on), DENY, via="cli"))
    lines, verb = [], "Revoked" if answered.revoked else "Denied"
    if answered.peers:
        lines.append(f"{verb} {id} on {', '.join(answered.peers)}.")
    if offline := answered.offline:
        lines.append(
            f"Cannot reach {', '.join(offline)}. The revocation of {id} is stored, and is sent "
            "there before any new call. A call that still waits there is not denied by it."
        )
    output.show({"id": id, **unstructure(answered)}, "\n".join(lines))


def _viewer() -> str:
    """The shell that ran this command, so that a listing in another terminal does not count."""
    return str(os.getppid())


def _show_again(mesh: Mesh, id: str) -> None:
    """Show a call that has changed since it was listed. The next `approve` then means this."""
    inboxes = mesh.send(methods.APPROVALS, ListApprovals(id=id, viewer=_viewer()))
    for call in pending_in_inboxes(inboxes.hands):
        output.tell(describe(call) + _how_to_answer(call))


def _as_json(call: PendingCall) -> dict[str, Any]:
    """One flat object, with some of the fields that the wire leaves out."""
    blank: dict[str, Any] = {
        "args": {},
        "origin": "direct",
        "sandboxed": None,
        "online": None,
        "hosts": [],
        "preview": "",
    }
    pending = unstructure(call.pending)
    return {**blank, **pending.pop("call"), **pending, "peer": call.peer}


def _how_to_answer(call: PendingCall) -> str:
    if not call.answerable:
        return f"\n  This device is not an approver there. Answer it on {call.peer}."
    return "\n  meshd approve {0}    meshd deny {0}".format(output.as_word(call.id))


def _describe_timed(peer: str, approval: Standing) -> str:
    scope = f" ({approval.scope})" if approval.scope else ""
    return one_line(
        f"{approval.id}  {approval.caller_name}{scope} is approved on {peer} for "
        f"{span(approval.expires_in)} more. `meshd deny` revokes it."
    )
