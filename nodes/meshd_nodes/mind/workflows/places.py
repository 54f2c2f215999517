"""Stored work names a device by its key. Calls and people use the name that it has now."""

from attrs import evolve

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mind.context.turn import TurnContext
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.specs import Place


def current(peers: Peers, place: Place) -> Place:
    """The place with its device's key and present name. Raises if that is no longer paired."""
    peer = peers.heir(place.key) if place.key else peers.named(place.device)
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


def pinned(peers: Peers, turn: TurnContext, place: Place) -> Place:
    """`current`, and for the rest of the turn that name leads to that key or is refused."""
    place = current(peers, place)
    turn.pin(peers.named(place.device))
    return place


def shown(peers: Peers, place: Place) -> Place:
    """The place with its device's present name, or its last one if it is no longer paired."""
    peer = peers.heir(place.key)
    return evolve(place, device=peer.name) if peer else place
