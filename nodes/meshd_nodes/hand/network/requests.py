"""The HTTP of a proxy: reading a client's request, and wording what is sent on and sent back."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Final, NamedTuple, Self
from urllib.parse import urlsplit

import h11

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.urls import Site, site_of

END_OF_HEAD: Final = b"\r\n\r\n"
ESTABLISHED: Final = b"HTTP/1.1 200 Connection established" + END_OF_HEAD
_NOT_PASSED_ON: Final = (
    *(b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
)
_STATUS: Final[dict[str, int]] = {Code.INVALID: 400, Code.DENIED: 403}


class Request(NamedTuple):
    """A CONNECT, or a request for a whole http URL."""

    site: Site
    token: str
    head: h11.Request

    @classmethod
    def parse(cls, head: bytes) -> Self:
        """Raises `invalid`."""
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(head)
        with suppress(h11.ProtocolError, ValueError):
            if isinstance(request := parser.next_event(), h11.Request):
                url = request.target.decode()
                url = f"https://{url}" if request.method == b"CONNECT" else url
                shown = dict(request.headers).get(b"proxy-authorization", b"")
                token = b64decode(shown.partition(b" ")[2]).decode().partition(":")[2]
                is_plain = request.method == b"CONNECT" or url.startswith("http:")
                if is_plain and (site := site_of(url)):
                    return cls(site, token, request)
        raise MeshError(Code.INVALID, "This proxy takes CONNECT HOST:PORT, or an http:// URL.")

    @property
    def is_tunnel(self) -> bool:
        return self.head.method == b"CONNECT"

    @property
    def length(self) -> int | None:
        """That of its body. None if that comes in chunks."""
        headers = dict(self.head.headers)
        return None if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))

    def passed_on(self, proxy_headers: list[bytes] | None = None) -> bytes:
        """The head for the site, or with `proxy_headers` for another proxy.

        It names the site as that was judged, and is the last request of its connection.
        """
        if self.is_tunnel:
            host = target = str(self.site).encode()
            headers = []
        else:
            url = urlsplit(self.head.target)
            host = str(self.site).removesuffix(":80").encode()
            target = (url.path or b"/") + (url.query and b"?" + url.query)
            if proxy_headers is not None:
                target = b"http://" + host + target
            given = self.head.headers.raw_items()
            headers = [b": ".join(it) for it in given if it[0].lower() not in _NOT_PASSED_ON]
            upgrades = b"upgrade" in dict(self.head.headers)
            headers.append(b"Connection: upgrade, close" if upgrades else b"Connection: close")
        start = b"%b %b HTTP/%b" % (self.head.method, target, self.head.http_version)
        lines = [start, b"Host: " + host, *headers, *(proxy_headers or [])]
        return b"\r\n".join(lines) + END_OF_HEAD


def authorization(user: str, password: str) -> bytes:
    return b"Proxy-Authorization: Basic " + b64encode(f"{user}:{password}".encode())


def refusal(error: MeshError) -> bytes:
    """Its message is also the reason phrase, which is all that most clients show of a CONNECT."""
    return _answer(_STATUS.get(error.code, 502), error.message)


def challenge() -> bytes:
    """git sends its password only after this."""
    text = "Use this command's own HTTPS_PROXY. That of another ends with it."
    return _answer(407, text, 'Proxy-Authenticate: Basic realm="meshd"')


def _answer(status: int, message: str, *headers: str) -> bytes:
    text = f"meshd: {one_line(message)}".encode("ascii", "replace").decode()
    lines = (
        f"HTTP/1.1 {status} {text}",
        *("Content-Type: text/plain", f"Content-Length: {len(text) + 1}", "Connection: close"),
        *headers,
    )
    return "\r\n".join(lines).encode() + END_OF_HEAD + f"{text}\n".encode()
