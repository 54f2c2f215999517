"""The proxy behind which the Hand itself sits, if any."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from meshd_nodes.hand.network.requests import Request, authorization
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.urls import Site


class Upstream(NamedTuple):
    site: Site
    headers: list[bytes]  # Its password, which no command sees.


def upstream_for(request: Request, variables: Mapping[str, str]) -> Upstream | None:
    """The proxy that the owner's `variables` name for a request. None to connect directly."""

    def setting(name: str) -> str:
        return variables.get(f"{name}_proxy") or variables.get(f"{name.upper()}_PROXY", "")

    url = setting("https" if request.is_tunnel else "http") or setting("all")
    site = request.site
    if not url or site.is_loopback or proxy_bypass_environment(str(site), {"no": setting("no")}):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            login = (unquote(parts.username or ""), unquote(parts.password or ""))
            headers = [authorization(*login)] if any(login) else []
            return Upstream(Site(parts.hostname, parts.port or 80), headers)
    raise MeshError(
        Code.FAILED,
        "This device's own proxy is not an http:// one, so single hosts cannot be reached through "
        "it. Run the command with network=true.",
    )
