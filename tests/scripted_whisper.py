"""A transcription server whose "recordings" hold their own words."""

import email
import io
import json
import threading
import wave
from email.policy import HTTP

from tests.scripted_model import ScriptedModel, Stall, Status, _Handler

_MARK = b"Says"


def wav(samples, rate=16000, channels=1):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(samples)
    return data.getvalue()


def speech(words):
    said = _MARK + words.encode()
    return wav(said + b" " * (len(said) % 2))


class ScriptedWhisper(ScriptedModel):
    """`script` takes a Status, a Stall or text. Without one, it hears what `speech` has said."""

    def __init__(self, **options):
        super().__init__(**options)
        self._server.RequestHandlerClass = _Transcriber
        self.closed = threading.Event()  # A client has given up its request.

    def install(self, state):
        (state / "transcription.toml").write_text(f"url = {json.dumps(self.url())}\n")


class _Transcriber(_Handler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        kind = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = [*email.message_from_bytes(kind + raw, policy=HTTP).iter_parts()]
        form = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in parts
        } | {"filename": parts[-1].get_filename(), "path": self.path}
        self.model.requests.append(form)
        said = form["file"][48:].decode() if form["file"][44:48] == _MARK else "Heard."
        reply = self._wrong_key() or (self.model._script.popleft() if self.model._script else said)
        if isinstance(reply, Stall):
            try:
                self._stall(reply)
            except ConnectionError:
                self.model.closed.set()
                raise
            reply = said
        self._send(reply if isinstance(reply, Status) else Status(200, body={"text": f" {reply}"}))
