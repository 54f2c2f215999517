"""What this device knows of its link to one peer, and of its tries to make one."""

from contextlib import suppress
from typing import Final, NamedTuple

import trio
from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.mesh.rpc.connection import Connection
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route, Via
from meshd_protocol import methods
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Empty

_PROBE: Final = 0.5


class Link(NamedTuple):
    connection: Connection
    epoch: bytes
    route: Route | None = None
    own_host: str = ""
    dialled: bool = False
    since: float = 0.0

    @property
    def via(self) -> str:
        return self.route.relay if isinstance(self.route, Via) else ""


@define
class Contact:
    link: Link | None = None
    connections: set[Connection] = Factory(set)  # The link's, and one that is handing over to it.
    problem: MeshError | None = None
    hints: list[Address] = Factory(list)
    doubted: Connection | None = None  # While its answer to a probe is overdue.
    dials_beside_link: bool = False  # The last dial began while a link stood.
    wanted: int = 0
    nudges: int = 0
    nudges_tried: int = 0
    rerouted: int = 0  # The nudge at which a relay's offer last cut a dial short.
    dial: trio.CancelScope = Factory(trio.CancelScope)
    life: trio.CancelScope = Factory(trio.CancelScope)
    changes: Changes = Factory(Changes)

    def nudge(self) -> None:
        self.nudges += 1
        self.changes.announce()

    def dial_afresh(self) -> None:
        """Without waiting for the old routes to time out."""
        self.dial.cancel()
        self.nudge()

    def try_new_route(self) -> None:
        """Any peer can offer a route, at any rate. So a dial that one caused is not cut short."""
        if self.nudges_tried >= self.rerouted:
            self.dial.cancel()
            self.rerouted = self.nudges + 1
        self.nudge()

    def standing(self) -> Link | None:
        return self.link if self.link and not self.link.connection.closed else None

    def content(self) -> Link | None:
        """The link, if there is no better one to dial for."""
        link = self.standing()
        return link if link and not link.via and link.connection is not self.doubted else None

    async def probe(self, connection: Connection) -> None:
        """A peer that has moved leaves its link silent, and may be unable to dial this device."""
        with suppress(MeshError), connection.open(methods.LINK_PROBE, Empty()) as probe:
            with trio.move_on_after(_PROBE):
                await probe.reply()
                return
            self.doubted = connection
            self.nudge()
            try:
                await probe.reply()
                self.dial.cancel()  # It was only slow.
            finally:
                self.doubted = None
