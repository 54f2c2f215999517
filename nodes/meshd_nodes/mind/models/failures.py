"""What a server's refusal means, and what a person can do about it."""

import json
import re
import time
from contextlib import suppress
from typing import Final

from meshd_nodes.mind.models.records import ContextOverflow
from meshd_nodes.mind.models.settings import ModelSettings
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

_OVERFLOW: Final = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum model length"
    r"|exceeds the maximum number of tokens|maximum prompt length",
    re.IGNORECASE,
)
_WINDOW: Final = re.compile(
    r'(?:"n_ctx": |n_ctx: |context length (?:is|of)(?: only)? |tokens > |tokens allowed \(?'
    r"|model length of |configured limit of )(\d+)"
)
_NO_CREDIT: Final = re.compile(r"insufficient_quota|credit balance")
_WRONG_KEY: Final = re.compile(r"API_KEY_INVALID|valid API key|API key (not valid|expired)")
_WRONG_NAME: Final = re.compile(
    r"model_not_found|not a valid model|invalid model|model.{0,200}(not found|does not exist)",
    re.IGNORECASE,
)
_NO_TOOLS: Final = re.compile(
    r"not support tool|support tool use|tools.{0,100} not supported|requires --(jinja|enable-auto)",
    re.IGNORECASE,
)
_STALE_REASONING: Final = re.compile(
    r"(invalid|corrupt).{0,40}signature|thinking.{0,200}(modified|different conversation)"
    r"|invalid_encrypted_content|provided without its required",
    re.IGNORECASE,
)
_RATE_LIMIT: Final = re.compile(
    r"rate[ _]limit|RESOURCE_EXHAUSTED|too many requests", re.IGNORECASE
)
_NEVER_FITS: Final = re.compile(r"Request too large.{0,200}?Limit (\d+), Requested")  # In a minute.
_UNITS: Final = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN: Final = rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})"
_WAIT: Final = re.compile(
    rf"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:{_SPAN})+)", re.IGNORECASE
)


class Transient(Exception):
    """Another attempt may succeed. `wait` is the pause that the server asked for."""

    may_be_images = False  # Some servers simply crash on one.

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class RateLimited(Transient):
    """The server is well, but this account has asked too much of it for now."""


class HungUp(Transient):
    """No answer at all, as when the server had just closed a connection that was kept open."""


class ErrorEvent(Exception):
    """The server reported an error in the middle of its stream. `body` is what it said."""

    def __init__(self, body: object) -> None:
        super().__init__()
        self.body = body


class ToolsRefused(MeshError):
    """The server takes no request that has tools."""


class NeedsResponses(MeshError):
    """The model works only through OpenAI's Responses API."""


class ReasoningRefused(MeshError):
    """The server no longer accepts the reasoning in the history, as after a summary or new key."""


class ImagesRefused(MeshError):
    """The server refused a request that had images, and they may be why."""


class ImagesSuspected(ImagesRefused):
    """Every attempt at a request with images has crashed. The server may simply be down."""


def with_images(failure: Exception, status: int) -> Exception:
    """What a `refusal` means for a request that had images."""
    is_named = re.search(r"image|\bvision|multi-?modal|mmproj", str(failure), re.IGNORECASE)
    if isinstance(failure, Transient):
        failure.may_be_images = status == 500
        blamed = bool(is_named) and status in (200, 500, 501)
    else:
        is_unexplained = type(failure) is MeshError and failure.code == Code.MODEL
        blamed = status == 413 or (is_unexplained and status in (400, 403, 404, 415, 422))
    return ImagesRefused(Code.MODEL, str(failure)) if blamed else failure


def refusal(
    settings: ModelSettings, key: str, status: int, body: object, retry_after: str = ""
) -> Exception:
    """The exception for a server's error: Transient, or a MeshError that names the remedy.

    `status` is 200 for an error in the middle of a stream. The text never holds `key`.
    """
    url = settings.base_url
    whole = json.dumps(body, default=str)[:20_000]
    said = quoted(message_in(body), key)
    if status == 401 or _WRONG_KEY.search(whole):  # What the server said may quote a part of it.
        return wrong_key(settings, key)
    if status == 402 or _NO_CREDIT.search(whole):
        return MeshError(Code.MODEL, f"The account at {url} has no credit. Add some there. {said}")
    window = _NEVER_FITS.search(whole)
    if window or status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        window = window or _WINDOW.search(whole)
        text = f"The conversation is too long for {settings.name}. {said}"
        return ContextOverflow(text, int(window[1]) if window else 0)
    if not settings.uses_responses and re.search("(use|only supported in) /?v1/responses", whole):
        text = f"{settings.name} needs the Responses API. To switch, run: {settings.command}"
        return NeedsResponses(Code.MODEL, text)
    if _NO_TOOLS.search(whole):
        text = f"{settings.name} at {url} refuses tools. {said} To choose again: meshd model set"
        return ToolsRefused(Code.MODEL, text)
    wait = _seconds(retry_after) if retry_after else _wait_in(whole)
    if status == 429 or (status == 200 and _RATE_LIMIT.search(whole)):
        return RateLimited(f"its rate limit is reached. {said}".rstrip(". "), wait)
    if status in (200, 408, 409) or status >= 500:
        kind = "it failed" if status == 200 else f"it answered {status}"
        return Transient(f"{kind}. {said}".rstrip(". "), wait)
    if status == 400 and _STALE_REASONING.search(whole):
        return ReasoningRefused(Code.MODEL, f"{url} refused the request. {said}")
    if _WRONG_NAME.search(whole) or (status == 404 and settings.name in whole):
        text = f"{url} has no model '{settings.name}'. To choose one, run: meshd model set"
        return MeshError(Code.NOT_FOUND, text)
    if status in (404, 405) or 300 <= status < 400:
        return wrong_url(settings, f"it answered {status}")
    return MeshError(Code.MODEL, f"{url} refused the request ({status}). {said}".strip())


def gave_up(reason: str) -> Transient:
    """For a reply that ended for a reason that is not known to leave it whole."""
    return Transient(f"it gave up in the middle of its reply ({one_line(reason[:60])})")


def wrong_key(settings: ModelSettings, key: str) -> MeshError:
    trouble = "refused the key" if key else "needs a key"
    remedy = f"To type one in (or pipe it, with --key-stdin), run: {settings.command}"
    return MeshError(Code.BAD_KEY, f"{settings.base_url} {trouble}. {remedy}")


def wrong_url(settings: ModelSettings, sign: str) -> MeshError:
    ending = "does not end" if settings.provider == "anthropic" else "usually ends"
    return MeshError(
        Code.MODEL,
        f"{settings.base_url} is not a model's API: {sign}. The URL {ending} in /v1. "
        "To change it, run: meshd model set --url URL",
    )


def quoted(text: str, key: str) -> str:
    """A server's words, as one short sentence without the key."""
    text = one_line(" ".join((text.replace(key, "[key]") if key else text).split())[:300])
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def message_in(body: object) -> str:
    """The words in an error's body. Empty if it has none, or is a web page."""
    match body:
        case [first, *_]:
            return message_in(first)
        case {"error": inner} | {"message": inner} | {"detail": inner}:
            return message_in(inner)
    return body if isinstance(body, str) and not body.lstrip().startswith("<") else ""


def _wait_in(body: str) -> float | None:
    """The longest wait that an error's body names, as in "14s", "1m30.5s" or "20 seconds"."""
    waits = (re.findall(_SPAN, found[1].lower()) for found in _WAIT.finditer(body))
    return max((sum(float(n) * _UNITS[unit] for n, unit in wait) for wait in waits), default=None)


def _seconds(retry_after: str) -> float | None:
    """The wait in a Retry-After header, which is a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
