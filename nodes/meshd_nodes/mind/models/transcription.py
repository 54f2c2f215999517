"""Turning speech into text, at the OpenAI-compatible server that `transcription.toml` names."""

import os
import re
from typing import TYPE_CHECKING, Final

from attrs import frozen

from meshd_nodes.home import Home
from meshd_nodes.mind.models.client import Models
from meshd_nodes.mind.models.failures import message_in, quoted
from meshd_nodes.mind.models.settings import ModelSettings
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError, root_cause
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import require
from meshd_protocol.workflows.notes import audio_format

if TYPE_CHECKING:
    from httpx2 import Response

PATH: Final = "/audio/transcriptions"
_SET: Final = "meshd notes server --url URL"
_CONNECT_SECONDS: Final = 10.0
_STALL_SECONDS: Final = 600.0
_LONGEST_TEXT: Final = 256 * 1024
_SILENCE: Final = "[BLANK_AUDIO]"  # What Whisper writes where nothing was said.
_OF_THE_AUDIO: Final = (400, 413, 415, 422, 500)  # Some servers crash on what they cannot decode.


@frozen
class TranscriptionSettings:
    """`transcription.toml`. The server's key is in `keys.toml`, as a model's is."""

    url: str
    name: str = "whisper-1"
    language: str = ""  # Empty leaves it to the server.

    def __attrs_post_init__(self) -> None:
        require(self.model.url, "url", "must look like http://HOST:PORT/v1")
        is_code = re.fullmatch("([a-z]{2,3})?", self.language)
        require(is_code, "language", "must be a code such as en or de")

    @property
    def model(self) -> ModelSettings:
        return ModelSettings("openai", self.name, self.url)


class AudioRefused(MeshError):
    """The server works, and may well take other recordings."""


def transcription_toml(home: Home) -> TomlFile[TranscriptionSettings]:
    path = os.path.join(home.settings, "transcription.toml")
    return TomlFile(path, TranscriptionSettings, Code.BAD_CONFIG)


def load(home: Home) -> TranscriptionSettings:
    """Raises if no server is set. There is no default, so audio goes nowhere until one is."""
    file = transcription_toml(home)
    if not (text := file.text()):
        unset = f"No transcription server is set. To choose one, run on the Mind: {_SET}"
        raise MeshError(Code.NO_MODEL, unset)
    return file.parse(text)


async def transcribe(
    home: Home, models: Models, audio: bytes, settings: TranscriptionSettings | None = None
) -> str:
    """The words in a recording, from one request. Cancelling closes it at once."""
    settings = settings or load(home)
    url = settings.model.base_url
    try:
        server = await models.server(settings.model)
    except MeshError as error:
        raise _wrong_key(url) if error.code == Code.BAD_KEY else error from None
    import httpx2  # The server has loaded it by now.

    fields = {"model": settings.name, "language": settings.language}
    try:
        response = await server.http.post(
            url + PATH,
            data={name: value for name, value in fields.items() if value},
            files={"file": (f"note.{audio_format(audio)}", audio)},
            headers={"Connection": "close"},  # The server may close a kept one just as it is used.
            timeout=httpx2.Timeout(_STALL_SECONDS, connect=_CONNECT_SECONDS),
        )
    except (httpx2.RequestError, OSError) as error:
        cause = quoted(root_cause(error), server.key).rstrip(".") or "no answer"
        text = f"The transcription server at {url} cannot be reached ({cause}). Is it running?"
        raise MeshError(Code.MODEL, text) from None
    return _words(response, url, server.key)


def _words(response: "Response", url: str, key: str) -> str:
    status = response.status_code
    try:
        body = response.json()
    except (ValueError, RecursionError):
        body = response.text
    match body:
        case {"text": str(text)} if response.is_success and len(text) <= _LONGEST_TEXT:
            return well_formed(" ".join(text.replace(_SILENCE, " ").split()))
    said = quoted(message_in(body), key)
    if status in (401, 403):
        raise _wrong_key(url)
    if status in _OF_THE_AUDIO or (response.is_success and isinstance(body, dict)):
        why = f"{url} could not transcribe the recording ({status}). {said}".strip()
        raise AudioRefused(Code.MODEL, f"{why} Check the model's name and the audio's format.")
    if status < 400 or status in (404, 405):
        said = f"{said} Check the URL, which usually ends in /v1, and the model's name."
    raise MeshError(
        Code.MODEL, f"{url}{PATH} gave no transcript ({status}). {said.strip()}".strip()
    )


def _wrong_key(url: str) -> MeshError:
    remedy = f"To type one in, run on the Mind: meshd notes server --url {url} --key-stdin"
    return MeshError(Code.BAD_KEY, f"{url} needs a key that it accepts. {remedy}")
