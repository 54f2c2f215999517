"""One standing link to each paired device, redialled for as long as they are paired."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.backoff import FIRST_PAUSE, keep_dialling
from meshd_nodes.mesh.links.clones import Clones
from meshd_nodes.mesh.links.contact import track_contact
from meshd_nodes.mesh.links.heartbeat import beat
from meshd_nodes.mesh.links.hello import learn_from, own_hello
from meshd_nodes.mesh.links.routes import Routes
from meshd_nodes.mesh.links.state import Link, LinkState
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Caller, Connection, Dispatch, ServerChannel
from meshd_nodes.mesh.transport import handshake
from meshd_nodes.mesh.transport.addresses import Address, is_loopback
from meshd_nodes.mesh.transport.dialer import Route
from meshd_nodes.mesh.transport.handshake import KeyChanged, Secured
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty, Hello, Problem, Succession
from meshd_protocol.wire.frames import PING

__all__ = ["Link", "Links"]

log = structlog.get_logger()

_HANDOVER_TIME: Final = 1.0
_FIRST_DIALS_TIMEOUT: Final = 2.0  # After a start, discovery and peers' dials need a moment.
_NOTICE_TIMEOUT: Final = 1.0
_LONGEST_RESTART: Final = 30.0


class Registrar(Protocol):
    """What changes a peer's record when its hello tells of a new key or name."""

    async def take_new_key(self, peer: Peer, successions: list[Succession]) -> None:
        """Raises unless they lead from the peer's key to one that no other device has."""

    async def hear_name(self, peer: Peer, name: str) -> None: ...


class Links:
    """Keeps at most one link to each peer, whichever end dialled, and one to this device itself.

    A direct link replaces a relayed one. To get a link, use `standing` (no wait), `reach` (one
    dial) or `wait_for` (no limit). A link may drop at any time, so ask anew and do not keep one.
    """

    registrar: Registrar

    def __init__(
        self,
        device: Device,
        peers: Peers,
        dispatch: Dispatch,
        network: Network,
        nursery: trio.Nursery,
        complete_pairing: Callable[[Peer], Awaitable[None]],
    ) -> None:
        self.changes = Changes()  # A link came or went.
        # Whether an introduction of the device with that link key waits for the owner.
        self.is_introduced: Callable[[bytes], bool] = lambda link_key: False
        self.routes = Routes(peers, self._new_route)
        self._device = device
        self._peers = peers
        self._dispatch = dispatch
        self._network = network
        self._hello = partial(own_hello, device, network)
        self._nursery = nursery
        self._complete_pairing = complete_pairing
        self._started = trio.current_time()
        self._states = {device.id: LinkState()}
        self._link_to_self()

    def keep(self, peer: Peer, *, after: float = 0.0) -> None:
        """Dial `peer`, and again whenever its link drops, until `forget`.

        A new peer is left `after` seconds to dial first.
        """
        if peer.id not in self._states:
            state = self._states[peer.id] = LinkState()
            self._nursery.start_soon(keep_dialling, state, partial(self._dial, peer, state), after)
        self._states[peer.id].request_dial()

    def forget(self, peer: Peer) -> None:
        """Stop dialling `peer` and close its link. Whoever waits for one gets `unknown_peer`."""
        if state := self._states.pop(peer.id, None):
            state.while_paired.cancel()
            for connection in list(state.connections):
                connection.close()
            state.changes.announce()
            self.changes.announce()

    def key_changed(self, old_id: str, peer: Peer) -> None:
        """Close the links made with the peer's old key, and go on with the one it has now."""
        state = self._states[peer.id] = self._states.pop(old_id)
        state.clones = Clones()
        for connection in list(state.connections):
            connection.close()
        state.request_dial()

    def standing(self, peer: Peer) -> Link | None:
        """The link to `peer`, if one is open now."""
        state = self._states.get(peer.id)
        return state.standing() if state else None

    def direct(self, peer: Peer) -> Link | None:
        """The same, but only if no relay carries it."""
        link = self.standing(peer)
        return link if link and isinstance(link.route, Address) else None

    def problem(self, peer: Peer) -> str:
        """That the peer has a clone, or else why the last dial failed, if there is no link."""
        state = self._states.get(peer.id)
        failure = state.problem if state and not state.standing() else None
        return str(self.clone(peer) or failure or "")

    def clone(self, peer: Peer) -> MeshError | None:
        """The error to give while two daemons have the peer's key, or it sees two with ours."""
        if not (state := self._states.get(peer.id)):
            return None
        return state.clones.theirs or state.own_clone()

    def takes_us_for_clone(self, peer: Peer) -> bool:
        """Whether the peer hears from another daemon with this device's key."""
        return self._state(peer).own_clone() is not None

    def hear_of_clone(self, problem: Problem, channel: ServerChannel) -> None:
        if state := self._states.get(channel.caller.device):
            state.clones.hear(problem)
        channel.reply(Empty())

    async def announce_pause(self) -> None:
        """Tell the peers that their links are about to drop for a restart."""

        async def tell(link: Link) -> None:
            with suppress(MeshError):
                await link.connection.request(methods.LINK_PAUSE, Empty())

        with trio.move_on_after(_NOTICE_TIMEOUT):
            async with trio.open_nursery() as telling:
                for link in filter(None, map(self.standing, self._peers)):
                    telling.start_soon(tell, link)

    def hear_of_pause(self, _: Empty, channel: ServerChannel) -> None:
        """Have new calls wait for the sender, and for the devices that it is the relay to."""
        sender = self._peers.other(channel.caller.device)
        for peer in self._peers:
            if (link := self.standing(peer)) and (peer is sender or link.via == sender.name):
                self._state(peer).expected_until = trio.current_time() + _LONGEST_RESTART
        channel.reply(Empty())

    async def wait_for_first_dials(self) -> None:
        """Just after a start, wait for the first dials, so that no peer is wrongly offline."""
        with trio.move_on_at(self._started + _FIRST_DIALS_TIMEOUT):
            for state in list(self._states.values()):
                while not (state.link or state.requests_tried):
                    await state.changes.next()

    async def reach(self, peer: Peer) -> Link:
        """The standing link, or one from a fresh dial. Raises `unreachable` if that fails."""
        if link := self.standing(peer):
            return link
        state = self._state(peer)
        with trio.move_on_at(max(self._started + _FIRST_DIALS_TIMEOUT, state.expected_until)):
            return await self.wait_for(peer)
        state.request_dial()
        request = state.dial_requests
        with trio.move_on_after(self._device.limits.handshake_seconds + 0.5):
            await state.changes.until(
                lambda: self._state(peer).standing() or state.requests_tried >= request
            )
        if link := state.standing():
            return link
        if state.problem and state.problem.code != Code.UNREACHABLE:
            raise self._refusal(peer, state.problem)
        raise MeshError(
            Code.UNREACHABLE,
            f"Cannot reach {peer.name} ({state.problem or 'no answer'}). Check that it is on, "
            f"and run `meshd up` there. If it was reinstalled, pair again, and give it its old "
            "place with `meshd replace`.",
        )

    async def wait_for(self, peer: Peer) -> Link:
        """Wait for a link for as long as it takes. Raises if either device unpairs the other."""
        state = self._state(peer)
        state.waiters += 1
        try:
            state.request_dial()
            request = state.dial_requests
            while not (link := self._state(peer).standing()):
                problem = state.problem
                if state.requests_tried >= request and problem and problem.code == Code.DENIED:
                    raise self._refusal(peer, problem)
                await state.changes.next()
            return link
        finally:
            state.waiters -= 1

    def hint(self, peer: Peer, addresses: list[Address]) -> None:
        """Take note of where discovery has seen `peer`: dial there, and test the present link."""
        if state := self._states.get(peer.id):
            if fresh := set(addresses) - set(state.hints):
                state.dial.cancel()  # Do not wait for the old addresses to time out.
            state.hints = addresses
            state.request_dial()
            if link := self.direct(peer):
                link.connection.send(PING, 0)  # A peer that has restarted resets it.
                if fresh:
                    self._nursery.start_soon(state.probe, link.connection)

    def network_changed(self, own_hosts: list[str]) -> None:
        """After a new address or a wake-up: drop what cannot work, test the rest, dial again."""
        for state in self._states.values():
            if (link := state.link) and isinstance(link.route, Address):
                link.connection.send(PING, 0)
                if link.own_host not in own_hosts and not is_loopback(link.own_host):
                    link.connection.close()
            state.dial_afresh()

    async def greet(self, wire: GreetingWire, source: Route, first_message: bytes) -> bool:
        """Answer a peer's handshake, and make the wire its link. This is a `Greeter`."""
        secured = await handshake.answer(
            self._device, self._hello, self._identify, wire, source, first_message
        )
        await self._adopt(secured)
        return True

    async def _identify(self, link_key: bytes, hello: Hello, route: Route) -> Peer:
        """The peer that has dialled with that key. Raises what it is to be refused with."""
        peer, successions = self._peers.with_link_key(link_key), hello.successions
        if not peer and successions and successions[-1].link_key == link_key:
            known = (self._peers.get(each.old) for each in reversed(successions))
            if peer := next((each for each in known if each and each is not self._peers.own), None):
                await self.registrar.take_new_key(peer, successions)
        if not peer and self.is_introduced(link_key):
            raise MeshError(
                Code.DENIED,
                "this device's introduction waits for its owner. Run `meshd approvals` there",
            )
        if not peer:
            raise MeshError(
                Code.DENIED,
                "it has unpaired this device, or never finished pairing. Run `meshd pair` there",
            )
        state = self._state(peer)
        link = state.standing()
        if link and (error := state.clones.refusal((hello.epoch, route), (link.epoch, link.route))):
            with suppress(MeshError):  # The other one is told too, since it may be the copy.
                link.connection.open(methods.LINK_CLONE, Problem.of(error)).abort()
            raise error
        return peer

    def _state(self, peer: Peer) -> LinkState:
        if peer.id not in self._states:
            raise MeshError(Code.UNKNOWN_PEER, f"{peer.name} was unpaired.")
        return self._states[peer.id]

    def _new_route(self, peer: Peer) -> None:
        if (state := self._states.get(peer.id)) and not state.standing():
            state.try_new_route()

    def _refusal(self, peer: Peer, problem: MeshError) -> MeshError:
        return MeshError(problem.code, f"No link to {peer.name}: {problem}.")

    def _link_to_self(self) -> None:
        """Link this device to itself, so that its own roles are reached like any other's."""
        caller, limit = Caller(self._device.id), self._device.message_limit
        near, far = (
            Connection(end, caller, self._dispatch, limit, dialled=dialled)
            for end, dialled in zip(self._network.wire_pair(), (True, False), strict=True)
        )

        async def serve() -> None:
            await near.run()
            # A faulty client can break it, as it can any link.
            await trio.sleep(FIRST_PAUSE)
            self._link_to_self()

        self._nursery.start_soon(serve)
        self._nursery.start_soon(far.run)
        state = self._states[self._device.id]
        state.link = Link(near, self._device.epoch)
        state.changes.announce()

    async def _dial(self, peer: Peer, state: LinkState) -> None:
        dial_requests, id = state.dial_requests, peer.id
        state.dial = trio.CancelScope()
        with state.dial:
            try:
                addresses = [*state.hints, *map(Address.parse, peer.addresses)]
                state.dials_beside_link = bool(state.standing())
                tunnels = {} if state.dials_beside_link else self.routes.to(peer.id)
                secured = await handshake.dial(
                    self._device, self._network, self._hello(), peer, addresses, tunnels
                )
                await self._adopt(secured)
            except KeyChanged as change:
                try:
                    if peer.id == id:  # Or else its own dial has brought the new key meanwhile.
                        await self.registrar.take_new_key(peer, change.successions)
                    return
                except MeshError as error:
                    state.problem = error
            except MeshError as error:
                state.problem = error
            except Exception as error:  # One peer's failure ends that link only.
                log.exception("dial failed", peer=peer.name)
                state.problem = MeshError(Code.UNREACHABLE, repr(error))
            state.requests_tried = dial_requests
            state.changes.announce()

    async def _adopt(self, secured: Secured) -> None:
        """Make a secured wire the peer's link, or close it if the present link is to stay."""
        peer, hello, wire = secured.peer, secured.hello, secured.wire
        try:
            with trio.CancelScope(shield=True):
                await self._remember(secured)
            state = self._state(peer)
            own_host = wire.own_host()
            if secured.link_key != peer.link_key:
                raise MeshError(Code.UNREACHABLE, "its key changed during the handshake")
        except (MeshError, OSError) as error:
            secured.wire.close()
            raise MeshError(Code.UNREACHABLE, str(error)) from None
        if old := state.standing():
            if old.connection is not state.unanswered and self._outranks(old, secured):
                secured.wire.close()
                return
            if old.via and isinstance(secured.route, Address) and old.epoch == hello.epoch:
                self._nursery.start_soon(self._retire, old.connection)
            else:
                old.connection.close()
        connection = Connection(
            secured.wire,
            Caller(peer.id),
            self._dispatch,
            self._device.message_limit,
            records=secured.records,
            dialled=secured.dialled,
        )
        now = trio.current_time()
        state.link = Link(connection, hello.epoch, secured.route, own_host, secured.dialled, now)
        state.connections.add(connection)
        state.clones.linked(hello.epoch)
        state.problem, state.expected_until = None, 0.0
        state.changes.announce()
        self.changes.announce()
        self._nursery.start_soon(self._serve, peer, state, connection, hello.silence)

    async def _retire(self, connection: Connection) -> None:
        """Close a relayed link a moment after a direct one has replaced it.

        Short requests can end on it, and the peer adopts the new link before it loses this one.
        """
        await trio.sleep(_HANDOVER_TIME)
        connection.close()

    def _outranks(self, old: Link, new: Secured) -> bool:
        """Whether the old link stays in place of the new one. Both ends decide alike.

        If both dialled at once, the direct link stays, or else the one that the lower id dialled.
        """
        young = trio.current_time() - old.since < self._device.limits.handshake_seconds
        if not (young and old.epoch == new.hello.epoch):
            return False
        if isinstance(old.route, Address) != isinstance(new.route, Address):
            return not old.via
        return old.dialled != new.dialled and old.dialled == (self._device.id < new.peer.id)

    async def _remember(self, secured: Secured) -> None:
        """Complete the pairing if it is new, and store what the peer's hello says."""
        peer = secured.peer
        self._state(peer)  # An unpair during the handshake must not be undone here.
        if peer.promised:
            await self._complete_pairing(peer)
        await self.registrar.hear_name(peer, secured.hello.name)
        if learn_from(secured) and peer.id in self._states:
            with suppress(MeshError):  # A full disk must not keep a cancel from arriving.
                await self._peers.save(peer)

    async def _serve(
        self, peer: Peer, state: LinkState, connection: Connection, their_silence: float
    ) -> None:
        log.info("link up", peer=peer.name, route=str(state.link and state.link.route))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(beat, connection, self._device.limits.silence_seconds, their_silence)
            tasks.start_soon(track_contact, connection, peer, self._peers)
            broken = await connection.run()
            tasks.cancel_scope.cancel()
        log.info("link down", peer=peer.name, cause=repr(broken))
        state.connections.discard(connection)
        if not state.standing() and state.dials_beside_link:
            state.dial_afresh()  # That dial leaves the relays out.
        state.changes.announce()
        self.changes.announce()
