"""`web-search`: which service this device's `web_search` tool asks."""

import sys
from typing import Final

import click

from meshd.cli.terminal import output
from meshd.launch import keep_proxies
from meshd_nodes.hand.tools.web_search.settings import SEARCH_FILE, SearchSettings, ServiceName
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.tools import WebSearch

_BRAVE: Final = "https://api.search.brave.com/res/v1/web"
_HOW: Final = "Give a SearXNG's address with --url, or use --service brave."


@click.group("web-search")
@output.json_option
def web_search() -> None:
    """Choose the service with which this device searches the web."""


@web_search.command("set")
@click.option("--url", help="The address of a SearXNG, such as http://localhost:8888.")
@click.option(
    "--service",
    type=click.Choice(["searxng", "brave"]),
    default="searxng",
    help="Brave's key is asked for, or read from stdin.",
)
@output.json_option
def choose(url: str | None, service: ServiceName) -> None:
    """Try a service with one search, and use it from now on."""
    import trio

    from meshd_nodes.hand.tools.web_search.services import search

    if not (url or service == "brave"):
        raise MeshError(Code.USAGE, _HOW)
    url = (url or _BRAVE).strip().partition("#")[0].partition("?")[0].rstrip("/")
    url = ("" if "://" in url else "http://") + url.removesuffix("/search") + "/search"
    settings = SearchSettings(service, url, _key() if service == "brave" else "")
    trio.run(search, settings, WebSearch("weather", limit=1))
    home = Home()
    SEARCH_FILE.save(home, settings)
    keep_proxies(home)  # The daemon must reach the service as this command did.
    _show(settings, "\nTo let a device use it: meshd policy allow PEER --tool web_search")


@web_search.command()
@output.json_option
def show() -> None:
    """Show the service. Exits with 1 if none is set."""
    if not (settings := SEARCH_FILE.load(Home())):
        raise MeshError(Code.NOT_FOUND, "No search service is set. See: meshd web-search set -h")
    _show(settings)


@web_search.command()
@output.json_option
def off() -> None:
    """Forget the service, and delete its key."""
    SEARCH_FILE.forget(Home())
    output.show({}, "No search service is set now.")


def _key() -> str:
    if sys.stdin.isatty():
        key: str = click.prompt("API key (not shown)", hide_input=True, err=True)
    else:
        key = sys.stdin.buffer.read(4096).decode("utf-8-sig", "replace")
    if not key.strip():
        raise MeshError(Code.USAGE, "Brave needs a key, but stdin is empty. Pipe the key in.")
    return key.strip()


def _show(settings: SearchSettings, more: str = "") -> None:
    facts = {"service": settings.service, "url": settings.url}
    output.show(facts, f"This device searches with {settings.service} at {settings.url}{more}")
