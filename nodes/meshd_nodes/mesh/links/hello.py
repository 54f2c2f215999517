"""What each end of a new link says of itself, and how much of that the other keeps."""

from typing import Final

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.transport.addresses import Address, is_ip, is_loopback
from meshd_nodes.mesh.transport.handshake import Secured
from meshd_nodes.mesh.transport.network import Network
from meshd_protocol import MAJOR_VERSION, RELEASE
from meshd_protocol.messages.links import Hello

_MOST_TOLD: Final = 8  # Of a device's own addresses.


def own_hello(device: Device, network: Network) -> Hello:
    hosts = [h for h in network.hosts() if "%" not in h and not is_loopback(h)]
    return Hello(
        MAJOR_VERSION,
        device.epoch,
        network.port,
        device.roles,
        hosts[:_MOST_TOLD],
        device.limits.silence_seconds,
        release=RELEASE,
        name=device.name,
        successions=device.identity.successions,
    )


def learn_from(secured: Secured) -> bool:
    """Copy the addresses, roles and release of a peer's hello to its record, without saving it.

    Returns whether that changed the record.
    """
    peer, hello = secured.peer, secured.hello
    before = (peer.addresses, peer.roles, peer.release)
    hosts = filter(is_ip, hello.addresses[:_MOST_TOLD])
    told = [secured.route, *(Address(host, hello.port) for host in hosts)]
    valid = [str(each) for each in told if isinstance(each, Address) and 0 < each.port < 65536]
    peer.addresses = list(dict.fromkeys(valid + peer.addresses))
    peer.roles = [role for role in ("mind", "hand", "face") if role in hello.roles]
    peer.release = hello.release[:32]
    return (peer.addresses, peer.roles, peer.release) != before
