"""Giving this device a new key, which its peers learn from its next hello."""

from meshd_nodes.mesh.device import store_new_key
from meshd_nodes.mesh.node import Node
from meshd_protocol.crypto.identity import MOST_KEYS
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.enrolment import Rekey


def rekey(node: Node, request: Rekey) -> None:
    """Store a new key for the next start. Raises if a peer or a call would be lost by that."""
    if not request.fresh:
        _require_no_loss(node, force=request.force)
    store_new_key(node.device.home.path("identity"), keep_old=not request.fresh)


def _require_no_loss(node: Node, *, force: bool) -> None:
    if len(node.device.identity.retired) + 1 >= MOST_KEYS:
        raise MeshError(
            Code.TOO_LARGE,
            f"A device can have {MOST_KEYS} keys in turn. Use `meshd rekey --fresh`, pair anew, "
            "and give it its old place with `meshd replace`.",
        )
    if force:
        return
    if any(node.links.takes_us_for_clone(peer) for peer in node.peers):
        raise MeshError(
            Code.CLONE,
            "Another daemon has this device's key, and would lose its peers to this one. If this "
            "is the copy, run `meshd rekey --fresh`. If it is the original, add --force.",
        )
    if older := sorted(peer.name for peer in node.peers if not peer.own_name):
        raise MeshError(
            Code.VERSION,
            f"{', '.join(older)} had meshd 0.1.0 when last linked, which cannot follow a new key. "
            "Upgrade first. Or add --force: each then links again once it is upgraded.",
        )
    if count := node.calls.unsettled:
        raise MeshError(
            Code.BUSY,
            f"Calls of this device have not ended ({count}), and a new key would end them as "
            "`lost`. Wait for them (`meshd jobs`), or add --force.",
        )
