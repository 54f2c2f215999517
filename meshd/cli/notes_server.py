"""`notes server`: where this device's Mind sends dictation."""

import io
import wave
from typing import TYPE_CHECKING

import click

from meshd.cli.server_session import ServerSession
from meshd.cli.terminal import output
from meshd.launch import keep_proxies
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire.convert import ShapeError

if TYPE_CHECKING:
    from meshd_nodes.mind.models.transcription import TranscriptionSettings


@click.command()
@click.option("--url", help="An OpenAI-compatible server, such as http://localhost:8000/v1.")
@click.option("--name", metavar="MODEL", help="Its model. The default is whisper-1.")
@click.option("--language", metavar="CODE", help="What is spoken, as en. '' leaves it open.")
@click.option("--key-stdin", is_flag=True, help="Read the API key from stdin.")
@click.option("--off", is_flag=True, help="Forget the server. Audio then goes nowhere.")
@output.json_option
def server(url: str | None, key_stdin: bool, off: bool, **options: str | None) -> None:
    """Try a transcription server with a second of silence, and use it. Alone, show it."""
    from attrs import asdict

    from meshd_nodes.mind.models import transcription
    from meshd_nodes.mind.models.choice import tidy
    from meshd_nodes.mind.models.settings import SERVICES

    home, given = Home(), {name: value for name, value in options.items() if value is not None}
    if off:
        transcription.transcription_toml(home).save("")
        return output.show({}, "No transcription server is set now.")
    if url:
        url = tidy(url.strip().rstrip("/").removesuffix(transcription.PATH), "openai")
        known = {"url": url or SERVICES["openai"].url}
    else:
        known = asdict(transcription.load(home))
    try:
        settings = transcription.TranscriptionSettings(**known | given)
    except ShapeError as error:
        raise MeshError(Code.USAGE, error.message) from None
    if url is not None or given or key_stdin:
        _try_and_save(home, settings, key_stdin)
    language = f", in {settings.language}" if settings.language else ""
    text = f"Dictation is transcribed by {settings.name} at {settings.url}{language}."
    return output.show(asdict(settings), text)


def _try_and_save(home: Home, settings: "TranscriptionSettings", key_stdin: bool) -> None:
    from attrs import asdict

    from meshd_nodes.mind.models import keys, transcription

    with wave.open(silence := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(32000))
    session = ServerSession(home, settings.model.base_url, key_stdin)
    output.tell(f"Trying {settings.name} at {settings.url} ...")
    session.run(lambda models: transcription.transcribe(home, models, silence.getvalue(), settings))
    home.create()
    if session.key:
        keys.store_key(home, settings.model.base_url, session.key)
    keep_proxies(home)  # The daemon must reach the server as this command did.
    transcription.transcription_toml(home).edit(
        lambda document: document.update(asdict(settings)), blank=f'url = "{settings.url}"\n'
    )
