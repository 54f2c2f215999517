"""The introductions that wait for this Hand's owner, as `meshd approvals` shows them."""

from typing import Any

from meshd.cli.grants import grant_text
from meshd.cli.terminal import output
from meshd_nodes.client.blocking import Mesh
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.enrolment import NEWCOMER_PREFIX, DecideNewcomer, Newcomer
from meshd_protocol.messages.links import Empty, Grant
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import unstructure


def waiting(mesh: Mesh) -> list[tuple[dict[str, Any], str]]:
    """Each as a waiting call's JSON, and as text. A device that is no Hand has none."""
    try:
        found = mesh.send(methods.NEWCOMER_LIST, Empty())
    except MeshError as error:
        if error.code != Code.UNKNOWN_METHOD:
            raise
        return []
    call = {"peer": found.hand, "tool": "introduce"}
    return [
        ({"id": each.id, **call, "args": unstructure(each)}, _describe(each, found.hand))
        for each in found.newcomers
    ]


def decide(mesh: Mesh, id: str, *, allow: bool) -> bool:
    """Answer the introduction that waits under `id`, and say so. False if it is no such id."""
    if not id.startswith(NEWCOMER_PREFIX):
        return False
    if not (call := next((call for call, _ in waiting(mesh) if call["id"] == id), None)):
        return False
    mesh.send(methods.NEWCOMER_DECIDE, DecideNewcomer(id, allow))
    text = f"{'Approved' if allow else 'Denied'} {id} on {call['peer']}."
    output.show({"id": id, "peers": [call["peer"]], "revoked": False}, text)
    return True


def _describe(asked: Newcomer, hand: str) -> str:
    change, access = asked.grant, asked.grant.access or "none"
    approver = change.approver is not False and access in ("work", "admin")
    grant = Grant(access, change.share, approver, change.face or "none", bool(change.relay))
    effect = grant_text(asked.name, grant, "here")
    if asked.replaces:
        effect = f"The old {asked.replaces} is unpaired, and the new one gets all that it has."
    elif approver or change.approver:
        effect += " It may approve others' calls."
    who = f"a new {asked.name}" if asked.replaces else asked.name
    lines = (
        f"{asked.id}  {asked.by} introduces {who} to {hand}",
        f"  If you approve: {effect}",
        f"  Its id, as `meshd status --json` prints it there: {asked.device}",
        f"  meshd approve {asked.id}    meshd deny {asked.id}",
    )
    return "\n".join(map(one_line, lines))
