"""An audio file as recordings for a Mind."""

import io
import wave
from collections.abc import Iterator
from typing import BinaryIO, Final

from meshd_protocol.workflows.notes import LARGEST_RECORDING

_STEPS_A_SECOND: Final = 5
_SHORTEST: Final = 20 * _STEPS_A_SECOND
_LONGEST: Final = 29 * _STEPS_A_SECOND  # Some servers drop all after Whisper's 30 s, unsaid.


def recordings(file: BinaryIO) -> Iterator[bytes]:
    """A WAV of 16-bit samples in pieces that end at a pause, and any other file whole."""
    try:
        with wave.open(file, "rb") as header:
            is_plain = header.getsampwidth() == 2 and header.getframerate() >= _STEPS_A_SECOND
    except (wave.Error, EOFError, RuntimeError):
        is_plain = False
    file.seek(0)
    if not is_plain:
        yield file.read(LARGEST_RECORDING + 1)
        return
    with wave.open(file, "rb") as source:
        steps: list[bytes] = []
        while step := source.readframes(source.getframerate() // _STEPS_A_SECOND):
            steps.append(step)
            if len(steps) > _LONGEST:
                end = 1 + min(range(_SHORTEST, _LONGEST), key=lambda n: _loudness(steps[n]))
                yield _wav(source, steps[:end])
                del steps[:end]
        yield _wav(source, steps)


def _loudness(samples: bytes) -> int:
    return sum(map(abs, memoryview(samples).cast("h")))


def _wav(like: wave.Wave_read, steps: list[bytes]) -> bytes:
    with wave.open(data := io.BytesIO(), "wb") as piece:
        piece.setparams(like.getparams()._replace(nframes=0))
        piece.writeframes(b"".join(steps))
    return data.getvalue()
