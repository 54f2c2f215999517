"""Turning the options of `meshd model set` into settings."""

import re
from typing import Final

from attrs import evolve

from meshd_nodes.home import Home
from meshd_nodes.mind.models.model_file import load_all
from meshd_nodes.mind.models.settings import SERVICES, ModelSettings, Provider
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import ShapeError

UNNAMED: Final = "MODEL"
# For a service that does not report a window: the least that its current models have.
_WINDOWS: Final = {
    SERVICES["openai"].url: 128_000,
    SERVICES["anthropic"].url: 200_000,
    SERVICES["gemini"].url: 128_000,
}


def proposed(
    home: Home, provider: Provider | None, url: str, name: str, alias: str = ""
) -> ModelSettings:
    """The settings that these options ask for.

    With neither provider nor URL, the server is that of the model called `alias`, or the default's.
    """
    models, alias = load_all(home), alias.strip()
    models.sort(key=lambda each: each.label != alias)
    current = models[0] if models else None
    if not (provider or url):
        if not current:
            raise MeshError(Code.USAGE, "Say where the model is, with --provider or --url.")
        provider, url, name = current.provider, current.url, name or current.name
    hosts = {service.url.split("/")[2]: service.provider for service in SERVICES.values()}
    provider = provider or next((hosts[part] for part in url.split("/") if part in hosts), "openai")
    try:
        settings = ModelSettings(provider, name.strip() or UNNAMED, tidy(url.strip(), provider))
    except ShapeError as error:
        raise MeshError(Code.USAGE, error.message) from None
    for known in models:
        if (known.base_url, known.name) == (settings.base_url, settings.name):
            return evolve(known, provider=provider, alias=alias or known.alias)
    if current:
        settings = evolve(settings, attempts=current.attempts, stall_seconds=current.stall_seconds)
    return evolve(settings, alias=alias, window=_WINDOWS.get(settings.base_url, settings.window))


def tidy(url: str, provider: Provider) -> str:
    """The base URL, from a bare address or the URL of one request. Empty for the provider's own."""
    if not url:
        return ""
    if "://" not in url:
        url = f"http{'' if re.match(r'[^/]*:[0-9]', url) else 's'}://{url}"
    url = re.sub(r"/(chat/completions|responses|messages|models)$", "", url.rstrip("/"))
    if provider == "anthropic":
        url = url.removesuffix("/v1")
    elif url.count("/") == 2:
        known = (each.url for each in SERVICES.values() if each.url.startswith(f"{url}/"))
        url = next(known, f"{url}/v1")
    return "" if url == SERVICES[provider].url else url
