"""Forwarding ports, with no I/O. The daemons hold the sockets: this keeps a run going for them."""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from meshd_nodes.client import requests
from meshd_nodes.client.outcome import Output
from meshd_nodes.client.run import FollowedRun, new_id, new_watch
from meshd_nodes.client.session import Exchange, Session
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.ports import PortMap, parse_map
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.frames import NOTE

Port = int | str | PortMap  # As for `meshd forward`, or read already.

_EVENTS_KEPT: Final = 1000
_BUSY_ATTEMPTS: Final = 20
_PASSING: Final = (Code.LOST, Code.INTERRUPTED, Code.UNREACHABLE)


class Ready(NamedTuple):
    """A run has begun to serve the forward."""

    id: str
    ports: list[PortMap]


class Interrupted(NamedTuple):
    """The run has ended with one of the daemons. Another will take its place."""

    error: MeshError


class Forwarding(Exchange):
    """The exchange that keeps ports forwarded, until it is abandoned or fails.

    Its events are `Ready`, `Interrupted`, the run's `Progress`, and a `MeshError` for each
    connection that could not be made.
    """

    def __init__(
        self,
        session: Session,
        peer: str,
        ports: Sequence[Port],
        *,
        reverse: bool = False,
        inside: str = "",
    ) -> None:
        super().__init__(session)
        self.events = deque(maxlen=_EVENTS_KEPT)
        self.peer = peer
        self.key = new_id()
        self.ports = [each if isinstance(each, PortMap) else parse_map(str(each)) for each in ports]
        if inside and reverse:
            raise MeshError(Code.USAGE, "A forward into a sandbox cannot be reversed.")
        if (
            peer == "local"
            and not inside
            and any(each.listen == each.target for each in self.ports)
        ):
            raise MeshError(
                Code.USAGE, "That port would lead to itself. Give two, as in 8080:3000."
            )
        self.was_ready = False
        self.run: FollowedRun | None = None
        self.stop: Exchange | None = None  # The request that cancels the last run.
        self._reverse = reverse
        self._busy = 0  # How many runs in a row have found a port taken.
        self.inside = inside
        self._open()

    def _open(self) -> None:
        peer, reverse = self.peer, self._reverse
        here = [each.target if reverse else each.listen for each in self.ports]
        self.open(
            "forward.open", {"peer": peer, "key": self.key, "ports": here, "reverse": reverse}
        )

    def continued_on(self, session: Session) -> "Forwarding":
        """The same forward on the same ports, for a daemon that has restarted."""
        session.pins |= self.session.pins
        again = Forwarding(
            session, self.peer, self.ports, reverse=self._reverse, inside=self.inside
        )
        again.was_ready = True
        return again

    def hear(self, kind: int, payload: memoryview) -> None:
        news = unpack(payload)
        if failure := news.get("failure"):
            self.events.append(MeshError(failure["code"], failure["message"]))
            return
        self.run = _Run(self)
        if self._reverse:
            self._name_run(self.run.id)  # Before the Hand can accept a connection.
        else:
            self._bound(news.get("ports", []))
        there = [each.listen if self._reverse else each.target for each in self.ports]
        args = {"ports": there, "inside": self.inside} if self.inside else {"ports": there}
        # As with piped input, the daemon cancels it if this client is lost.
        self.run.submit("listen" if self._reverse else "forward", args, piped=True)

    def run_is_ready(self, id: str, ports: list[str]) -> None:
        if self._reverse:
            self._bound(ports)
        else:
            self._name_run(id)
        self.was_ready, self._busy = True, 0
        self.events.append(Ready(id, self.ports))

    def run_has_ended(self, error: MeshError, *, rejected: bool) -> None:
        is_passing = error.code in _PASSING
        if error.code == Code.BUSY:  # The last run may not have let go of its ports yet.
            self._busy += not rejected
            is_passing = self._busy < _BUSY_ATTEMPTS
        if self.was_ready and is_passing:
            self.events.append(Interrupted(error))
            self._name_run("")
        elif error.code == Code.UNKNOWN_TOOL:
            text = f"{self.peer} cannot forward ports. It needs a newer meshd."
            self.fail(MeshError(error.code, text))
        else:
            self.fail(error)

    def fail(self, error: MeshError) -> None:
        if error.code == Code.LINK_LOST:  # This device's daemon has restarted in place.
            self._cancel_run()
            self.events.append(Interrupted(MeshError(Code.INTERRUPTED, "meshd has restarted.")))
            self._open()
        elif not self.finished:
            self.abandon()
            super().fail(error)

    def abandon(self) -> None:
        """End the forward, its run and its connections."""
        self.finished = True
        super().abandon()
        self._cancel_run()

    def _cancel_run(self) -> None:
        if self.run and not self.run.finished:
            self.run.abandon()
            self.stop = requests.cancel(self.run)
        self.run = None

    def _name_run(self, id: str) -> None:
        self.session.outgoing.put(NOTE, self.number, pack({"id": id}))

    def _bound(self, ports: list[str]) -> None:
        pairs = zip(self.ports, ports, strict=False)
        self.ports = [each._replace(listen=bound) for each, bound in pairs]


class _Run(FollowedRun):
    """One run of a forward, which passes all that it learns on to that."""

    def __init__(self, forwarding: Forwarding) -> None:
        super().__init__(forwarding.session, forwarding.peer, new_id(), new_watch(holds=False))
        self._forwarding = forwarding

    def hear(self, kind: int, payload: memoryview) -> None:
        super().hear(kind, payload)
        while event := self.take():
            if isinstance(event, Output):  # One short line, and so one frame.
                self._forwarding.run_is_ready(self.id, json.loads(event.data)["ports"])
            else:
                self._forwarding.events.append(event)

    def finish(self, reply: Any) -> None:
        super().finish(reply)
        done = self.done()
        error = done.error or MeshError(Code.FAILED, f"The forward has ended: {done.state}.")
        self._forwarding.run_has_ended(error, rejected=done.state == "rejected")

    def fail(self, error: MeshError) -> None:
        super().fail(error)
        if self.finished:
            self._forwarding.run_has_ended(error, rejected=False)
