"""Stored work names a device by its key. Calls and people use the name that it has now."""

from typing import TYPE_CHECKING

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.specs import Place

if TYPE_CHECKING:
    from meshd_nodes.mind.turns.turn import Turn


def current(peers: Peers, place: Place) -> Place:
    """With its device's key, and a name that leads to that key."""
    peer = peers.get(place.key) if place.key else peers.named(place.device)
    if not peer:
        raise MeshError(
            Code.UNKNOWN_PEER,
            f"This work is for the device {place.device:.70}, which is no longer paired. Pair it "
            "again. For another device, even of the same name, add or start the work anew.",
        )
    if peers.named(peer.name).id != peer.id:
        raise MeshError(
            Code.AMBIGUOUS,
            f"The Mind's device and one of its peers are both called {peer.name}. "
            "Change `name` in the Mind's config.toml, and restart it.",
        )
    return evolve(place, device=peer.name, key=peer.id)


def held(turn: "Turn", place: Place) -> Place:
    """For the rest of the turn, its name leads to that key or is refused."""
    place = current(turn.faculties.node.peers, place)
    turn.hand(place.device)
    return place


def shown(peers: Peers, place: Place) -> Place:
    """A device that is no longer paired keeps the name that it had."""
    peer = peers.get(place.key)
    return evolve(place, device=peer.name) if peer else place
