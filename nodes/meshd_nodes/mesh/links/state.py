"""What this device knows of its link to one peer, and of its tries to make one."""

from contextlib import suppress
from typing import Final, NamedTuple

import trio
from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.links.clones import Clones
from meshd_nodes.mesh.rpc.connection import Connection
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, Via
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty

_PROBE_TIMEOUT: Final = 0.5


class Link(NamedTuple):
    """An authenticated connection to a peer. `epoch` is that of the peer's daemon."""

    connection: Connection
    epoch: bytes
    route: Route | None = None
    own_host: str = ""
    dialled: bool = False
    since: float = 0.0

    @property
    def via(self) -> str:
        """The name of the relay that carries it, or "" if it is direct."""
        return self.route.relay if isinstance(self.route, Via) else ""


@define
class LinkState:
    """The link to one peer, if there is one, and the state of dialling for it.

    Requests to dial are counted. A dial answers all that came before it began, so whoever made
    request N knows the outcome once `requests_tried` has reached N.
    """

    link: Link | None = None
    connections: set[Connection] = Factory(set)  # The link's, and one that is handing over to it.
    problem: MeshError | None = None
    hints: list[Address] = Factory(list)  # From discovery.
    unanswered: Connection | None = None  # While its answer to a probe is overdue.
    dials_beside_link: bool = False  # The last dial began while a link stood.
    expected_until: float = 0.0  # It is restarting, so until then it is not taken for offline.
    waiters: int = 0  # Tasks that wait for a link. With any, the pauses are shorter.
    dial_requests: int = 0
    requests_tried: int = 0
    route_request: int = 0  # The request by which a relay's offer last cut a dial short.
    dial: trio.CancelScope = Factory(trio.CancelScope)  # Of the dial that is under way.
    while_paired: trio.CancelScope = Factory(trio.CancelScope)
    clones: Clones = Factory(Clones)
    changes: Changes = Factory(Changes)

    def request_dial(self) -> None:
        """Ask for a dial without the usual pause. One that is under way goes on."""
        self.dial_requests += 1
        self.changes.announce()

    def dial_afresh(self) -> None:
        """Give up the dial that is under way, and ask for a new one."""
        self.dial.cancel()
        self.request_dial()

    def try_new_route(self) -> None:
        """Dial again because a relay has offered a route.

        Any peer can offer routes at any rate, so a dial that an offer caused is not cut short.
        """
        if self.requests_tried >= self.route_request:
            self.dial.cancel()
            self.route_request = self.dial_requests + 1
        self.request_dial()

    def standing(self) -> Link | None:
        """The link, if it is open."""
        return self.link if self.link and not self.link.connection.closed else None

    def own_clone(self) -> MeshError | None:
        """What the peer says of another daemon with this device's key, whichever has its link."""
        is_refused = self.problem and self.problem.code == Code.CLONE
        return self.problem if is_refused else self.clones.ours

    def good_link(self) -> Link | None:
        """The link, if it is direct and answers, so that there is no better one to dial for."""
        link = self.standing()
        return link if link and not link.via and link.connection is not self.unanswered else None

    async def probe(self, connection: Connection) -> None:
        """Test a link, and dial beside it if the answer is slow.

        A peer that has moved leaves its link silent, and may be unable to dial this device.
        """
        with suppress(MeshError), connection.open(methods.LINK_PROBE, Empty()) as probe:
            with trio.move_on_after(_PROBE_TIMEOUT):
                await probe.reply()
                return
            self.unanswered = connection
            self.request_dial()
            try:
                await probe.reply()
                self.dial.cancel()  # It was only slow.
            finally:
                self.unanswered = None
