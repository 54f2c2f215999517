"""Which search service this Hand asks. The file holds a key, so it lies with the state."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Final, Literal

from attrs import field, frozen

from meshd_nodes.settings.secret_file import SecretFile
from meshd_protocol.urls import site_of
from meshd_protocol.wire.convert import require

ServiceName = Literal["searxng", "brave"]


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


SEARCH_FILE: Final = SecretFile("web-search.json", SearchSettings, "meshd web-search set")
