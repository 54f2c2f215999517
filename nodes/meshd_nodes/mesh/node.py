"""This device's place in the mesh: its port, links, pairing and calls, wired together."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial

import trio
from attrs import evolve

from meshd_nodes.mesh import peers
from meshd_nodes.mesh.approvals import Approver
from meshd_nodes.mesh.calls import outbox
from meshd_nodes.mesh.calls.calls import Calls
from meshd_nodes.mesh.calls.timed_approvals import TimedApprovals
from meshd_nodes.mesh.device import Device, Grants
from meshd_nodes.mesh.forwards.api import ForwardApi
from meshd_nodes.mesh.forwards.forwards import Forwards
from meshd_nodes.mesh.health import Health
from meshd_nodes.mesh.introductions import Introducer
from meshd_nodes.mesh.leaving import Leaving
from meshd_nodes.mesh.links.forward import forward
from meshd_nodes.mesh.links.links import Links
from meshd_nodes.mesh.links.relay import Relay
from meshd_nodes.mesh.links.tunnel import Tunnel
from meshd_nodes.mesh.pairing.cards import CardExchange
from meshd_nodes.mesh.pairing.invitations import TOKEN_PREAMBLE, Inviter
from meshd_nodes.mesh.pairing.join import PAIR_PREAMBLE
from meshd_nodes.mesh.pairing.pairing import Pairing
from meshd_nodes.mesh.pairing.tokens import Tokens
from meshd_nodes.mesh.peers import Peer, Peers, valid_tag
from meshd_nodes.mesh.revocations import Revoker
from meshd_nodes.mesh.roster import Roster
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.mesh.rpc.dispatch import Dispatcher
from meshd_nodes.mesh.trails import TrailMerger
from meshd_nodes.mesh.transport.dialer import Via
from meshd_nodes.mesh.transport.discovery import Discovery, Nearby
from meshd_nodes.mesh.transport.handshake import LINK_PREAMBLE
from meshd_nodes.mesh.transport.network import Network
from meshd_nodes.mesh.transport.rate_limit import RateLimit
from meshd_nodes.mesh.usage import Usage
from meshd_nodes.storage.database import Database
from meshd_protocol import methods
from meshd_protocol.conversation.requests import ReachPeer
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import (
    ByName,
    ChangeGrant,
    GrantChange,
    Granted,
    PeerInfo,
    PeerList,
    Tag,
    Targets,
)
from meshd_protocol.messages.links import Empty, Grant


class Node:
    """All that a daemon has whatever its roles: peers, links, pairing, calls and the dispatcher.

    A role registers its handlers with `dispatcher`, and reaches other devices through `links`. No
    peer is heard until `start`. The tasks live in `nursery`, and `resources` closes the databases.
    """

    def __init__(
        self,
        device: Device,
        grants: Grants,
        network: Network,
        nursery: trio.Nursery,
        resources: ExitStack,
    ) -> None:
        def database(name: str, migrations: list[str]) -> Database:
            opened = Database(device.home.path(name), migrations, disk=device.disk)
            return resources.enter_context(closing(opened))

        self.device = device
        self.on_unpair: list[Callable[[str], None]] = []  # Each is given the device's id.
        self._grants = grants
        self._network = network
        self._nursery = nursery
        self.peers_database = database("peers.db", peers.MIGRATIONS)
        former_keys = [each.id for each in device.identity.retired]
        self.peers = Peers(self.peers_database, device.id, device.name, former_keys)
        self.dispatcher = Dispatcher(self.peers, grants.of)
        self.links = Links(
            device, self.peers, self.dispatcher, network, nursery, self._complete_pairing
        )
        self.discovery = Discovery(device, network, self._discovered)
        self.health = Health(device, self.peers, self.links, grants)
        self.health.checks.append(self._discovery_problem)
        sent = outbox.Outbox(database("calls.db", outbox.MIGRATIONS))
        self._timed_approvals = TimedApprovals(self.peers, self.links, nursery)
        self.calls = Calls(device, self.peers, self.links, sent, self._timed_approvals, nursery)
        # Each takes the calls of deleted conversations out of what it stores.
        self.on_erase: list[Callable[[outbox.Erasure], Awaitable[None]]] = [self.calls.erase]
        self.usage = Usage(device.home)
        cards = CardExchange(device, self.peers, self.links, grants, network.port)
        pairing = Pairing(device, self.peers, self.links, cards, self.discovery, network)
        inviter = Inviter(device, self.peers, grants, cards, network, self.peers_database)
        self._tokens = Tokens(device, cards, self.discovery, network, self.peers_database, nursery)
        self.roster = Roster(self.peers, self.links, grants, sent, self.on_unpair)
        self.links.registrar = self.roster
        self._introducer = Introducer(self.peers, self.links, self.roster, nursery)
        self.on_unpair.append(self._introducer.forget)
        # Each gives lines for `meshd status` that only the owner may read.
        self.notices = [self._tokens.problems, self._introducer.problems, self._unaccepted]
        approver = Approver(device, self.peers, self.links, self._timed_approvals, sent)
        self.revoker = Revoker(self.peers, self.links, self.discovery, self.unpair, nursery)
        self._relay = Relay(device, self.peers, self.links, grants, nursery)
        self.forwards = Forwards(device, self.peers, self.links)
        forward_api = ForwardApi(self.peers, self.links, self.forwards)
        self.calls.on_stop.append(forward_api.cancel)
        self.on_unpair.append(forward_api.cancel)

        self.dispatcher.forward = partial(forward, self.peers, self.links)
        serve = self.dispatcher.serve
        serve(methods.PAIR, pairing.pair)
        serve(methods.INVITE, inviter.invite)
        serve(methods.INVITE_LIST, inviter.list)
        serve(methods.INVITE_WITHDRAW, inviter.withdraw)
        serve(methods.TOKEN_USE, self._tokens.use)
        serve(methods.TOKEN_GIVE_UP, self._tokens.give_up)
        serve(methods.INTRODUCE, self._introducer.introduce)
        serve(methods.INTRODUCE_GIVE_UP, self._introducer.give_up)
        serve(methods.REPLACE, self._introducer.replace)
        serve(methods.PEER_MEET, self.roster.meet)
        serve(methods.ACCEPT, self.roster.accept)
        serve(methods.RENAME, self.roster.rename)
        serve(methods.STORAGE_SHOW, self.usage.show)
        serve(methods.PEERS, self._list)
        serve(methods.PEERS_CHECK, self._check)
        serve(methods.HEALTH, self.health.report)
        serve(methods.AUDIT_MERGE, TrailMerger(self.peers, self.links).merge)
        leaving = Leaving(self.peers, self.links, self.unpair, nursery)
        serve(methods.LEAVE, leaving.leave)
        serve(methods.PEER_LEAVE, leaving.hear)
        serve(methods.PING, lambda _, channel: channel.reply(Empty()))
        serve(methods.TARGETS, self._targets)
        serve(methods.GRANT, self._grant)
        serve(methods.TAG, self._tag)
        serve(methods.UNPAIR, self._unpair)
        serve(methods.UNPAIR_EVERYWHERE, self.revoker.everywhere)
        serve(methods.UNPAIR_GIVE_UP, self.revoker.give_up)
        serve(methods.LINK_PROBE, lambda request, channel: channel.reply(request))
        serve(methods.LINK_CLONE, self.links.hear_of_clone)
        serve(methods.LINK_PAUSE, self.links.hear_of_pause)
        serve(methods.RELAY_OFFER, self.links.routes.hear)
        serve(methods.RELAY_OPEN, self._relay.open)
        serve(methods.RELAY_ACCEPT, self._accept_tunnel)
        serve(methods.CALL_SUBMIT, self.calls.submit)
        serve(methods.CALL_RESUME, self.calls.resume)
        serve(methods.CALL_STOP, self.calls.stop)
        serve(methods.CALL_LIST, self.calls.list)
        serve(methods.FORWARD_OPEN, forward_api.open)
        serve(methods.FORWARD_SPLICE, forward_api.splice)
        serve(methods.FORWARD_CONNECT, self.forwards.connect)
        serve(methods.APPROVALS, approver.list)
        serve(methods.ANSWER, approver.answer)
        serve(methods.ATTEND, device.attention.attend)
        serve(methods.MIND_ANSWER, approver.answer_question)
        serve(methods.PEER_REACH, self._reach)

        greeters = {
            LINK_PREAMBLE: self.links.greet,
            PAIR_PREAMBLE: pairing.greet,
            TOKEN_PREAMBLE: inviter.greet,
        }
        self._rate_limit = RateLimit(device.limits, greeters)

    def start(self, *, discovery: bool) -> None:
        """Accept and dial peers, and take up the calls and revocations that are unfinished.

        Call it once the roles have recovered, and so can answer.
        """
        for peer in self.peers:
            self.links.keep(peer)
        self._timed_approvals.start()
        self.calls.start()
        self.revoker.start()
        self._tokens.start()
        self._introducer.start()
        self._nursery.start_soon(self._relay.advertise)
        self._nursery.start_soon(self._network.accept, self._nursery, self._rate_limit.admit)
        self._nursery.start_soon(self._network.watch, self._network_changed)
        if discovery:
            self._nursery.start_soon(self.discovery.run)

    def _accept_tunnel(self, _: Empty, channel: ServerChannel) -> None:
        via = Via(self.peers.name_of(channel.caller.device))
        self._nursery.start_soon(self._rate_limit.admit, Tunnel(channel), via)

    async def _complete_pairing(self, peer: Peer) -> None:
        """Give a new peer its grant, now that a link proves that each end has stored the other."""
        # Unlisted, one that came by a token for nothing gets nothing by a rule for all, either.
        is_listed = peer.sponsor != peers.INVITED or await self._grants.lists(peer.id)
        if peer.promised and self.peers.get(peer.id) is peer:
            if is_listed or peer.promised != Grant():
                self._grants.give(peer.id, peer.name, peer.promised)
            peer.promised = None
            await self.peers.save(peer)
            await self.revoker.withdraw(peer.id)  # The lost device was found.

    def _unaccepted(self) -> list[str]:
        return [*filter(None, [self.peers.unaccepted_notice()])]

    def _discovered(self, nearby: Nearby) -> None:
        if peer := self.peers.get(nearby.id):
            self.links.hint(peer, nearby.addresses)

    async def _network_changed(self, hosts: list[str]) -> None:
        self.discovery.refresh()
        self.links.network_changed(hosts)

    async def _list(self, _: Empty, __: ServerChannel) -> PeerList:
        await self.links.wait_for_first_dials()
        found = {peer.id: await self._describe(peer) for peer in self.peers}
        for each in self.discovery.nearby.values():
            address = str(each.addresses[0]) if each.addresses else ""
            stranger = PeerInfo(each.name, each.id, False, True, address, [], [], None, "", "", [])
            found.setdefault(each.id, stranger)
        return PeerList(sorted(found.values(), key=lambda p: (not p.paired, p.name)))

    async def _check(self, request: Empty, channel: ServerChannel) -> PeerList:
        await self.links.wait_for_first_dials()
        problems = await self.health.of_peers(self.peers)
        listed = (await self._list(request, channel)).peers
        return PeerList([evolve(each, problems=problems.get(each.id, [])) for each in listed])

    async def _discovery_problem(self) -> str:
        return self.discovery.problem

    async def _describe(self, peer: Peer) -> PeerInfo:
        link, problem = self.links.standing(peer), self.links.problem(peer)
        try:
            gave = await self._grants.of(peer.id)
        except MeshError as error:
            gave, problem = None, error.message
        return PeerInfo(
            name=peer.name,
            id=peer.id,
            paired=not peer.promised,
            online=link is not None,
            address=str(link.route) if link else next(iter(peer.addresses), ""),
            roles=peer.roles,
            tags=peer.tags,
            gave=gave,
            problem=problem,
            addresses=peer.addresses,
            release=peer.release,
            last_contact=peer.last_contact,
            unaccepted=peer.unaccepted,
            clone=self.links.clone(peer) is not None,
            via=link.via if link else "",
            revocations=list(peer.revocations.values()),
        )

    async def _reach(self, request: ReachPeer, _: ServerChannel) -> Empty:
        """Reply once there is a link to the peer."""
        peer = self.peers.named(request.peer)
        if not self.links.standing(peer):
            await (self.links.wait_for if request.wait else self.links.reach)(peer)
        return Empty()

    async def _targets(self, request: ByName, _: ServerChannel) -> Targets:
        found, warnings = self.peers.targets(request.peer), []
        if "@all" in (words := [word.strip() for word in request.peer.split(",")]):
            others = (word for word in words if word not in ("", "@all"))
            named = [peer for word in others for peer in self.peers.targets(word)]
            closed = await self._closed([peer for peer in found if peer not in named])
            warnings = self._unaccepted()
            if closed:
                warnings.append(
                    "@all leaves out what has given this device no access since it was paired: "
                    f"{', '.join(peer.name for peer in closed)}."
                )
            if not (found := [peer for peer in found if peer not in closed]):
                raise MeshError(Code.UNKNOWN_PEER, " ".join(["No Hand is left.", *warnings]))
        names = [self.peers.target_name(peer.id) for peer in found]
        return Targets(names, warnings, [peer.id for peer in found])

    async def _closed(self, hands: list[Peer]) -> list[Peer]:
        """Those that have never given this device anything. Any that is online is asked again."""
        if marked := [hand for hand in hands if hand.gives_nothing]:
            await self.links.wait_for_first_dials()
            await self.health.of_peers(marked)
        return [hand for hand in marked if hand.gives_nothing]

    async def _grant(self, request: ChangeGrant, _: ServerChannel) -> Granted:
        peer = self.peers.named(request.peer)
        if peer.promised:  # The link that completes it would undo this change.
            raise MeshError(
                Code.UNKNOWN_PEER, f"Pairing with {peer.name} is not complete. Pair again."
            )
        grant = await self._grants.changed(await self._grants.of(peer.id), request.grant)
        if request.grant != GrantChange():
            self._grants.give(peer.id, peer.name, grant)
        return Granted(peer.name, grant, await self._grants.prepare(grant))

    async def _tag(self, request: Tag, _: ServerChannel) -> Empty:
        peer, tag = self.peers.other(request.peer), valid_tag(request.tag)
        peer.tags = sorted(set(peer.tags) - {tag} if request.remove else {*peer.tags, tag})
        await self.peers.save(peer)
        return Empty()

    async def _unpair(self, request: ByName, _: ServerChannel) -> ByName:
        peer = self.peers.other(request.peer)
        await self.unpair(peer)
        return ByName(peer.name)

    async def unpair(self, peer: Peer) -> None:
        """Close the peer's link, stop its work here, and delete its record and its grant."""
        self.links.forget(peer)
        for stop_its_work in self.on_unpair:
            stop_its_work(peer.id)
        with trio.CancelScope(shield=True):
            await self.peers.remove(peer)
        try:
            self._grants.revoke(peer.id)
        except MeshError as error:
            left = f"{peer.name} is unpaired, but its part of the policy is left to delete by hand."
            raise MeshError(error.code, f"{left} {error}") from None
