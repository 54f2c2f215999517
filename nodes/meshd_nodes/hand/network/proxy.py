"""The HTTP proxy on one loopback. A token in its URL says which command a connection is of."""

import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Final

import structlog
import trio
from attrs import Factory, define

from meshd_nodes.changes import Changes
from meshd_nodes.hand.network import requests
from meshd_nodes.hand.network.access import Access, Gate
from meshd_nodes.hand.network.connection import Connection, Side
from meshd_nodes.hand.network.requests import END_OF_HEAD, Request
from meshd_nodes.hand.network.upstream import Upstream, upstream_for
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.mesh.forwards import sockets
from meshd_nodes.mesh.transport.wire import BROKEN, SocketWire
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.urls import Site

log = structlog.get_logger()

_MOST_CONNECTIONS: Final = 256  # More wait to be accepted.
_LONGEST_HEAD: Final = 64 * 1024
_HEAD_SECONDS: Final = 60.0
_RETRY_PAUSE: Final = 0.1


@define
class Proxy:
    """Serves the commands in `accesses`. It owns `listener`."""

    listener: socket.socket
    _device: str
    _gate: Gate
    _variables: Callable[[], Awaitable[Mapping[str, str]]]  # The owner's, with their proxies.
    _dial_inside: Callable[[Site], Awaitable[SocketWire]] | None  # On the commands' own loopback.
    accesses: dict[str, Access] = Factory(dict)  # By token.
    connections: set[Connection] = Factory(set)
    _changes: Changes = Factory(Changes)

    async def serve(self) -> None:
        """Until it is cancelled."""
        self.listener.setblocking(False)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_to_policy)
            for adopted in self.connections:
                tasks.start_soon(self._serve, adopted)
            while True:
                await self._changes.until(lambda: len(self.connections) < _MOST_CONNECTIONS)
                await trio.lowlevel.wait_readable(self.listener)
                try:
                    connection = Connection(Side(SocketWire(self.listener.accept()[0])))
                except OSError:  # The client has gone, or descriptors have run out.
                    await trio.sleep(_RETRY_PAUSE)
                else:
                    self.connections.add(connection)
                    tasks.start_soon(self._serve, connection)

    def end(self, access: Access) -> None:
        """Refuse its token from now on, and reset its connections, whoever holds them."""
        del self.accesses[access.token]
        for connection in self.connections:
            if connection.token == access.token:
                connection.scope.cancel()

    async def _keep_to_policy(self) -> None:
        """After each change of the policy, reset the connections that it would refuse."""
        while True:
            revision = self._gate.revision
            for token, site in {(each.token, each.site) for each in self.connections}:
                if await self._is_refused(token, site):
                    for each in self.connections:
                        if (each.token, each.site) == (token, site):
                            each.scope.cancel()
            await self._gate.wait_past(revision)

    async def _is_refused(self, token: str, site: Site | None) -> bool:
        try:
            if site and (access := self.accesses.get(token)):
                await self._gate.admit(access, site)
        except MeshError as error:  # A broken policy refuses only what is new.
            return error.code == Code.DENIED
        return False

    async def _serve(self, connection: Connection) -> None:
        try:
            with closing(connection), connection.scope, suppress(*BROKEN, trio.TooSlowError):
                if not connection.server and (refusal := await self._connect(connection)):
                    return await _refuse(connection.client.wire, refusal)
                await connection.relay()
        except Exception:  # One connection must not take the daemon down.
            log.exception("proxy connection failed")
        finally:
            self.connections.remove(connection)
            self._changes.announce()

    async def _connect(self, connection: Connection) -> bytes:
        """Give the connection its server. Otherwise returns the answer that says why not."""
        client = connection.client
        try:
            head, rest = await _read_head(client)
            request = Request.parse(head)
            if not (access := self.accesses.get(request.token)):
                return requests.challenge()
            connection.token = access.token
            wire, upstream = await self._dial(connection, access, request)
            with ExitStack() as on_failure:
                on_failure.callback(wire.close)
                server = Side(wire)
                if request.is_tunnel:
                    early = await _tunnel(server, request, upstream) if upstream else b""
                    client.read, server.read = rest, requests.ESTABLISHED + early
                elif upstream:  # It would take a further request, for any host.
                    if (length := request.length) is None:
                        text = "Behind this device's proxy, an upload needs https or a length."
                        raise MeshError(Code.INVALID, text)
                    client.allowance = length - len(body := rest[:length])
                    client.read = request.passed_on(upstream.headers) + body
                else:
                    client.read = request.passed_on() + rest
                on_failure.pop_all()
        except MeshError as error:
            return requests.refusal(error)
        connection.server = server
        return b""

    async def _dial(
        self, connection: Connection, access: Access, request: Request
    ) -> tuple[SocketWire, Upstream | None]:
        site = request.site
        if (
            self._dial_inside
            and site.is_loopback
            and not await self._gate.is_the_hands(access, site)
        ):
            return await self._dial_inside(site), None
        while not connection.site:  # From then on, a change of the policy finds it.
            revision, addresses = self._gate.revision, await self._gate.admit(access, site)
            connection.site = site if revision == self._gate.revision else None
        if upstream := upstream_for(request, await self._variables()):
            site = upstream.site
            addresses = await read_in_thread(sockets.resolve, site.host)
        return await sockets.dial(self._device, site, addresses), upstream


async def _read_head(side: Side) -> tuple[bytes, bytes]:
    """An HTTP message's head, and what has come after it. Both stay in `side.read`."""
    with trio.fail_after(_HEAD_SECONDS):
        while END_OF_HEAD not in side.read:
            if len(side.read) > _LONGEST_HEAD:
                raise MeshError(Code.INVALID, "The head of that message is over 64 KiB.")
            side.read += await side.wire.receive(_LONGEST_HEAD)
    head, _, rest = side.read.partition(END_OF_HEAD)
    return head + END_OF_HEAD, rest


async def _tunnel(server: Side, request: Request, upstream: Upstream) -> bytes:
    """Have the Hand's own proxy connect. Returns what the site has sent already."""
    await server.wire.send_all(request.passed_on(upstream.headers))
    head, rest = await _read_head(server)
    status = head.partition(b"\r\n")[0].partition(b" ")[2].decode(errors="replace")
    if not status.startswith("2"):
        text = f"This device's own proxy, {upstream.site}, answered {status:.200}."
        raise MeshError(Code.FAILED, text)
    return rest


async def _refuse(wire: SocketWire, answer: bytes) -> None:
    """Read on after the answer, since to close with bytes unread would reset it away."""
    with trio.move_on_after(_HEAD_SECONDS):
        await wire.send_all(answer)
        wire.socket.shutdown(socket.SHUT_WR)
        while True:
            await wire.receive()
