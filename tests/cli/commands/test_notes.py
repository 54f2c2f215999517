"""`meshd notes`, with the Mind on another device."""

import io
import json
import shutil
import subprocess
import wave

import pytest

from meshd_nodes.client.recordings import recordings
from meshd_protocol.errors import MeshError
from tests.devices import pair
from tests.scripted_model import ScriptedModel, Status
from tests.scripted_whisper import ScriptedWhisper, speech, wav


def test_notes_are_typed_dictated_exported_and_made_a_mission(new_device):
    def notes(*words, **options):
        return face.cli("notes", *words, "--mind", "desk", **options)

    face, desk = new_device("face"), new_device("desk")
    pair(face, desk, face="operator")
    pair(desk, face, access="work", share=[str(face.shared)])
    with ScriptedModel() as model, ScriptedWhisper(key="sk-heard") as whisper:
        model.install(desk.state)
        model.otherwise = "- All of it"
        notes("start", "Kitchen", check=True)
        for _ in range(2):
            notes("add", "last", "--id", "once", input="\ufeffTiles\r\n\nTaps\n", check=True)
        (face.home / "memo.wav").write_bytes(speech("Paint it blue."))
        unheard = notes("dictate", "last", "memo.wav")
        assert (unheard.returncode, whisper.requests) == (1, [])
        assert "meshd notes server" in unheard.stderr

        server = ("notes", "server", "--url", whisper.root, "--language", "en")
        assert "--key-stdin" in desk.cli(*server).stderr
        desk.cli(*server, "--key-stdin", input="sk-heard\n", check=True)
        assert "sk-heard" not in (desk.state / "transcription.toml").read_text()
        whisper.script(Status(503, "Not with sk-heard"))
        failed = json.loads(notes("resume", "last", "--json").stdout)
        assert "Not with [key]" in failed["error"]["message"]

        lines = notes("resume", "last", check=True).stdout.splitlines()
        assert lines[:5] == ["# Kitchen", "", "## Summary", "", "- All of it"]
        assert [x[12:] for x in lines if x[:4] == "- **"] == ["Tiles", "Taps", "Paint it blue."]
        form = whisper.requests[-1]
        assert (form["path"], form["filename"]) == ("/v1/audio/transcriptions", "note.wav")
        assert (form["model"], form["language"]) == (b"whisper-1", b"en")

        (face.home / "faint.wav").write_bytes(wav(b"\x40\0\xc0\xff" * 8000))
        faint = notes("dictate", "last", "faint.wav", check=True)
        assert not faint.stdout and "No words were heard" in faint.stderr

        notes("add", "last", "Wrong", check=True)
        notes("edit", "last", "last", "", check=True)
        notes("edit", "last", "last", "Paint", "it", "red.", check=True)
        id = notes("mission", "last", "--on", "face:", "--check", "true", check=True).stdout.strip()
        (goal,) = desk.request("mission.show", {"conversation": id})["requirements"]
        assert goal.endswith("- Tiles\n- Taps\n- Paint it red.")


def frames(data):
    with wave.open(io.BytesIO(data)) as piece:
        return piece.readframes(piece.getnframes())


@pytest.mark.parametrize("channels", [1, 2])
def test_a_long_wav_is_cut_at_its_pauses_and_loses_no_sample(channels):
    second = 1000 * channels
    samples = (b"\x00\x10" * round(23.8 * second) + b"\0\0" * (second // 5)) * 3
    pieces = [*map(frames, recordings(io.BytesIO(wav(samples, 1000, channels))))]
    assert [len(each) / 2 / second for each in pieces] == [24, 24, 24]
    assert b"".join(pieces) == samples


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("name", ["memo.mp3", "memo.m4a"])
def test_a_long_compressed_file_is_cut_too(name, tmp_path):
    tone = ("-f", "lavfi", "-i", "sine=d=40:r=8000")
    subprocess.run(["ffmpeg", "-v", "error", *tone, tmp_path / name], check=True)
    with open(tmp_path / name, "rb") as file:
        seconds = [len(frames(each)) / 32000 for each in recordings(file)]
    assert max(seconds) < 30 and round(sum(seconds)) == 40


def test_without_ffmpeg_other_audio_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for audio in (b"ID3 and much more", wav(b"") + b"Its recorder left the length at zero."):
        with pytest.raises(MeshError, match="needs ffmpeg"):
            next(recordings(io.BytesIO(audio)))
