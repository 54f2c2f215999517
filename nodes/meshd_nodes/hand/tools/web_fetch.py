"""The `web_fetch` tool. The policy is asked about each redirect as about a call of its own."""

import socket
from contextlib import aclosing
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urljoin

import trio

from meshd_nodes.hand.policy import hosts
from meshd_nodes.hand.policy.evaluate import Evaluator
from meshd_nodes.hand.runs.run import Run
from meshd_nodes.hand.runs.toolbox import Tool, built_in
from meshd_nodes.hand.tools.context import ToolContext
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import Code, MeshError, root_cause
from meshd_protocol.tools import Reach, WebFetch
from meshd_protocol.urls import Address, Site, plain_address, site_of

if TYPE_CHECKING:
    import ssl

    import httpx2

_SECONDS: Final = 30.0
_CONNECT_SECONDS: Final = 5.0
_REDIRECTS: Final = 10
_NOT_TEXT: Final = ("image/", "audio/", "video/", "font/", "application/pdf")
_MAX_BYTES: Final = 5 * 2**20
_MAX_CHARACTERS: Final = 200_000  # Fits the smallest message that the limits can be set to.


def tool(context: ToolContext) -> Tool:
    return built_in("web_fetch", partial(_fetch, context.device))


async def objection(arguments: WebFetch, evaluator: Evaluator) -> str:
    """Why a fetch would now be refused for its site's addresses, though the URL is allowed."""
    site = site_of(arguments.url)
    assert site
    try:
        await _addresses(site, evaluator)
    except MeshError as error:
        return error.message.rstrip(". ") if error.code == Code.DENIED else ""
    return ""


async def _fetch(device: Device, arguments: WebFetch, run: Run) -> dict[str, Any]:
    tls = await trio.to_thread.run_sync(_tls, abandon_on_cancel=True)
    url, seconds = arguments.url, run.verdict.timeout or _SECONDS
    with trio.move_on_after(seconds):
        for _ in range(_REDIRECTS + 1):
            site = _allowed_site(url, run)
            allowing = hosts.allowing_command(run.evaluator.name, site)
            remedy = f"To allow it, run on {device.name}: {allowing}"
            addresses = await _addresses(site, run.evaluator, remedy)
            response, body = await _get(url, site, addresses, tls)
            if not response.has_redirect_location:
                return await _page(url, response, body)
            url = _redirected(url, response.headers["location"])
        raise MeshError(Code.FAILED, f"{arguments.url} redirects more than {_REDIRECTS} times.")
    text = f"{arguments.url} took over {seconds:g} seconds. A rule's `timeout` can allow more."
    raise MeshError(Code.TIMED_OUT, text)


@cache
def _tls() -> "ssl.SSLContext":
    import httpx2

    httpx2.AsyncHTTPTransport(verify=False)  # Only to have its slow imports happen on this thread.
    return httpx2.create_ssl_context()


def _redirected(url: str, location: str) -> str:
    try:
        return WebFetch(urljoin(url, location)).url
    except (ValueError, MeshError):
        text = f"{url} redirects to {location[:200]!r}, which is not a plain http or https URL."
        raise MeshError(Code.DENIED, text) from None


def _allowed_site(url: str, run: Run) -> Site:
    verdict = run.evaluator.call(run.call.tool, Reach.NAMED, WebFetch(url))
    if verdict.effect != "allow" and verdict.reason != run.verdict.reason:
        text = f"The page leads on to {url}, but {verdict.reason}. To have it judged, fetch that."
        raise MeshError(Code.DENIED, text)
    site = site_of(url)
    assert site
    return site


async def _addresses(site: Site, evaluator: Evaluator, remedy: str = "") -> list[Address]:
    """The site's addresses. Raises if a rule denies one, or one is private and not allowed.

    The name is looked up once, and only these are dialled: a second answer could differ.
    """
    try:
        found = await trio.socket.getaddrinfo(site.host, site.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise MeshError(Code.NOT_FOUND, f"{site.host} has no address. Check the name.") from None
    addresses = list(dict.fromkeys(plain_address(str(entry[4][0])) for entry in found))
    rules = [rule for rule in evaluator.rules if rule.site and rule.names("web_fetch")]
    if why := hosts.objection(site, [*map(str, addresses)], rules, remedy):
        raise MeshError(Code.DENIED, why)
    return addresses


async def _get(
    url: str, site: Site, addresses: list[Address], tls: "ssl.SSLContext"
) -> tuple["httpx2.Response", bytearray]:
    import httpx2

    for address in addresses:
        try:
            # A bare transport has no proxy, cookies or stored passwords, and follows nothing.
            async with httpx2.AsyncHTTPTransport(verify=tls) as transport:
                response = await transport.handle_async_request(_request(url, site, address))
                body = bytearray()
                async with aclosing(response):
                    if not response.has_redirect_location:
                        async for piece in response.aiter_bytes():
                            body += piece
                            if len(body) > _MAX_BYTES:
                                break
                return response, body
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            trouble = f"{site} cannot be reached: {root_cause(error) or 'no answer'}"
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            trouble = f"The fetch of {url} broke off: {str(error) or 'the connection closed'}"
            break
    raise MeshError(Code.FAILED, f"{trouble[:500].rstrip('.')}.")


def _request(url: str, site: Site, address: Address) -> "httpx2.Request":
    import httpx2

    asked = httpx2.URL(url.lstrip()).copy_with(host=str(address), port=site.port)
    headers = {
        "Host": str(Site(site.host, asked.port or 0)),
        "User-Agent": "meshd",
        "Accept": "text/html, text/*;q=0.9, */*;q=0.5",
        "Accept-Encoding": "gzip",
    }
    extensions = {"sni_hostname": site.host, "timeout": {"connect": _CONNECT_SECONDS}}
    return httpx2.Request("GET", asked, headers=headers, extensions=extensions)


async def _page(url: str, response: "httpx2.Response", body: bytearray) -> dict[str, Any]:
    from meshd_nodes.hand.tools.text.html_text import readable

    if not response.is_success:
        code = Code.NOT_FOUND if response.status_code in (404, 410) else Code.FAILED
        raise MeshError(code, f"{url} answered {response.status_code}.")
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()[:100]
    try:
        text = body[:_MAX_BYTES].decode(response.encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        raise MeshError(Code.INVALID, f"{url} is in a character set that is not known.") from None
    if "\0" in text or (kind.startswith(_NOT_TEXT) and not kind.endswith("+xml")):
        raise MeshError(Code.INVALID, f"{url} is not text ({kind}). Download it with a command.")
    title, text = "", text.encode(errors="replace").decode("utf-8-sig")
    if "html" in kind:
        title, text = await trio.to_thread.run_sync(readable, text, url, _MAX_CHARACTERS)
    return {
        "url": url,
        "title": title,
        "content": text[:_MAX_CHARACTERS],
        "truncated": len(body) > _MAX_BYTES or len(text) > _MAX_CHARACTERS,
    }
