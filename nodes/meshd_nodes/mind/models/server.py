"""HTTP with one model server: post a request, read its events, and explain a failure.

Importing this loads httpx2, and building a server loads the certificates. Both are slow enough to
belong on a thread.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any, Final

import httpx2
import trio

from meshd_nodes.mind.models.chat_format import CHAT
from meshd_nodes.mind.models.draft import Format, ReplyDraft
from meshd_nodes.mind.models.failures import (
    ErrorEvent,
    HungUp,
    Transient,
    quoted,
    refusal,
    with_images,
    wrong_url,
)
from meshd_nodes.mind.models.messages_format import MESSAGES
from meshd_nodes.mind.models.quirks import Quirks
from meshd_nodes.mind.models.records import ModelReply, Prompt, Usage
from meshd_nodes.mind.models.responses_format import RESPONSES
from meshd_nodes.mind.models.settings import SERVICES, ModelSettings, is_local
from meshd_protocol import RELEASE
from meshd_protocol.errors import Code, MeshError, root_cause

_CONNECT_SECONDS: Final = 10.0
_END_OF_BODY_SECONDS: Final = 0.1
_MAX_STREAM: Final = 256 * 2**20  # About a million tokens, in their events.
_OPENAI_ACCOUNT: Final = {
    "OpenAI-Organization": "OPENAI_ORG_ID",
    "OpenAI-Project": "OPENAI_PROJECT_ID",
}


class ModelServer:
    """A pool of connections to one base URL, for any number of requests at once.

    Every request through `http` carries `key`, which may be changed at any time. The owner closes
    `http`.
    """

    def __init__(self, provider: str, url: str) -> None:
        self.key = ""
        self._quirks = defaultdict[str, Quirks](Quirks)  # By the model's name.
        self.http = httpx2.AsyncClient(
            follow_redirects=False,  # The key and the conversation go to this URL only.
            trust_env=not is_local(url),  # A proxy cannot reach this machine's loopback.
            # SSL_CERT_FILE counts there too, though, and only where there is a certificate.
            verify=httpx2.create_ssl_context(trust_env=httpx2.URL(url).scheme == "https"),
            headers=_headers(provider, url),
            limits=httpx2.Limits(max_keepalive_connections=64, keepalive_expiry=60),
            event_hooks={"request": [self._authorise]},
        )

    async def attempt(
        self,
        settings: ModelSettings,
        prompt: Prompt,
        on_text: Callable[[str], object],
        on_void: Callable[[Usage], object],
    ) -> ModelReply:
        """Make one request, pass its text to `on_text` as it comes, and return the whole reply.

        Raises Transient, QuirkLearnt or Miswritten if another attempt may succeed, and otherwise a
        MeshError. Cancelling closes the connection at once. `on_void` gets the usage so far then.
        """
        draft = _format_of(settings).draft(settings.source, on_text)
        quirks = self._quirks[settings.name]
        if quirks.starts_in_thought:
            draft.expect_thought()
        try:
            return await self._request(settings, prompt, draft)
        except BaseException:
            on_void(draft.usage)
            raise
        finally:
            quirks.starts_in_thought |= draft.started_in_thought

    async def _request(
        self, settings: ModelSettings, prompt: Prompt, draft: ReplyDraft
    ) -> ModelReply:
        format = _format_of(settings)
        quirks = self._quirks[settings.name]
        body, tried = quirks.mend(format.body(settings, prompt)), quirks.known
        response = None
        try:
            async with self.http.stream(
                "POST",
                settings.base_url + format.path,
                content=body,
                headers={"Content-Type": "application/json"},
                timeout=httpx2.Timeout(settings.stall_seconds, connect=_CONNECT_SECONDS),
            ) as response:
                if not response.is_success:
                    said, wait = await _error_body(response), response.headers.get("retry-after")
                    quirks.learn(said, tried)
                    failure = refusal(settings, self.key, response.status_code, said, wait or "")
                    raise with_images(failure, response.status_code) if prompt.images else failure
                await _read_events(settings, response, draft)
            return draft.reply(prompt, len(body), settings.max_output)
        except httpx2.SSEError:
            raise MeshError(
                Code.TOO_LARGE,
                f"The reply of {settings.name} has no end. "
                "Set max_output in model.toml to bound it.",
            ) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            cause = quoted(root_cause(error), self.key).rstrip(".") or "no answer"
            raise Transient(f"it cannot be reached ({cause})") from None
        except httpx2.TimeoutException:
            raise Transient(f"it was silent for {settings.stall_seconds:g} seconds") from None
        except (httpx2.RequestError, OSError):
            if response is None:
                raise HungUp("it hung up") from None
            raise Transient("its reply was cut off") from None
        except ErrorEvent as error:
            quirks.learn(error.body, tried)
            failure = refusal(settings, self.key, 200, error.body)
            raise (with_images(failure, 200) if prompt.images else failure) from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Transient("its reply was not in the provider's format") from None

    async def _authorise(self, request: httpx2.Request) -> None:
        if self.key:
            request.headers["Authorization"] = f"Bearer {self.key}"


async def _error_body(response: httpx2.Response) -> object:
    with suppress(httpx2.RequestError):  # The status counts even if its body breaks off.
        await response.aread()
        return _json_or_text(response.text)
    return ""


def _format_of(settings: ModelSettings) -> Format:
    if settings.provider == "anthropic":
        return MESSAGES
    return RESPONSES if settings.uses_responses else CHAT


def _headers(provider: str, url: str) -> httpx2.Headers:
    """The headers of every request to `url`, but for the key.

    The variables are those of OpenAI's and Anthropic's own libraries. They may hold secrets, so
    each goes only to that company's own URL.
    """
    headers = httpx2.Headers({"Accept": "application/json", "User-Agent": f"meshd/{RELEASE}"})
    if provider == "anthropic":
        headers["anthropic-version"] = "2026-10-21"
        if url == SERVICES["anthropic"].url:
            headers.update(_custom_headers("ANTHROPIC_CUSTOM_HEADERS"))
    elif url == SERVICES["openai"].url:
        for header, variable in _OPENAI_ACCOUNT.items():
            if value := os.environ.get(variable):
                headers[header] = value
        headers.update(_custom_headers("OPENAI_CUSTOM_HEADERS"))
    return headers


def _custom_headers(variable: str) -> dict[str, str]:
    """The headers in an environment variable, which has a line `Name: value` for each."""
    lines = (line.partition(":") for line in os.environ.get(variable, "").split("\n"))
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


async def _read_events(
    settings: ModelSettings, response: httpx2.Response, draft: ReplyDraft
) -> None:
    """Give each event of the stream to `draft`. Raises SSEError only if the stream is too long."""
    kind = response.headers.get("content-type", "")
    if "html" in kind or "/json" in kind:
        raise wrong_url(settings, "its answer is not a stream of events")
    # httpx2 reads events only under this label, and not every server gives it.
    response.headers["content-type"] = "text/event-stream"
    events: Any = aiter(httpx2.EventSource(response, max_event_size=_MAX_STREAM))
    async with aclosing(events):  # On an error, trio finalises httpx2's inner generators.
        async for event in events:
            if event.data.startswith("[DONE]"):
                break
            if event.event == "error":
                raise ErrorEvent(_json_or_text(event.data))
            if event.data and event.event != "ping":
                value = event.json()
                if error := value.get("error"):
                    raise ErrorEvent(error)
                draft.read(value)
            if response.num_bytes_downloaded > _MAX_STREAM:
                raise httpx2.SSEError("The stream is too long.")
        # The connection serves another request only if this body is read to its end.
        with trio.move_on_after(_END_OF_BODY_SECONDS), suppress(httpx2.RequestError):
            async for _ in events:
                pass


def _json_or_text(text: str) -> Any:
    """A server words an error as JSON, and a proxy before it often as plain text."""
    try:
        return json.loads(text)
    except ValueError:
        return text
