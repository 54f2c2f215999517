"""The Noise XK handshake, by which two paired devices prove who they are and agree on keys."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import trio

from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.peers import Peer
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, Tunnels, at_port, race
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import BROKEN, GreetingWire
from meshd_protocol import MAJOR_VERSION
from meshd_protocol.crypto.identity import Identity
from meshd_protocol.crypto.noise import XK, HandshakeState
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.messages.links import Hello, Problem, Succession
from meshd_protocol.wire.convert import decode, encode

LINK_PREAMBLE: Final = b"meshd/L"
_NEW_KEY: Final = Problem(
    Code.VERSION,
    "it has changed its key (`meshd rekey`), which meshd 0.1.0 cannot follow. Upgrade meshd here, "
    "or pair again",
)


class Secured(NamedTuple):
    """A wire on which the other end has proved that it is `peer`."""

    wire: GreetingWire
    records: Records
    peer: Peer
    hello: Hello
    route: Route
    dialled: bool
    link_key: bytes  # Which it proved. The peer's record may have got another since.


class KeyChanged(MeshError):
    """The peer was dialled by a key that it has retired. `successions` lead to its present one."""

    def __init__(self, refusal: Problem, successions: list[Succession]) -> None:
        super().__init__(refusal.code, refusal.message)
        self.successions = successions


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

    greet = partial(begin, device, LINK_PREAMBLE, peer.link_key)
    # Only the winner sends the third message, so the peer never sees two links from one race.
    seconds = device.limits.handshake_seconds
    wire, route, noise = await race(network, addresses, tunnels, greet, seconds)
    try:
        with trio.fail_after(seconds):
            await wire.send_greeting(noise.write_message(encode(hello)))
            sending, receiving = noise.split()
            theirs = decode(receiving.decrypt_with_ad(b"", await wire.receive_greeting()), Hello)
        if theirs.refusal and theirs.successions:
            raise KeyChanged(theirs.refusal, theirs.successions)
        if problem := theirs.refusal or version_problem(theirs.version):
            raise problem.error()
    except BaseException as error:
        wire.close()
        if isinstance(error, (*BROKEN, trio.TooSlowError)):
            raise MeshError(Code.UNREACHABLE, f"{route}: the handshake broke off") from None
        raise
    return Secured(wire, Records(sending, receiving), peer, theirs, route, True, noise.rs)


async def answer(
    device: Device,
    hello: Callable[[], Hello],
    identify: Callable[[bytes, Hello, Route], Awaitable[Peer]],
    wire: GreetingWire,
    source: Route,
    first_message: bytes,
) -> Secured:
    """Finish a handshake that the other end began with `first_message`.

    `identify` gives the peer with a link key, or raises why there is to be no link. Any refusal
    is told to the other end, and raised. The caller closes the wire after any failure.
    """
    noise, dialled_as, payload = await respond(device, LINK_PREAMBLE, wire, first_message)
    theirs = decode(payload, Hello)
    sending, receiving = noise.split()
    route = at_port(source, theirs.port)
    try:
        peer = await identify(noise.rs, theirs, route)
        if problem := version_problem(theirs.version):
            raise problem.error()
        if dialled_as is not device.identity:
            raise KeyChanged(_NEW_KEY, device.identity.successions)
    except MeshError as error:
        successions = error.successions if isinstance(error, KeyChanged) else []
        refusal = Hello(MAJOR_VERSION, refusal=Problem.of(error), successions=successions)
        await wire.send_greeting(sending.encrypt_with_ad(b"", encode(refusal)))
        raise
    await wire.send_greeting(sending.encrypt_with_ad(b"", encode(hello())))
    return Secured(wire, Records(sending, receiving), peer, theirs, route, False, noise.rs)


async def begin(
    device: Device, preamble: bytes, link_key: bytes, wire: GreetingWire
) -> HandshakeState:
    """Exchange the first two messages, which only the holder of `link_key` can answer."""
    key = device.identity.link_key
    noise = HandshakeState(XK, initiator=True, prologue=preamble, s=key, rs=link_key)
    await wire.send_greeting(noise.write_message(), preamble)
    noise.read_message(await wire.receive_greeting())
    return noise


async def respond(
    device: Device, preamble: bytes, wire: GreetingWire, first_message: bytes
) -> tuple[HandshakeState, Identity, bytes]:
    """Answer `begin`, and read the third message. It fails in silence unless they know our key.

    Returns the handshake, the present or retired key that was dialled, and the message's payload.
    """
    for identity in (device.identity, *device.identity.retired):
        noise = HandshakeState(XK, initiator=False, prologue=preamble, s=identity.link_key)
        with suppress(ProtocolError):
            noise.read_message(first_message)
            break
    else:
        raise ProtocolError("the handshake is for another key")
    await wire.send_greeting(noise.write_message())
    return noise, identity, noise.read_message(await wire.receive_greeting())
