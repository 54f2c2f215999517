"""One standing link to each paired device, redialled for as long as they are paired."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final

import structlog
import trio

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.device import Device
from meshd_nodes.mesh.links.backoff import FIRST_PAUSE, keep_dialling
from meshd_nodes.mesh.links.contact import Contact, Link
from meshd_nodes.mesh.links.heartbeat import beat
from meshd_nodes.mesh.links.hello import learn_from, own_hello
from meshd_nodes.mesh.links.routes import Routes
from meshd_nodes.mesh.peers import Peer, Peers
from meshd_nodes.mesh.rpc.connection import Caller, Connection, Dispatch
from meshd_nodes.mesh.transport import handshake
from meshd_nodes.mesh.transport.addresses import Address, is_loopback
from meshd_nodes.mesh.transport.dialer import Route
from meshd_nodes.mesh.transport.handshake import Secured
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.wire import GreetingWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.frames import PING

__all__ = ["Link", "Links"]

log = structlog.get_logger()

_HANDOVER: Final = 1.0
_SETTLING_IN: Final = 2.0  # After a start, discovery and the peers' own dials need a moment.


class Links:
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
        self.routes = Routes(peers, self._new_route)
        self._device = device
        self._peers = peers
        self._dispatch = dispatch
        self._network = network
        self._hello = partial(own_hello, device, network)
        self._nursery = nursery
        self._complete_pairing = complete_pairing
        self._started = trio.current_time()
        self._contacts = {device.id: Contact()}
        self._link_to_self()

    def keep(self, peer: Peer) -> None:
        if peer.id not in self._contacts:
            contact = self._contacts[peer.id] = Contact()
            self._nursery.start_soon(keep_dialling, contact, partial(self._dial, peer, contact))
        self._contacts[peer.id].nudge()

    def forget(self, peer: Peer) -> None:
        if contact := self._contacts.pop(peer.id, None):
            contact.life.cancel()
            for connection in list(contact.connections):
                connection.close()
            contact.changes.announce()
            self.changes.announce()

    def standing(self, peer: Peer) -> Link | None:
        contact = self._contacts.get(peer.id)
        return contact.standing() if contact else None

    def direct(self, peer: Peer) -> Link | None:
        link = self.standing(peer)
        return link if link and isinstance(link.route, Address) else None

    def problem(self, peer: Peer) -> str:
        contact = self._contacts.get(peer.id)
        return str(contact.problem or "") if contact and not contact.standing() else ""

    async def settled_in(self) -> None:
        """Just after a start, wait for the first dials, so that no peer is wrongly offline."""
        with trio.move_on_at(self._started + _SETTLING_IN):
            for contact in list(self._contacts.values()):
                while not (contact.link or contact.nudges_tried):
                    await contact.changes.next()

    async def reach(self, peer: Peer) -> Link:
        """The standing link, or one from a fresh dial. Raises `unreachable` if that fails."""
        if link := self.standing(peer):
            return link
        with trio.move_on_at(self._started + _SETTLING_IN):
            return await self.wait_for(peer)
        contact = self._contact(peer)
        contact.nudge()
        nudge = contact.nudges
        with trio.move_on_after(self._device.limits.handshake_seconds + 0.5):
            await contact.changes.until(
                lambda: self._contact(peer).standing() or contact.nudges_tried >= nudge
            )
        if link := contact.standing():
            return link
        if contact.problem and contact.problem.code != Code.UNREACHABLE:
            raise self._refusal(peer, contact.problem)
        raise MeshError(
            Code.UNREACHABLE,
            f"Cannot reach {peer.name} ({contact.problem or 'no answer'}). Check that it is on, "
            f"and run `meshd up` there. If it was reinstalled, run `meshd unpair {peer.name}` "
            "and pair again.",
        )

    async def wait_for(self, peer: Peer) -> Link:
        """Wait for as long as it takes, unless either device unpairs the other."""
        contact = self._contact(peer)
        contact.wanted += 1
        try:
            contact.nudge()
            nudge = contact.nudges
            while not (link := self._contact(peer).standing()):
                problem = contact.problem
                if contact.nudges_tried >= nudge and problem and problem.code == Code.DENIED:
                    raise self._refusal(peer, problem)
                await contact.changes.next()
            return link
        finally:
            contact.wanted -= 1

    def hint(self, peer: Peer, addresses: list[Address]) -> None:
        if contact := self._contacts.get(peer.id):
            if fresh := set(addresses) - set(contact.hints):
                contact.dial.cancel()  # Do not wait for the old addresses to time out.
            contact.hints = addresses
            contact.nudge()
            if link := self.direct(peer):
                link.connection.send(PING, 0)  # A peer that has restarted resets it.
                if fresh:
                    self._nursery.start_soon(contact.probe, link.connection)

    def network_changed(self, own_hosts: list[str]) -> None:
        """After a new address or a wake-up: drop what cannot work, test the rest, dial again."""
        for contact in self._contacts.values():
            if (link := contact.link) and isinstance(link.route, Address):
                link.connection.send(PING, 0)
                if link.own_host not in own_hosts and not is_loopback(link.own_host):
                    link.connection.close()
            contact.dial_afresh()

    async def greet(self, wire: GreetingWire, source: Route, first_message: bytes) -> bool:
        secured = await handshake.answer(
            self._device, self._hello, self._peers, wire, source, first_message
        )
        await self._adopt(secured)
        return True

    def _contact(self, peer: Peer) -> Contact:
        if peer.id not in self._contacts:
            raise MeshError(Code.UNKNOWN_PEER, f"{peer.name} was unpaired.")
        return self._contacts[peer.id]

    def _new_route(self, peer: Peer) -> None:
        if (contact := self._contacts.get(peer.id)) and not contact.standing():
            contact.try_new_route()

    def _refusal(self, peer: Peer, problem: MeshError) -> MeshError:
        return MeshError(problem.code, f"No link to {peer.name}: {problem}.")

    def _link_to_self(self) -> None:
        """This device's own roles are reached like any other's."""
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
        contact = self._contacts[self._device.id]
        contact.link = Link(near, self._device.epoch)
        contact.changes.announce()

    async def _dial(self, peer: Peer, contact: Contact) -> None:
        nudges = contact.nudges
        contact.dial = trio.CancelScope()
        with contact.dial:
            try:
                addresses = [*contact.hints, *map(Address.parse, peer.addresses)]
                contact.dials_beside_link = bool(contact.standing())
                tunnels = {} if contact.dials_beside_link else self.routes.to(peer.id)
                secured = await handshake.dial(
                    self._device, self._network, self._hello(), peer, addresses, tunnels
                )
                await self._adopt(secured)
            except MeshError as error:
                contact.problem = error
            except Exception as error:  # One peer's failure ends that link only.
                log.exception("dial failed", peer=peer.name)
                contact.problem = MeshError(Code.UNREACHABLE, repr(error))
            contact.nudges_tried = nudges
            contact.changes.announce()

    async def _adopt(self, secured: Secured) -> None:
        peer, hello, wire = secured.peer, secured.hello, secured.wire
        try:
            with trio.CancelScope(shield=True):
                await self._remember(secured)
            contact = self._contact(peer)
            own_host = wire.own_host()
        except (MeshError, OSError) as error:
            secured.wire.close()
            raise MeshError(Code.UNREACHABLE, str(error)) from None
        if old := contact.standing():
            if old.connection is not contact.doubted and self._outranks(old, secured):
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
        contact.link = Link(connection, hello.epoch, secured.route, own_host, secured.dialled, now)
        contact.connections.add(connection)
        contact.problem = None
        contact.changes.announce()
        self.changes.announce()
        self._nursery.start_soon(self._serve, peer, contact, connection, hello.silence)

    async def _retire(self, connection: Connection) -> None:
        """Short requests end on it, and the peer adopts the new link before it loses this one."""
        await trio.sleep(_HANDOVER)
        connection.close()

    def _outranks(self, old: Link, new: Secured) -> bool:
        """When both dial at once, both keep the direct link, or else the lower id's."""
        young = trio.current_time() - old.since < self._device.limits.handshake_seconds
        if not (young and old.epoch == new.hello.epoch):
            return False
        if isinstance(old.route, Address) != isinstance(new.route, Address):
            return not old.via
        return old.dialled != new.dialled and old.dialled == (self._device.id < new.peer.id)

    async def _remember(self, secured: Secured) -> None:
        peer = secured.peer
        self._contact(peer)  # An unpair during the handshake must not be undone here.
        if peer.promised:
            await self._complete_pairing(peer)
        if learn_from(secured) and peer.id in self._contacts:
            with suppress(MeshError):  # A full disk must not keep a cancel from arriving.
                await self._peers.save(peer)

    async def _serve(
        self, peer: Peer, contact: Contact, connection: Connection, their_silence: float
    ) -> None:
        log.info("link up", peer=peer.name, route=str(contact.link and contact.link.route))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(beat, connection, self._device.limits.silence_seconds, their_silence)
            broken = await connection.run()
            tasks.cancel_scope.cancel()
        log.info("link down", peer=peer.name, cause=repr(broken))
        contact.connections.discard(connection)
        if not contact.standing() and contact.dials_beside_link:
            contact.dial_afresh()  # That dial leaves the relays out.
        contact.changes.announce()
        self.changes.announce()
