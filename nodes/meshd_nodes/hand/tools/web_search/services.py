"""Asking a search service. No error quotes its answer, which could repeat the key."""

import html
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, NamedTuple

import httpx2
import trio

from meshd_nodes.hand.tools.web_search.settings import SearchSettings, ServiceName
from meshd_protocol.errors import Code, MeshError, root_cause
from meshd_protocol.text import well_formed
from meshd_protocol.tools import WebSearch
from meshd_protocol.urls import site_of

_SECONDS: Final = 30.0
_MAX_BYTES: Final = 2 * 2**20
_LONGEST_URL: Final = 2048
_LONGEST_TITLE: Final = 200
_LONGEST_SNIPPET: Final = 600
_NEW_KEY: Final = "The key may be wrong. Set it again there: meshd web-search set --service brave"
_CHECK_URL: Final = "Check that it runs at that address. To change it: meshd web-search set"


class Service(NamedTuple):
    """What differs between services."""

    parameters: Callable[[WebSearch], dict[str, str]]
    hits: Callable[[Any], Iterator[tuple[Any, Any, Any]]]  # The URL, title and snippet of each.
    advice: Mapping[int, str]  # By HTTP status.
    key_header: str = ""


def _searxng_parameters(asked: WebSearch) -> dict[str, str]:
    return {"q": asked.query, "format": "json"} | ({"time_range": asked.past} if asked.past else {})


def _searxng_hits(answer: Any) -> Iterator[tuple[Any, Any, Any]]:
    if not answer["results"] and (failed := len(answer.get("unresponsive_engines") or ())):
        text = f"SearXNG found nothing, but {failed} of its engines failed. Try again later."
        raise MeshError(Code.FAILED, text)
    for hit in answer["results"]:
        yield hit.get("url"), hit.get("title"), hit.get("content")


def _brave_parameters(asked: WebSearch) -> dict[str, str]:
    always = {"q": asked.query, "count": str(asked.limit), "result_filter": "web"}
    return always | ({"freshness": f"p{asked.past[0]}"} if asked.past else {})


def _brave_hits(answer: Any) -> Iterator[tuple[Any, Any, Any]]:
    if answer["type"] != "search":
        raise LookupError
    for hit in (answer.get("web") or {"results": ()})["results"]:  # With no hits it is left out.
        snippet = re.sub("</?strong>", "", hit.get("description") or "")
        yield hit.get("url"), hit.get("title"), html.unescape(snippet)


_SERVICES: Final[dict[ServiceName, Service]] = {
    "searxng": Service(
        _searxng_parameters,
        _searxng_hits,
        {
            403: "Add `json` to `formats` under `search:` in its settings.yml.",
            429: "Its limiter turns programs away. Add this device to `pass_ip` in limiter.toml.",
        },
    ),
    "brave": Service(
        _brave_parameters,
        _brave_hits,
        {
            **dict.fromkeys((401, 403, 422), _NEW_KEY),
            **dict.fromkeys((402, 429), "The plan's rate or quota is used up. Try again later."),
        },
        key_header="X-Subscription-Token",
    ),
}


async def search(
    settings: SearchSettings, asked: WebSearch, timeout: float | None = None
) -> list[dict[str, str]]:
    """At most `asked.limit` pages, each a bounded `url`, `title` and `snippet`, or a MeshError."""
    service, seconds = _SERVICES[settings.service], timeout or _SECONDS
    try:
        with trio.fail_after(seconds):
            body = await _get(settings, service, asked)
    except trio.TooSlowError:
        text = f"The search took over {seconds:g} seconds. A rule's `timeout` can allow more."
        raise MeshError(Code.TIMED_OUT, text) from None

    def clean(text: object, longest: int) -> str:
        line = " ".join(well_formed(text).split()) if isinstance(text, str) else ""
        return (line.replace(settings.key, "[key]") if settings.key else line)[:longest]

    try:
        return [
            {
                "url": clean(url, _LONGEST_URL),
                "title": clean(title, _LONGEST_TITLE),
                "snippet": clean(snippet, _LONGEST_SNIPPET),
            }
            for url, title, snippet in service.hits(json.loads(body))
            if isinstance(url, str) and len(url) <= _LONGEST_URL and site_of(url)
        ][: asked.limit]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _failure(settings, f"did not answer as {settings.service} does") from None


async def _get(settings: SearchSettings, service: Service, asked: WebSearch) -> bytearray:
    """The answer's body. No redirect is followed, so the key goes nowhere else."""
    headers = {"User-Agent": "meshd", "Accept": "application/json", "Accept-Encoding": "identity"}
    headers |= {service.key_header: settings.key} if service.key_header else {}
    query, body = service.parameters(asked), bytearray()
    try:
        async with (
            await trio.to_thread.run_sync(_client, settings, abandon_on_cancel=True) as http,
            http.stream("GET", settings.url, params=query, headers=headers) as response,
        ):
            if (status := response.status_code) != 200:
                usual = "Try again later." if status >= 500 else _CHECK_URL
                raise _failure(settings, f"answered {status}", service.advice.get(status, usual))
            async for piece in response.aiter_raw():
                body += piece
                if len(body) > _MAX_BYTES:
                    raise _failure(settings, f"sent over {_MAX_BYTES // 2**20} MiB")
    except httpx2.ConnectError as error:
        raise _failure(settings, f"cannot be reached: {root_cause(error):.200}") from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise _failure(settings, f"gave no whole answer ({type(error).__name__})") from None
    return body


def _client(settings: SearchSettings) -> httpx2.AsyncClient:
    """For a thread, since it reads the certificates. A proxy could not reach this loopback."""
    try:
        tls = httpx2.create_ssl_context()
        return httpx2.AsyncClient(
            verify=tls, trust_env=not settings.is_on_this_device, timeout=None
        )
    except (OSError, ValueError, ImportError, httpx2.InvalidURL):
        advice = "Check SSL_CERT_FILE there, and that HTTPS_PROXY is an http:// URL."
        raise _failure(settings, "cannot be asked", advice) from None


def _failure(settings: SearchSettings, what: str, advice: str = _CHECK_URL) -> MeshError:
    site = site_of(settings.url)
    return MeshError(Code.FAILED, f"The search service at {site} {what.rstrip('.')}. {advice}")
