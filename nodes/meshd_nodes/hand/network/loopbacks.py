"""The loopback that one conversation's commands share, with its proxy, and the Hand's set of them.

Seatbelt has no loopback but the machine's. So on macOS there is only the proxy.
"""

import math
import socket
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Final, NamedTuple

import trio

from meshd_nodes import proxies
from meshd_nodes.hand.network.access import Access, Gate
from meshd_nodes.hand.network.connection import Connection
from meshd_nodes.hand.network.namespace import Namespace
from meshd_nodes.hand.network.proxy import Proxy
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.sandbox import availability
from meshd_nodes.hand.sandbox.sandbox import SharedNetwork
from meshd_nodes.mesh.forwards import sockets
from meshd_nodes.mesh.transport.wire import SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.handover import HandedLoopback, Keep
from meshd_protocol.messages.runs import Origin
from meshd_protocol.ports import LOOPBACK
from meshd_protocol.urls import Site, site_pattern
from meshd_protocol.workflows.agents import agent_of

_IDLE_SECONDS: Final = 600.0
_MOST_IDLE: Final = 16
_NOT_BY_PROXY: Final = "localhost,127.0.0.1,::1,0.0.0.0"
# These programs would prefer a proxy in the owner's settings files, which is out of reach.
_OVER_SETTINGS: Final = (
    "PIP_PROXY",
    "CARGO_HTTP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
)


class Owner(NamedTuple):
    """Whose commands share a loopback."""

    caller: str
    origin: Origin
    scope: str
    within: str  # Candidates work side by side, and each must test its own server.
    agent: str  # It may serve its own parts there, with no password.

    @classmethod
    def of(cls, run: Run) -> "Owner":
        call = run.call
        within = call.args.get("within", "")
        return cls(run.caller, call.origin, call.scope, within, agent_of(call.tool))


class Loopback(NamedTuple):
    namespace: Namespace | None
    proxy: Proxy
    life: trio.CancelScope  # It has a deadline while no command runs.

    @property
    def network(self) -> SharedNetwork:
        entry = self.namespace.entry if self.namespace else []
        return SharedNetwork(entry, self.proxy.listener.getsockname()[1])

    def variables(self, access: Access) -> dict[str, str]:
        """What sends a command's programs to the proxy, in place of the owner's settings."""
        url = f"http://meshd:{access.token}@127.0.0.1:{self.network.proxy_port}"
        named = [*access.hosts, *access.run.verdict.ruled_hosts]
        # A port of the Hand's loopback is reached by the proxy, which knows the others too.
        leaves = any((site := site_pattern(each)) and site.is_loopback for each in named)
        direct = "" if leaves else _NOT_BY_PROXY
        found = {name: direct if name.lower() == "no_proxy" else url for name in proxies.PROXIES}
        if named:  # Not for every command: some versions of Node warn of this at each start.
            found["NODE_USE_ENV_PROXY"] = "1"
            found |= dict.fromkeys(_OVER_SETTINGS, url)
            found["GIT_CONFIG_PARAMETERS"] = f"'http.proxy={url}'"
        return found


class Loopbacks:
    """Makes a loopback when its first command starts, and ends it a while after its last."""

    def __init__(
        self,
        device: str,
        gate: Gate,
        variables: Callable[[], Awaitable[Mapping[str, str]]],
        nursery: trio.Nursery,
    ) -> None:
        self._device = device
        self._gate = gate
        self._variables = variables
        self._nursery = nursery
        self._all: dict[Owner, Loopback] = {}
        self._making = trio.Lock()
        self._commands: dict[Run, Access] = {}  # In the order of their start.

    async def admit(self, run: Run) -> tuple[SharedNetwork, dict[str, str]]:
        """Give a command its network and the variables for that, until `release`."""
        owner = Owner.of(run)
        if not self._find(owner):
            async with self._making:
                if not self._find(owner):
                    await self._make(owner)
        loopback, access = self._all[owner], Access(run, [*run.verdict.hosts])
        if access.agent:
            access.hosts = run.arguments.hosts
        given = loopback.network, loopback.variables(access)
        self._add(access)
        return given

    def release(self, run: Run) -> list[str]:
        """End the command's access, if it has one. Returns what its caller should know."""
        if not (access := self._commands.pop(run, None)):
            return []
        loopback = self._all[Owner.of(run)]
        loopback.proxy.end(access)
        self._note_use(loopback)
        return access.notes()

    def owner_named(self, name: str, may_see: Callable[[Owner], bool]) -> Owner:
        """By a scope, the id of a running command, or `last`. Raises `not_found`."""
        if sys.platform != "linux":
            raise MeshError(Code.INVALID, f"Commands on {self._device} share no loopback.")
        owners = [owner for owner in self._all if owner.scope == name]
        owners += (Owner.of(r) for r in self._commands if name in ("last", r.call.id, r.call.scope))
        if found := [*filter(may_see, owners)]:
            return found[-1]
        seen = dict.fromkeys(run.call.scope for run in self._commands if may_see(Owner.of(run)))
        others = f" These have one: {', '.join(seen)}." if any(seen) else ""
        of = "" if name == "last" else f" of '{name}'"
        raise MeshError(
            Code.NOT_FOUND,
            f"No command{of} runs on a sandbox's own loopback on {self._device}. Have the server "
            f"started, or leave out --in for one that has the device's network.{others}",
        )

    async def dial(self, owner: Owner, site: Site) -> SocketWire:
        """Connect to a port on that loopback."""
        loopback, where = self._find(owner), f"The sandbox on {self._device}"
        if not (loopback and loopback.namespace):
            raise MeshError(Code.FAILED, f"{where} has ended. Have its server started again.")
        if not availability.nsenter():  # The last daemon made it, and this one has run no command.
            await self._gate.require_sandbox(owner.caller, owner.origin)
        is_name = site.host.endswith(LOOPBACK)
        addresses = sockets.resolve(LOOPBACK) if is_name else [site.host]
        return await sockets.dial(where, site, addresses, loopback.namespace.socket)

    def hand_over(self, keep: Keep, runs: Collection[Run]) -> list[HandedLoopback]:
        """Those in which one of `runs` is. Nothing lives in the others."""
        handed = []
        for owner, (namespace, proxy, _) in self._all.items():
            kept = {token: it for token, it in proxy.accesses.items() if it.run in runs}
            if kept:
                open = (each for each in proxy.connections if each.token in ("", *kept))
                handed.append(
                    HandedLoopback(
                        **owner._asdict(),
                        namespaces=[*map(keep, namespace.descriptors if namespace else [])],
                        listener=keep(proxy.listener.fileno()),
                        accesses=[access.hand_over() for access in kept.values()],
                        connections=[each.hand_over(keep) for each in open],
                    )
                )
        return handed

    def adopt(self, handed: list[HandedLoopback], runs: Mapping[tuple[str, str], Run]) -> None:
        """Take up the last daemon's. `runs` are by caller and id, and each is to be released."""
        for each in handed:
            owner = Owner(each.caller, each.origin, each.scope, each.within, each.agent)
            namespace = Namespace(each.namespaces) if each.namespaces else None
            proxy = self._start(owner, namespace, socket.socket(fileno=each.listener))
            proxy.connections.update(map(Connection.adopt, each.connections))
            for was in each.accesses:
                run = runs[each.caller, was.id]
                self._add(Access(run, was.hosts, was.token, {*was.reached}, was.blocked))

    def _find(self, owner: Owner) -> Loopback | None:
        loopback = self._all.get(owner)
        return loopback if loopback and not loopback.life.cancel_called else None

    def _add(self, access: Access) -> None:
        loopback = self._all[Owner.of(access.run)]
        self._commands[access.run] = loopback.proxy.accesses[access.token] = access
        self._note_use(loopback)

    def _note_use(self, loopback: Loopback) -> None:
        seconds = math.inf if loopback.proxy.accesses else _IDLE_SECONDS
        loopback.life.deadline = trio.current_time() + seconds
        idle = [each.life for each in self._all.values() if not each.proxy.accesses]
        for life in sorted(idle, key=lambda life: life.deadline)[:-_MOST_IDLE]:
            life.cancel()

    async def _make(self, owner: Owner) -> None:
        is_linux = sys.platform == "linux"
        namespace, listener = await Namespace.create() if is_linux else (None, socket.socket())
        listener.bind(("127.0.0.1", 0))
        listener.listen(socket.SOMAXCONN)
        self._start(owner, namespace, listener)

    def _start(self, owner: Owner, namespace: Namespace | None, listener: socket.socket) -> Proxy:
        async def inside(site: Site) -> SocketWire:
            return await self.dial(owner, site)

        parts = (self._device, self._gate, self._variables)
        proxy = Proxy(listener, *parts, inside if namespace else None)
        self._all[owner] = loopback = Loopback(namespace, proxy, trio.CancelScope())
        self._nursery.start_soon(self._keep, owner, loopback)
        return proxy

    async def _keep(self, owner: Owner, loopback: Loopback) -> None:
        with ExitStack() as resources, loopback.proxy.listener, loopback.life:
            if loopback.namespace:
                resources.callback(loopback.namespace.close)
            await loopback.proxy.serve()
        if self._all.get(owner) is loopback:
            del self._all[owner]
