"""Deadlines, caps and rate limits for incoming connections that have proved nothing yet."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Final

import structlog
import trio
from attrs import define

from meshd_nodes.limits import Limits
from meshd_nodes.mesh.transport.addresses import Address
from meshd_nodes.mesh.transport.dialer import Route
from meshd_nodes.mesh.transport.wire import BROKEN, GreetingWire
from meshd_protocol.errors import MeshError

log = structlog.get_logger()

PREAMBLE_SIZE: Final = 7
_FAILURES_A_SECOND: Final = 20

# Takes the wire, its source and the first message. True means that the other end has proved
# itself, and that the wire is now the greeter's to close.
Greeter = Callable[[GreetingWire, Route, bytes], Awaitable[bool]]


@define(eq=False)
class _Handshake:
    host: str
    scope: trio.CancelScope
    has_spoken: bool = False


class RateLimit:
    """Passes each new wire to the greeter that its preamble names, within the device's limits.

    Only so many handshakes run at once, each has a deadline, and a host whose handshakes keep
    failing is slowed down.
    """

    def __init__(self, limits: Limits, greeters: Mapping[bytes, Greeter]) -> None:
        self._limits = limits
        self._greeters = greeters
        self._handshakes: list[_Handshake] = []
        self._failures: Counter[str] = Counter()
        self._second = 0

    async def admit(self, wire: GreetingWire, source: Route) -> None:
        """Run the handshake of a new wire, and close the wire unless its greeter keeps it.

        Nothing that the other end sends makes this raise.
        """
        host = source.host if isinstance(source, Address) else str(source)
        handshake = _Handshake(host, trio.move_on_after(self._limits.handshake_seconds))
        self._evict_if_full()
        self._handshakes.append(handshake)
        kept = False
        try:
            with handshake.scope:
                greeter = self._greeters.get(await wire.receive_exactly(PREAMBLE_SIZE))
                if greeter is None:
                    return
                first_message = await wire.receive_greeting()
                # Slowed and not refused: a paired peer may share its address with the flood.
                while self._recent_failures()[host] >= _FAILURES_A_SECOND:
                    await trio.sleep(0.05)
                handshake.has_spoken = True
                kept = await greeter(wire, source, first_message)
        except (*BROKEN, MeshError):
            pass
        except Exception:  # Nothing that the other end sends may take the daemon down.
            log.exception("handshake failed")
        finally:
            if handshake in self._handshakes:
                self._handshakes.remove(handshake)
            if not kept:
                self._recent_failures()[host] += handshake.has_spoken
                wire.close()

    def _recent_failures(self) -> Counter[str]:
        if self._second != (second := int(trio.current_time())):
            self._second = second
            self._failures.clear()
        return self._failures

    def _evict_if_full(self) -> None:
        """Make way for a new handshake, by ending the oldest silent one of the busiest host."""
        if len(self._handshakes) >= self._limits.handshakes:
            per_host = Counter(handshake.host for handshake in self._handshakes)
            leaving = max(self._handshakes, key=lambda s: (per_host[s.host], not s.has_spoken))
            self._handshakes.remove(leaving)
            leaving.scope.cancel()
