"""The Noise XK handshake, by which two paired devices prove who they are and agree on keys."""

from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, Tunnels, at_port, race
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import BROKEN, GreetingWire
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.crypto.noise import XK, HandshakeState
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Hello, Problem
from meshd_protocol.wire.convert import decode, encode

LINK_PREAMBLE: Final = b"meshd/L"


class Secured(NamedTuple):
    """A wire on which the other end has proved that it is `peer`."""

    wire: GreetingWire
    records: Records
    peer: Peer
    hello: Hello
    route: Route
    dialled: bool


def version_problem(theirs: int) -> Problem | None:
    """Why this device cannot talk to one of that protocol version, if it cannot."""
    if theirs == MAJOR_VERSION:
        return None
    return Problem(
        Code.VERSION,
        f"one device speaks protocol version {theirs} and the other version {MAJOR_VERSION}. "
        "Upgrade meshd on the older one",
    )


async def dial(
    device: Device,
    network: Network,
    hello: Hello,
    peer: Peer,
    addresses: Iterable[Address],
    tunnels: Tunnels,
) -> Secured:
    """Reach `peer` on any of the routes, and shake hands.

    Raises `unreachable` if no route leads to it, or the peer's own refusal. No wire is left open
    then.
    """

    async def greet(wire: GreetingWire) -> HandshakeState:
        noise = _noise(device, peer.link_key)
        await wire.send_greeting(noise.write_message(), LINK_PREAMBLE)
        noise.read_message(await wire.receive_greeting())
        return noise

    # Only the winner sends the third message, so the peer never sees two links from one race.
    seconds = device.limits.handshake_seconds
    wire, route, noise = await race(network, addresses, tunnels, greet, seconds)
    try:
        with trio.fail_after(seconds):
            await wire.send_greeting(noise.write_message(encode(hello)))
            sending, receiving = noise.split()
            theirs = decode(receiving.decrypt_with_ad(b"", await wire.receive_greeting()), Hello)
        if problem := theirs.refusal or version_problem(theirs.version):
            raise problem.error()
    except BaseException as error:
        wire.close()
        if isinstance(error, (*BROKEN, trio.TooSlowError)):
            raise MeshError(Code.UNREACHABLE, f"{route}: the handshake broke off") from None
        raise
    return Secured(wire, Records(sending, receiving), peer, theirs, route, dialled=True)


async def answer(
    device: Device,
    hello: Callable[[], Hello],
    peers: Peers,
    wire: GreetingWire,
    source: Route,
    first_message: bytes,
) -> Secured:
    """Finish a handshake that the other end began with `first_message`.

    A device that is not paired, or speaks another version, is told so, and `MeshError` is raised.
    The caller closes the wire after any failure.
    """
    noise = _noise(device)
    noise.read_message(first_message)  # Fails, in silence, unless they know our key.
    await wire.send_greeting(noise.write_message())
    theirs = decode(noise.read_message(await wire.receive_greeting()), Hello)
    sending, receiving = noise.split()
    peer = peers.with_link_key(noise.rs)
    unpaired = Problem(
        Code.DENIED,
        "it has unpaired this device, or never finished pairing. Run `meshd pair` there",
    )
    refusal = version_problem(theirs.version) if peer else unpaired
    ours = Hello(MAJOR_VERSION, refusal=refusal) if refusal else hello()
    await wire.send_greeting(sending.encrypt_with_ad(b"", encode(ours)))
    if refusal or not peer:
        raise (refusal or unpaired).error()
    route = at_port(source, theirs.port)
    return Secured(wire, Records(sending, receiving), peer, theirs, route, dialled=False)


def _noise(device: Device, responder: bytes = b"") -> HandshakeState:
    key = device.identity.link_key
    return HandshakeState(
        XK, initiator=bool(responder), prologue=LINK_PREAMBLE, s=key, rs=responder
    )
