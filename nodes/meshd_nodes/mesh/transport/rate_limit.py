"""The port: deadlines, caps and rate limits for connections that have proved nothing yet."""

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

# Takes the wire, its source and the first message. True means that it has kept the wire.
Greeter = Callable[[GreetingWire, Route, bytes], Awaitable[bool]]


@define(eq=False)
class _Stranger:
    host: str
    scope: trio.CancelScope
    has_spoken: bool = False


class RateLimit:
    def __init__(self, limits: Limits, greeters: Mapping[bytes, Greeter]) -> None:
        self._limits = limits
        self._greeters = greeters
        self._strangers: list[_Stranger] = []
        self._failures: Counter[str] = Counter()
        self._second = 0

    async def admit(self, wire: GreetingWire, source: Route) -> None:
        host = source.host if isinstance(source, Address) else str(source)
        stranger = _Stranger(host, trio.move_on_after(self._limits.handshake_seconds))
        self._make_room()
        self._strangers.append(stranger)
        kept = False
        try:
            with stranger.scope:
                greeter = self._greeters.get(await wire.receive_exactly(PREAMBLE_SIZE))
                if greeter is None:
                    return
                first_message = await wire.receive_greeting()
                # Slowed and not refused: a paired peer may share its address with the flood.
                while self._recent_failures()[host] >= _FAILURES_A_SECOND:
                    await trio.sleep(0.05)
                stranger.has_spoken = True
                kept = await greeter(wire, source, first_message)
        except (*BROKEN, MeshError):
            pass
        except Exception:  # Nothing that a stranger sends may take the daemon down.
            log.exception("handshake failed")
        finally:
            if stranger in self._strangers:
                self._strangers.remove(stranger)
            if not kept:
                self._recent_failures()[host] += stranger.has_spoken
                wire.close()

    def _recent_failures(self) -> Counter[str]:
        if self._second != (second := int(trio.current_time())):
            self._second = second
            self._failures.clear()
        return self._failures

    def _make_room(self) -> None:
        """A newcomer always gets in. The oldest silent stranger of the busiest address leaves."""
        if len(self._strangers) >= self._limits.handshakes:
            crowd = Counter(stranger.host for stranger in self._strangers)
            leaving = max(self._strangers, key=lambda s: (crowd[s.host], not s.has_spoken))
            self._strangers.remove(leaving)
            leaving.scope.cancel()
