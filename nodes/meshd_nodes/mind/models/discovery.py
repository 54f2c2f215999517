"""What servers say about themselves: which run here, their models, and a model's window."""

from typing import Any, Final
from urllib.parse import quote

import httpx2
import trio
from attrs import evolve, frozen

from meshd_nodes.home import Home
from meshd_nodes.mind.models.failures import wrong_key, wrong_url
from meshd_nodes.mind.models.keys import KEYED_URLS, stored_key, variables
from meshd_nodes.mind.models.server import ModelServer
from meshd_nodes.mind.models.settings import SERVICES, ModelSettings, Provider
from meshd_protocol.errors import Code, MeshError

_USUAL_PORTS: Final = {11434: "Ollama", 8080: "llama-server", 1234: "LM Studio", 8000: "vLLM"}
_PAGE_SECONDS: Final = 30.0  # For a server to answer a question about itself.
_PAUSES: Final = (0, 0, 0.5, 2)  # Before each try.
_LOCAL_PORT_SECONDS: Final = 2.0
_WINDOW_NAMES: Final = ("max_model_len", "context_length", "context_window")


@frozen
class ModelOffer:
    """A model or a service that `meshd model set` found, and suggests."""

    provider: Provider
    url: str
    name: str  # Empty for a service, which is not contacted until it is chosen.
    found: str  # How it was found, in words for a person.


async def offers(home: Home) -> list[ModelOffer]:
    """The models of servers on this machine's usual ports, and the services that have a key."""
    local: dict[int, list[ModelOffer]] = {port: [] for port in _USUAL_PORTS}

    async def look(http: httpx2.AsyncClient, port: int) -> None:
        url = f"http://127.0.0.1:{port}/v1"
        with trio.move_on_after(_LOCAL_PORT_SECONDS):
            for name in _names(await _get(http, f"{url}/models")):
                local[port].append(ModelOffer("openai", url, name, f"{_USUAL_PORTS[port]}'s port"))

    async with httpx2.AsyncClient(trust_env=False) as http, trio.open_nursery() as nursery:
        for port in _USUAL_PORTS:
            nursery.start_soon(look, http, port)
    keyed = {s.url: (s, "stored key") for s in SERVICES.values() if stored_key(home, s.url)}
    keyed |= {url: (service, service.variable) for url, service in variables().items()}
    services = [ModelOffer(service.provider, url, "", how) for url, (service, how) in keyed.items()]
    return [*(offer for found in local.values() for offer in found), *services]


async def model_names(server: ModelServer, settings: ModelSettings) -> list[str]:
    """The models that the server lists. Raises a MeshError if the URL or the key is wrong."""
    url = settings.base_url
    path = "/v1/models?limit=1000" if settings.provider == "anthropic" else "/models"
    try:
        response = await server.http.get(url + path, timeout=_PAGE_SECONDS)
    except httpx2.RequestError:
        text = f"{url} cannot be reached. Start the server, or check the URL."
        raise MeshError(Code.MODEL, text) from None
    if response.status_code in (400, 401, 403):
        raise wrong_key(settings, server.key)
    if not isinstance(listing := _json(response), dict):
        raise wrong_url(settings, "it has no list of models")
    return _names(listing)


async def described(server: ModelServer, settings: ModelSettings) -> tuple[ModelSettings, bool]:
    """The settings with what the server tells of the model, and whether that holds its window."""
    url, name = settings.base_url, settings.name
    if settings.provider == "anthropic":
        facts = await _get(server.http, f"{url}/v1/models/{quote(name, safe='')}")
        most = min(_count(facts, "max_tokens"), 32_000)
        adaptive = _at(facts, "capabilities", "thinking", "types", "adaptive", "supported")
        settings = evolve(settings, max_output=settings.max_output or most, thinking=bool(adaptive))
        if window := _count(facts, "max_input_tokens"):
            return evolve(settings, window=window), True
    window = await _window(server.http, url, name)
    return evolve(settings, window=window or settings.window), bool(window)


async def _window(http: httpx2.AsyncClient, url: str, name: str) -> int:
    """The model's window in tokens, or 0 if the server does not report it."""
    # Where to ask, the list in the answer, and the names that its entries have for the window.
    lists: list[tuple[str, str, tuple[str, ...]]] = []
    if url not in KEYED_URLS:
        # The window that a model was loaded with is often far below what it could have.
        root = url.removesuffix("/v1")
        props = await _get(http, f"{root}/props?model={quote(name)}")  # llama-server.
        if window := _count(props, "default_generation_settings", "n_ctx"):
            return window
        lists.append((f"{root}/api/ps", "models", ("context_length",)))  # Ollama.
        lists.append((f"{root}/api/v0/models", "data", ("loaded_context_length",)))  # LM Studio.
    for page, listed, fields in (*lists, (f"{url}/models", "data", _WINDOW_NAMES)):
        for entry in _entries(await _get(http, page), listed):
            is_it = (entry.get("id") or entry.get("name")) in (name, f"{name}:latest")
            if is_it and (window := max(_count(entry, field) for field in fields)):
                return window
    return 0


async def _get(http: httpx2.AsyncClient, url: str) -> Any:
    """The JSON at `url`, or None if the server does not answer with any.

    A busy server is slow, answers 503, or has just closed the connection that was kept open.
    """
    with trio.move_on_after(_PAGE_SECONDS):
        for pause in _PAUSES:
            await trio.sleep(pause)
            try:
                response = await http.get(url, timeout=_PAGE_SECONDS)
            except httpx2.ConnectError:
                break
            except httpx2.RequestError:
                continue
            if response.status_code != 503:
                return _json(response)
    return None


def _json(response: httpx2.Response) -> Any:
    try:
        return response.json() if response.is_success else None
    except ValueError:
        return None


def _names(listing: Any) -> list[str]:
    names = (entry.get("id") for entry in _entries(listing, "data"))
    return [name for name in names if isinstance(name, str) and name and "embed" not in name]


def _entries(value: Any, key: str) -> list[dict[str, Any]]:
    entries = _at(value, key)
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _count(value: Any, *path: str) -> int:
    found = _at(value, *path)
    return max(found, 0) if isinstance(found, int) else 0


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
