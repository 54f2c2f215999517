"""Asking a model, with bounded retries."""

import os
import random
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

import trio
from attrs import evolve

from meshd_nodes import proxies
from meshd_nodes.home import Home
from meshd_nodes.mind.models.encoding import withhold_reasoning
from meshd_nodes.mind.models.failures import (
    HungUp,
    ImagesSuspected,
    RateLimited,
    ReasoningRefused,
    Transient,
    wrong_key,
)
from meshd_nodes.mind.models.images import ImageSender
from meshd_nodes.mind.models.keys import KEYED_URLS, key_for
from meshd_nodes.mind.models.markup import Miswritten
from meshd_nodes.mind.models.model_file import load_all, load_settings
from meshd_nodes.mind.models.quirks import QuirkLearnt
from meshd_nodes.mind.models.records import (
    ContextOverflow,
    Message,
    ModelReply,
    Prompt,
    ToolSpec,
    Usage,
)
from meshd_nodes.mind.models.settings import ModelSettings
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.model_schemas import portable
from meshd_protocol.text import NEXT_TRY

if TYPE_CHECKING:
    from meshd_nodes.mind.models.server import ModelServer

_FIRST_PAUSE: Final = 0.5
_RATE_PAUSES: Final = 10  # Times as long, since most limits are for a minute.
_LONGEST_PAUSE: Final = 120.0
_CORRECTION: Final = (
    "[meshd] That reply has a tool call as text, so nothing ran. If you meant to call the tool, "
    "call it now, with valid JSON and no code block. If it was your answer, give it again."
)


class Models:
    """Sends prompts to models, many at once, and keeps the connections. A daemon has one."""

    def __init__(self, home: Home, keys: dict[str, str] | None = None) -> None:
        """With `keys`, by URL, it tries those and this process's proxies, not the stored ones."""
        self._follows_proxies = keys is None
        self._home = home
        self._keys = keys or {}
        self._servers: dict[tuple[str, ...], ModelServer] = {}
        self._loading = trio.Lock()
        self._images = ImageSender()

    def settings(self, label: str = "") -> ModelSettings:
        """The model of that name in `model.toml`, or the default. Raises if there is none."""
        return load_settings(self._home, label)

    def listed(self) -> list[ModelSettings]:
        """All the models in `model.toml`, the default first."""
        return load_all(self._home)

    def beside(self, model: ModelSettings, name: str) -> ModelSettings:
        """The model that is set under `name`, or else the one of that name at `model`'s server."""
        if name in ("", model.label):
            return model
        if any(each.label == name for each in self.listed()):
            return self.settings(name)
        return evolve(model, name=name, alias=name, price=None)

    async def reply(
        self,
        settings: ModelSettings,
        prompt: Prompt,
        on_text: Callable[[str], object] = lambda _: None,
        on_retry: Callable[[str], object] = lambda _: None,
        on_void: Callable[[Usage], object] = lambda _: None,
    ) -> ModelReply:
        """Stream one reply's text to `on_text`, and return the whole of it.

        `on_retry` gets the reason for another attempt: all text so far is void. Before that,
        `on_void` gets what the server counted for a reply that is not returned. Raises
        ContextOverflow, or another MeshError of one line. Cancelling closes the request.
        """
        ask = partial(self._reply, on_text, on_retry, on_void)
        return await self._images.send(settings, prompt, ask, on_retry)

    async def _reply(
        self,
        on_text: Callable[[str], object],
        on_retry: Callable[[str], object],
        on_void: Callable[[Usage], object],
        settings: ModelSettings,
        prompt: Prompt,
    ) -> ModelReply:
        server = await self.server(settings)
        tools = [ToolSpec(it.name, *portable(it.description, it.schema)) for it in prompt.tools]
        prompt = evolve(prompt, tools=tools if settings.tools else ())
        attempts, redialled = 0, False
        while True:
            try:
                reply = await server.attempt(settings, prompt, on_text, on_void)
                break
            except QuirkLearnt:
                continue
            except ReasoningRefused:
                if not withhold_reasoning(prompt.messages):
                    raise
            except Miswritten as mistake:
                on_retry(f"{mistake}.")
                again = Message("assistant", mistake.text), Message("user", _CORRECTION)
                prompt = evolve(prompt, messages=[*prompt.messages, *again], is_correction=True)
            except Transient as trouble:
                if isinstance(trouble, HungUp) and not redialled:
                    redialled = True
                    continue
                attempts += 1
                if trouble.may_be_images and attempts >= settings.attempts:
                    raise ImagesSuspected(Code.MODEL, f"Each time, {trouble}.") from None
                pause = _pause(settings, attempts, trouble)
                on_retry(f"{trouble}. {NEXT_TRY} {pause:.1f} s.")
                await trio.sleep(pause)
        if _was_shortened(settings, prompt, reply.usage.input):
            text = f"The conversation is too long for {settings.name}: its server left some out."
            on_void(reply.usage)
            on_retry(text)
            raise ContextOverflow(text, settings.window)
        return reply

    async def server(self, settings: ModelSettings) -> "ModelServer":
        """The server of these settings, with its current key. Nothing is sent to it yet."""
        url = settings.base_url
        key = self._keys.get(url) or key_for(self._home, url)
        if not key and url in KEYED_URLS:
            raise wrong_key(settings, key)
        if self._follows_proxies:
            proxies.adopt(self._home)
        place = (settings.provider, url, *map("=".join, proxies.among(os.environ).items()))
        if place not in self._servers:
            async with self._loading:
                if place not in self._servers:
                    self._servers[place] = await trio.to_thread.run_sync(
                        _load, settings.provider, url, abandon_on_cancel=True
                    )
        self._servers[place].key = key
        return self._servers[place]

    async def aclose(self) -> None:
        while self._servers:
            await self._servers.popitem()[1].http.aclose()


def _load(provider: str, url: str) -> "ModelServer":
    """Import the HTTP library and build a server. It blocks, so it runs on a thread."""
    from httpx2 import InvalidURL

    from meshd_nodes.mind.models.server import ModelServer

    try:
        return ModelServer(provider, url)
    except (ImportError, OSError, ValueError, InvalidURL) as error:
        # The error's own text is left out: a proxy's URL may hold a password.
        raise MeshError(
            Code.MODEL,
            f"Cannot set up a connection to {url} ({type(error).__name__}). Check that URL, "
            "SSL_CERT_FILE, and that HTTPS_PROXY, HTTP_PROXY and ALL_PROXY are http:// URLs.",
        ) from None


def _was_shortened(settings: ModelSettings, prompt: Prompt, counted: int) -> bool:
    """Whether the server counted so few tokens that it must have dropped a part, as Ollama does."""
    if settings.base_url in KEYED_URLS:
        return False
    size = sum(message.size for message in prompt.messages)
    # A token is about four characters. Six leaves room for text that packs well.
    return size > 4 * settings.window and size > 6 * counted


def _pause(settings: ModelSettings, attempt: int, trouble: Transient) -> float:
    """How long to wait before the next attempt. Raises if there is to be none."""
    if trouble.wait is not None and trouble.wait > _LONGEST_PAUSE:
        remedy = f"It asks for a wait of {trouble.wait / 60:.0f} minutes."
    elif attempt >= settings.attempts and isinstance(trouble, RateLimited):
        remedy = "Try again later, raise the limit with the provider, or choose another model."
    elif attempt >= settings.attempts:
        remedy = "Check that it is running and try again, or choose another model."
    elif trouble.wait is not None:
        return trouble.wait
    else:
        first = _FIRST_PAUSE * (_RATE_PAUSES if isinstance(trouble, RateLimited) else 1)
        longest = min(_LONGEST_PAUSE, first * 2.0 ** min(attempt - 1, 10))
        return longest * random.uniform(0.75, 1)
    text = f"No reply from {settings.name} at {settings.base_url}: {trouble}. {remedy}"
    raise MeshError(Code.MODEL, text) from None
