"""API keys. Each belongs to one URL, and is sent to no other."""

import os
from typing import Final

from attrs import Factory, field, frozen

from meshd_nodes.home import Home
from meshd_nodes.mind.models.settings import SERVICES, HostedService
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError

KEYED_URLS: Final = {service.url for service in SERVICES.values()}


@frozen
class _KeysFile:
    keys: dict[str, str] = field(default=Factory(dict), repr=False)


def _file(home: Home) -> TomlFile[_KeysFile]:
    # With the state, not the settings, which people publish with their dotfiles.
    return TomlFile(home.path("keys.toml"), _KeysFile, Code.BAD_CONFIG)


def variables() -> dict[str, HostedService]:
    """The services whose key is in the environment, by URL."""
    found = {}
    for service in SERVICES.values():
        if os.environ.get(service.variable):
            # By convention, with OPENAI_BASE_URL set, OPENAI_API_KEY is that server's key.
            moved = os.environ.get(service.variable.replace("API_KEY", "BASE_URL"), "").rstrip("/")
            found[moved or service.url] = service
    return found


def checked(key: str) -> str:
    """The key without white space around it. Raises a MeshError if it cannot be a key."""
    key = key.strip()
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise MeshError(
            Code.INVALID, "The key holds a space or a character that no key has. Copy it again."
        )
    return key


def environment_key(url: str) -> str:
    return checked(os.environ[service.variable]) if (service := variables().get(url)) else ""


def stored_key(home: Home, url: str) -> str:
    file = _file(home)
    return checked(file.parse(file.text() or "").keys.get(url, ""))


def key_for(home: Home, url: str) -> str:
    """The key of `url`, or "". A stored key comes first: it can change while the daemon runs."""
    return stored_key(home, url) or environment_key(url)


def store_key(home: Home, url: str, key: str) -> None:
    _file(home).edit(lambda document: document.setdefault("keys", {}).update({url: key}))
