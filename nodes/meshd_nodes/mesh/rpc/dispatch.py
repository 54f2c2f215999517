"""The dispatcher: checks who asks, builds the request, and calls its handler."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

import structlog
import trio

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_protocol.errors import Code, MeshError, nearest, unexpected
from meshd_protocol.messages.links import Grant
from meshd_protocol.methods import LOCAL, METHODS, Audience, Method, Reply, Request
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.convert import structure
from meshd_protocol.wire.splitter import Bytes

log = structlog.get_logger()

_BY_GRANT: Final = (Audience.OBSERVER, Audience.OPERATOR)
_NOT_FOR_MODELS: Final = (Audience.OWNER, Audience.ADMIN, *_BY_GRANT)
Forward = Callable[[str, str, Any, ServerChannel], Awaitable[Bytes]]


class Dispatcher:
    """Takes each incoming request to the handler of its method, if its caller may use it.

    The method table says who may. A local client's request for another device goes to `forward`. A
    handler's `MeshError` becomes the answer, and any other exception is logged and answered as a
    bug.
    """

    forward: Forward  # Takes a device's name, a method, its request and the client's channel.

    def __init__(self, peers: Peers, grant_of: Callable[[str], Awaitable[Grant]]) -> None:
        self._peers = peers
        self._name = peers.own.name
        self._grant_of = grant_of
        self._handlers: dict[str, Callable[[Any, ServerChannel], Awaitable[Any] | None]] = {}

    def serve(
        self,
        method: Method[Request, Reply],
        handler: Callable[[Request, ServerChannel], Awaitable[Reply | memoryview | None] | None],
    ) -> None:
        """Register the handler of a method.

        A handler gives its reply, or a packed one, or None and answers through the channel. An
        async one gets a task, which an abort cancels. Any other runs at once, in the order of the
        requests.
        """
        self._handlers[method.name] = handler

    def __call__(self, payload: memoryview, channel: ServerChannel) -> None:
        try:
            if work := self._dispatch(payload, channel):
                channel.scope = trio.CancelScope()
                channel.connection.tasks.start_soon(self._finish, work, channel, channel.scope)
        except Exception as error:
            self._fail(channel, error)

    async def _finish(
        self, work: Awaitable[Any], channel: ServerChannel, scope: trio.CancelScope
    ) -> None:
        with scope:
            try:
                reply = await work
                if isinstance(reply, bytes | memoryview):
                    channel.answer(reply)
                elif reply is not None:
                    channel.reply(reply)
            except Exception as error:
                self._fail(channel, error)

    def _fail(self, channel: ServerChannel, error: Exception) -> None:
        if not isinstance(error, MeshError):  # One bad request must not take the daemon down.
            log.error("request failed", exc_info=error)
            error = unexpected(f"meshd on {self._name}", error)
        channel.answer(error)

    def _dispatch(self, payload: memoryview, channel: ServerChannel) -> Awaitable[Any] | None:
        match unpack(payload):
            case [str(name), body]:
                device = "local"
            case [str(name), body, str(device)]:
                pass
            case _:
                raise MeshError(Code.INVALID, "A request is a method's name and its body.")
        method, caller = METHODS.get(name), channel.caller
        if method is None:
            raise MeshError(
                Code.UNKNOWN_METHOD,
                f"{self._name} does not know the method '{name:.60}', and may need a newer meshd."
                + nearest(name, METHODS),
            )
        if caller.origin != "direct" and method.audience in _NOT_FOR_MODELS:
            raise MeshError(Code.DENIED, f"'{name}' is not open to a model.")
        if caller.local and method.repeatable:
            channel.request = payload
        if caller.local and method.forwarded:
            return self.forward(device, name, body, channel)
        if caller.local != (method.audience in LOCAL):
            side = "a local client" if caller.local else "another device"
            raise MeshError(Code.DENIED, f"'{name}' is not open to {side}.")
        if method.audience in _BY_GRANT:
            return self._handle_if_granted(method, body, channel)
        return self._handle(method, body, channel)

    def _handle(
        self, method: Method[Any, Any], body: Any, channel: ServerChannel
    ) -> Awaitable[Any] | None:
        if method.name not in self._handlers:
            role = "Hand" if method.of_hand else "Mind"
            raise MeshError(
                Code.UNKNOWN_METHOD,
                f"{self._name} is not a {role}. "
                "To give it every role, run there: meshd up --role mind,hand,face",
            )
        return self._handlers[method.name](structure(body, method.request), channel)

    async def _handle_if_granted(
        self, method: Method[Any, Any], body: Any, channel: ServerChannel
    ) -> Any:
        needed, device = method.audience.value, channel.caller.device
        face = "operator" if device == self._peers.own.id else (await self._grant_of(device)).face
        if face not in (needed, "operator"):
            name = self._peers.name_of(device)
            raise MeshError(
                Code.DENIED,
                f"{self._name} has not made this device an {needed} of its Mind. To "
                f"do so, run on {self._name}: meshd grant {name} --face {needed}",
            )
        work = self._handle(method, body, channel)
        return work and await work
