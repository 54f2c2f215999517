"""What every request must pass, and what every response carries."""

from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshd_nodes.mesh.transport.addresses import Address
from meshd_protocol.errors import MeshError

_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types meshd"
)
_HEADERS: Final = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # Under no-referrer, some browsers send no true Origin.
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",  # A link that a model wrote is not looked up unclicked.
}


class Guard:
    """Refuses a request for another host name, and any but a read from another origin.

    It adds the security headers to every response.
    """

    def __init__(self, app: ASGIApp, hosts: frozenset[str]) -> None:
        self._app = app
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reads = scope["method"] in ("GET", "HEAD")  # Static files, and downloads by signed link.

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                sent = MutableHeaders(scope=message)
                sent.update(_HEADERS)
                sent.setdefault("cache-control", "no-store")
            await send(message)

        app, headers = self._app, Headers(scope=scope)
        host = headers.get("host", "")
        if not self._is_ours(host):
            why = "meshd does not answer to that name. To add it: meshd web --host NAME"
            app = PlainTextResponse(why, 421)
        elif not reads and headers.get("origin") != f"{scope['scheme']}://{host}":
            app = PlainTextResponse("Only meshd's own page may send that.", 403)
        await app(scope, receive, send_guarded)

    def _is_ours(self, host: str) -> bool:
        """Whether a Host header names this server.

        The port is not compared, so that `ssh -L` works. DNS rebinding needs another name.
        """
        try:
            return Address.parse(host).host.lower() in self._hosts
        except MeshError:
            return False
