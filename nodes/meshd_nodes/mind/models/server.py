"""One model server, reached through its maker's SDK. Importing and building this is slow."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Final

import httpx2

from meshd_nodes.mind.models import chat_format, messages_format, responses_format
from meshd_nodes.mind.models.draft import ReplyDraft
from meshd_nodes.mind.models.failures import HungUp, Reported, Transient, quoted, refusal, wrong_url
from meshd_nodes.mind.models.records import ModelReply, Prompt
from meshd_nodes.mind.models.settings import SERVICES, ModelSettings, is_local
from meshd_protocol.errors import Code, MeshError, root_cause

_CONNECT_SECONDS: Final = 10.0
_MAX_STREAM: Final = 256 * 2**20  # About a million tokens, in their events.
_HARMLESS_HEADERS: Final = {
    *("host", "user-agent", "accept", "accept-encoding", "content-type", "content-length"),
    "anthropic-version",
}


class ModelServer:
    def __init__(self, provider: str, url: str) -> None:
        self.key = ""
        self._is_anthropic = provider == "anthropic"
        maker = "anthropic" if self._is_anthropic else "openai"
        self._is_makers = url == SERVICES[maker].url
        self.http = httpx2.AsyncClient(
            follow_redirects=False,  # The key and the conversation go to this URL only.
            trust_env=not is_local(url),  # A proxy cannot reach this machine's loopback.
            # SSL_CERT_FILE counts there too, though, and only where there is a certificate.
            verify=httpx2.create_ssl_context(trust_env=httpx2.URL(url).scheme == "https"),
            headers={"anthropic-version": "2023-06-01"} if self._is_anthropic else {},
            limits=httpx2.Limits(max_keepalive_connections=64, keepalive_expiry=60),
            event_hooks={"request": [self._authorise]},
        )
        self._sdk: Any = import_module(maker)
        client = self._sdk.AsyncAnthropic if self._is_anthropic else self._sdk.AsyncOpenAI
        # Given no key, an SDK looks for one. Its retries would not cover a stream that breaks.
        self._client = client(api_key="-", base_url=url, max_retries=0, http_client=self.http)

    async def attempt(
        self, settings: ModelSettings, prompt: Prompt, on_text: Callable[[str], object]
    ) -> ModelReply:
        """One request. May raise Transient."""
        openai_format = responses_format if settings.uses_responses else chat_format
        wire = messages_format if self._is_anthropic else openai_format
        body = wire.body(settings, prompt)
        draft: ReplyDraft = wire.Reader(settings.source, on_text)
        response = None
        try:
            async with await self._client.post(
                wire.PATH,
                content=body,
                options={
                    "headers": {"Content-Type": "application/json"},
                    "timeout": httpx2.Timeout(settings.stall_seconds, connect=_CONNECT_SECONDS),
                },
                cast_to=object,  # Plain values: building the SDK's records is slow.
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            ) as stream:
                response = stream.response
                if "html" in (kind := response.headers.get("content-type", "")) or "/json" in kind:
                    raise wrong_url(settings, "its answer is not a stream of events")
                async for event in stream:
                    draft.read(event)
                    if response.num_bytes_downloaded > _MAX_STREAM:
                        raise MeshError(
                            Code.TOO_LARGE,
                            f"The reply of {settings.name} has no end. "
                            "Set max_output in model.toml to bound it.",
                        )
            return draft.reply(prompt, len(body), settings.max_output)
        except (self._sdk.APIError, httpx2.RequestError, OSError) as error:
            raise self._explain(settings, error, response is not None) from None
        except Reported as error:
            raise refusal(settings, self.key, 200, error.args[0]) from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Transient("its reply was not in the provider's format") from None

    async def _authorise(self, request: httpx2.Request) -> None:
        if not self._is_makers:  # An SDK adds headers from the environment, which may be secret.
            for name in set(request.headers) - _HARMLESS_HEADERS:
                del request.headers[name]
        if self.key:
            request.headers["Authorization"] = f"Bearer {self.key}"

    def _explain(self, settings: ModelSettings, error: Any, answered: bool) -> Exception:
        if isinstance(error, self._sdk.APIStatusError):
            wait = error.response.headers.get("retry-after", "")
            return refusal(settings, self.key, error.status_code, error.body, wait)
        if isinstance(error, self._sdk.APIConnectionError):
            error = error.__cause__
        elif isinstance(error, self._sdk.APIError):
            return refusal(settings, self.key, 200, error.body)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            cause = quoted(root_cause(error), self.key).rstrip(".") or "no answer"
            return Transient(f"it cannot be reached ({cause})")
        if isinstance(error, httpx2.TimeoutException):
            return Transient(f"it was silent for {settings.stall_seconds:g} seconds")
        return Transient("its reply was cut off") if answered else HungUp("it hung up")
