"""Audio in pieces that are short enough for any transcription server."""

import io
import subprocess
import tempfile
import wave
from collections.abc import Iterator, Sequence
from typing import IO, Final

from meshd_protocol.errors import Code, MeshError

_STEPS_A_SECOND: Final = 5
_SHORTEST: Final = 20 * _STEPS_A_SECOND
_LONGEST: Final = 29 * _STEPS_A_SECOND  # Some servers drop all after Whisper's 30 s, unsaid.
_MOST_SAMPLES: Final = 192_000  # In a second, so that a piece fits a message.
_SILENT: Final = 0.004 * 2**15  # Whisper makes words up for what never gets louder than this.
_CONVERT: Final = (  # It may seek in its input, as M4A needs, and open nothing that a file names.
    "ffmpeg -v error -protocol_whitelist cache,pipe -read_ahead_limit -1 -i cache:pipe:0"
    " -ar 16000 -ac 1 -f wav pipe:1"
)


def recordings(file: IO[bytes]) -> Iterator[bytes]:
    """The `pieces` of any audio file. ffmpeg converts what is no plain WAV."""
    file = file if file.seekable() else io.BytesIO(file.read())
    if is_plain_wav(file):
        yield from pieces(file)
        return
    with tempfile.TemporaryFile() as converted:
        _convert(file, converted)
        yield from pieces(converted)


def is_plain_wav(file: IO[bytes]) -> bool:
    """Whether `pieces` can cut it."""
    file.seek(0)
    try:
        with wave.open(file, "rb") as wav:
            rates = range(_STEPS_A_SECOND, _MOST_SAMPLES // wav.getnchannels() + 1)
            return (
                wav.getsampwidth() == 2 and wav.getframerate() in rates and bool(wav.readframes(1))
            )
    except (wave.Error, EOFError, RuntimeError):
        return False


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    """A plain WAV as WAVs of under 30 s, which end at a pause."""
    file.seek(0)
    with wave.open(file, "rb") as source:
        steps: list[bytes] = []
        while step := source.readframes(source.getframerate() // _STEPS_A_SECOND):
            steps.append(step)
            if len(steps) > _LONGEST:
                end = 1 + min(range(_SHORTEST, _LONGEST), key=lambda n: _loudness(steps[n]))
                yield _wav(source, steps[:end])
                del steps[:end]
        yield _wav(source, steps)


def is_silent(piece: bytes) -> bool:
    """Whether there is nothing to hear in one of the `pieces`."""
    with wave.open(io.BytesIO(piece), "rb") as wav:
        samples = _samples(wav.readframes(wav.getnframes()))
    return all(abs(sample) < _SILENT for sample in samples)


def _convert(source: IO[bytes], target: IO[bytes]) -> None:
    source.seek(0)
    try:
        done = subprocess.run(
            _CONVERT.split(),
            input=source.read(),
            stdout=target,
            stderr=subprocess.PIPE,
            check=False,
        )
    except OSError:
        why = "That is no WAV file with 16-bit samples, and any other audio needs ffmpeg."
        raise MeshError(Code.INVALID, f"{why} Install it, or convert the file.") from None
    if done.returncode or not is_plain_wav(target):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MeshError(Code.INVALID, f"ffmpeg finds no sound in that file. {said:.200}".strip())


def _samples(frames: bytes) -> Sequence[int]:
    return memoryview(frames)[: len(frames) & ~1].cast("h")  # A cut file may end in half of one.


def _loudness(frames: bytes) -> int:
    return sum(map(abs, _samples(frames)))


def _wav(like: wave.Wave_read, steps: list[bytes]) -> bytes:
    with wave.open(data := io.BytesIO(), "wb") as piece:
        piece.setparams(like.getparams()._replace(nframes=0))
        piece.writeframes(b"".join(steps))
    return data.getvalue()
