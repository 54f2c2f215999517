"""`model.toml`: which model the Mind uses. It holds no key."""

import os
import shlex
from typing import Final, Literal, NamedTuple
from urllib.parse import urlsplit

from attrs import frozen

from meshd_nodes.home import Home
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import require

Provider = Literal["openai", "anthropic", "gemini"]
NO_MODEL: Final = "No model is set. To choose one, run: meshd model set"


class HostedService(NamedTuple):
    """A public service that meshd knows by name."""

    provider: Provider
    url: str
    variable: str  # Holds the key, which goes to this URL and no other.


SERVICES: Final = {
    "openai": HostedService("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": HostedService("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "gemini": HostedService(
        "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"
    ),
    "openrouter": HostedService("openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
}


@frozen
class ModelSettings:
    """The contents of `model.toml`. They are also stored with each input to a conversation."""

    provider: Provider
    name: str
    url: str = ""  # Empty for the provider's own.
    window: int = 32768  # Tokens, of the prompt and the reply together.
    max_output: int = 0  # Tokens in one reply. 0 leaves it to the server.
    tools: bool = True  # False: the server drops or refuses tools, so none are sent.
    thinking: bool = False  # Ask for Anthropic's adaptive thinking.
    responses: bool = False  # Use the Responses API at `url`, as at OpenAI's own.
    attempts: int = 5
    stall_seconds: float = 300.0

    def __attrs_post_init__(self) -> None:
        require(self.name.strip(), "name", "must name a model")
        require(
            not self.url or _is_plain_url(self.url),
            "url",
            "must look like http://HOST:PORT/v1, with no password, '?' or '#'",
        )
        require(self.max_output >= 0, "max_output", "cannot be below 0")
        for name in ("window", "attempts", "stall_seconds"):
            require(getattr(self, name) > 0, name, "must be above 0")

    @property
    def base_url(self) -> str:
        return self.url.rstrip("/") or SERVICES[self.provider].url

    @property
    def source(self) -> str:
        """Names the format, server and model. Reasoning goes back only to the same source."""
        return (
            f"{'responses' if self.uses_responses else self.provider} {self.base_url} {self.name}"
        )

    @property
    def uses_responses(self) -> bool:
        own = self.base_url == SERVICES["openai"].url
        return self.provider == "openai" and (own or self.responses)

    @property
    def command(self) -> str:
        """The command line that sets this model."""
        return set_command(self.provider, self.url, self.name)


def set_command(provider: str, url: str, name: str) -> str:
    given = {"--provider": provider, "--url": url, "--name": name}
    return shlex.join(["meshd", "model", "set", *(w for o in given.items() if o[1] for w in o)])


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        located = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(located) and url.isprintable() and not set(url) & set("@?# ")


def model_toml(home: Home) -> TomlFile[ModelSettings]:
    return TomlFile(os.path.join(home.settings, "model.toml"), ModelSettings, Code.BAD_CONFIG)


def load_settings(home: Home) -> ModelSettings:
    file = model_toml(home)
    if not (text := file.text()):
        raise MeshError(Code.NO_MODEL, NO_MODEL)
    return file.parse(text)
