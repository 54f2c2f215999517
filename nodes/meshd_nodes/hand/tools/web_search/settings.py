"""Which search service this Hand asks. The file holds a key, so it lies with the state."""

import json
import os
from contextlib import suppress
from ipaddress import ip_address
from typing import Final, Literal

from attrs import field, frozen

from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.urls import site_of
from meshd_protocol.wire.convert import require, structure, unstructure

ServiceName = Literal["searxng", "brave"]

_FILE: Final = "web-search.json"


@frozen
class SearchSettings:
    """A service, the URL that answers its searches, and the key that is sent only there."""

    service: ServiceName
    url: str
    key: str = field(default="", repr=False)

    def __attrs_post_init__(self) -> None:
        complaint = "must be like https://search.example.org, with no user or password"
        require(site_of(self.url), "url", complaint)
        is_key = self.key.isascii() and self.key.isprintable() and " " not in self.key
        require(is_key, "key", "holds a space or a character that no key has. Copy it again")
        is_private = self.url.lower().startswith("https:") or self.is_on_this_device
        require(is_private or not self.key, "url", "must be https, since the key is sent there")

    @property
    def is_on_this_device(self) -> bool:
        site = site_of(self.url)
        assert site
        with suppress(ValueError):
            return ip_address(site.host).is_loopback
        return site.host == "localhost"


def load(home: Home) -> SearchSettings | None:
    """None if no service is set. An error never quotes the file."""
    try:
        with open(home.path(_FILE), "rb") as file:
            return structure(json.load(file), SearchSettings)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, MeshError):
        text = f"{home.path(_FILE)} cannot be read. Make it anew there: meshd web-search set"
        raise MeshError(Code.BAD_CONFIG, text) from None


def is_set(home: Home) -> bool:
    return os.path.exists(home.path(_FILE))


def save(home: Home, settings: SearchSettings) -> None:
    try:
        home.create()
        replace_file(home.path(_FILE), json.dumps(unstructure(settings)).encode())
    except OSError as error:
        raise MeshError(Code.STORAGE, f"Cannot write {home.path(_FILE)}: {error}.") from None


def forget(home: Home) -> None:
    with suppress(FileNotFoundError):
        os.unlink(home.path(_FILE))
