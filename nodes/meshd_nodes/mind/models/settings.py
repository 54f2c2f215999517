"""What is known of one model: where it is, its limits and its price."""

import math
import shlex
from typing import Final, Literal, NamedTuple
from urllib.parse import urlsplit

from attrs import astuple, frozen

from meshd_nodes.mind.models.records import Usage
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
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float | None = None  # Input that is read from the cache, if that costs less.
    cache_write: float | None = None

    def __attrs_post_init__(self) -> None:
        figures = (each for each in astuple(self) if each is not None)
        require(all(0 <= each < math.inf for each in figures), "price", "must be 0 or more")

    def of(self, usage: Usage) -> float:
        special = ((usage.cached, self.cached), (usage.written, self.cache_write))
        extra = sum(tokens * (rate - self.input) for tokens, rate in special if rate is not None)
        return (usage.input * self.input + usage.output * self.output + extra) / 1e6


@frozen
class ModelSettings:
    """One model in `model.toml`. They are also stored with each input to a conversation."""

    provider: Provider
    name: str
    url: str = ""  # Empty for the provider's own.
    window: int = 32768  # Tokens, of the prompt and the reply together.
    max_output: int = 0  # Tokens in one reply. 0 leaves it to the server.
    tools: bool = True  # False: the server drops or refuses tools, so none are sent.
    images: bool = True  # False: the model takes none, and is told of each in words.
    thinking: bool = False  # Ask for Anthropic's adaptive thinking.
    responses: bool = False  # Use the Responses API at `url`, as at OpenAI's own.
    attempts: int = 5
    stall_seconds: float = 300.0
    alias: str = ""  # What people call it, if not `name`.
    price: Price | None = None

    def __attrs_post_init__(self) -> None:
        require(self.name.strip(), "name", "must name a model")
        require(self.alias == self.alias.strip(), "alias", "cannot begin or end with a space")
        require(
            not self.url or _is_plain_url(self.url),
            "url",
            "must look like http://HOST:PORT/v1, with no password, '?' or '#'",
        )
        require(self.max_output >= 0, "max_output", "cannot be below 0")
        for name in ("window", "attempts", "stall_seconds"):
            require(getattr(self, name) > 0, name, "must be above 0")

    @property
    def label(self) -> str:
        """The name by which it is chosen."""
        return self.alias or self.name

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
        """The command line that sets this model again. With an alias, it leaves the default."""
        verb = "add" if self.alias else "set"
        return model_command(verb, self.provider, self.url, self.name, self.alias)


def model_command(verb: str, provider: str, url: str, name: str, alias: str = "") -> str:
    given = {"--provider": provider, "--url": url, "--name": name, "--as": alias}
    options = (word for option in given.items() if option[1] for word in option)
    return shlex.join(["meshd", "model", verb, *options])


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        located = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(located) and url.isprintable() and not set(url) & set("@?# ")
