"""Live notes on a Mind, with a scripted model and transcription server."""

import pytest

from meshd_nodes.client.events import Events
from meshd_nodes.client.run import new_id
from meshd_nodes.face.view import ModelAnswer, Said
from meshd_protocol import methods
from meshd_protocol.conversation.events import read
from meshd_protocol.conversation.requests import Subscribe
from meshd_protocol.errors import MeshError
from meshd_protocol.workflows.notes import Notebook, Recent
from tests.mind.rig import Mind, Watch
from tests.mind.workflows.rig import restarted
from tests.scripted_model import Stall, Status
from tests.scripted_whisper import ScriptedWhisper, speech, wav


@pytest.fixture
def whisper(mind):
    with ScriptedWhisper() as server:
        server.install(mind.device.state)
        yield server
    (mind.device.state / "transcription.toml").unlink()


def begin(mind):
    return Watch(mind, mind.mesh.request("notes.start", {"id": new_id()}, mind.name)["id"])


def call(watch, method, **body):
    body = {"id": new_id(), "conversation": watch.id, **body}
    return watch.mind.mesh.request(f"notes.{method}", body, watch.mind.name)


def settled(watch, saved):
    """The notebook, once the work that follows that input has ended."""
    watch.until(lambda v: v.head.seq > saved["seq"] and not (v.head.in_turn or v.head.ready))
    notebook = Notebook()
    for event in watch.events:
        notebook.add(read(event))
    return notebook


def recent(watch, count):
    """The notebook as the page reads it: from a snapshot, and no further back than it must."""
    mind = watch.mind
    after = mind.mesh.send(methods.NOTES_RECENT, Recent(watch.id, count), mind.name).after
    notebook = Notebook(after)
    wanted = Subscribe(watch.id, after=after, last=0 if after else None, follow=False)
    with Events(mind.mesh, wanted, mind.name) as events:
        for event in events:
            notebook.add(event)
    return notebook


def texts(notebook):
    return [note.text for note in notebook.notes.values()]


def test_a_burst_is_stored_while_the_model_stalls_and_each_note_is_sent_to_it_once(mind, script):
    script.script("An answer.", stall := Stall(), "All of them.")
    other = mind.ask()
    other.ended()
    watch, lines = begin(mind), [f"note {n}." for n in range(130)]  # More than a queue holds.
    watch.say("First.", id=(first := new_id()))
    assert stall.reached.wait(30)
    saved = [watch.say(line) for line in lines][-1]
    watch.say("First.", id=first)
    stall.release()
    notebook = settled(watch, saved)
    assert texts(notebook) == ["First.", *lines]
    assert (notebook.summary, notebook.is_summarised) == ("All of them.", True)
    _, _, last = script.requests
    assert not last.tools
    assert "Released." in last.said[0]
    assert "First." not in last.said[0]
    assert "\n\n".join(lines) in last.said[0]
    assert [each.text for each in watch.items(ModelAnswer)] == ["All of them."]
    assert (texts(end := recent(watch, 3)), end.summary) == (lines[-3:], "All of them.")
    assert texts(recent(watch, 131)) == texts(notebook)
    assert watch.view.head.spent.output > 0
    assert all(each.delivered for each in watch.items(Said))
    assert mind.request("turns", conversation="last")["conversation"] == other.id
    with pytest.raises(MeshError, match="not among"):
        call(other, "dictate", audio=speech("Astray."))


def test_a_stop_closes_both_requests_and_a_resume_finds_all(mind, script, whisper):
    script.script(thinking := Stall(), "Both.", "Both.")
    whisper.script(hearing := Stall())
    watch = begin(mind)
    call(watch, "dictate", audio=speech("Spoken."))
    watch.say("Typed.")
    assert thinking.reached.wait(30)
    assert hearing.reached.wait(30)
    watch.request("stop")
    assert watch.ended()["state"] == "stopped"
    assert script.requests[0].closed.wait(30)
    assert whisper.closed.wait(30)
    held = settled(watch, call(watch, "dictate", audio=speech("Late."), hold=True))
    assert (len(held.waiting), len(whisper.requests), len(script.requests)) == (2, 1, 1)
    notebook = settled(watch, call(watch, "resume"))
    assert texts(notebook) == ["Spoken.", "Typed.", "Late."]
    assert notebook.is_summarised
    assert [each.text for each in watch.items(Said)][:3] == texts(notebook)
    assert [each.text for each in watch.items(ModelAnswer)] == ["Both."]


def test_failures_lose_nothing_and_a_refused_recording_holds_up_no_other(mind, script, whisper):
    whisper.script(Status(503), Status(415, "No such format"))
    watch = begin(mind)
    notebook = settled(watch, call(watch, "dictate", audio=speech("One.")))
    assert "(503)" in notebook.problem.message
    notebook = settled(watch, call(watch, "dictate", audio=speech("Two.")))
    assert (texts(notebook), notebook.summary) == (["", "Two."], "")
    assert "No such format" in notebook.problem.message
    script.otherwise = "Summed up."
    settled(watch, watch.say("Three."))
    assert "Two.\n\nThree." in script.requests[-1].said[0]
    assert len(whisper.requests) == 3
    assert "No such format" in recent(watch, 1).problem.message
    notebook = settled(watch, call(watch, "resume"))
    assert (texts(notebook), notebook.problem) == (["One.", "Two.", "Three."], None)
    assert "One." in script.requests[-1].said[0]
    assert (texts(end := recent(watch, 2)), end.is_summarised) == (["Three."], True)
    whisper.script(Status(500))
    settled(watch, call(watch, "dictate", id=(noise := new_id()), audio=speech("Noise.")))
    call(watch, "discard", id=noise)
    notebook = settled(watch, call(watch, "resume"))
    assert (texts(notebook)[3:], notebook.problem, len(whisper.requests)) == ([""], None, 5)


def test_corrected_words_leave_the_notes_the_summary_and_the_search(mind, script, whisper):
    def is_found(words):
        return bool(mind.request("search", words=words, conversation=watch.id)["matches"])

    script.otherwise = "With the okapi."
    watch, typed, spoken = begin(mind), new_id(), new_id()
    watch.say("Typed.", id=typed)
    settled(watch, call(watch, "dictate", id=spoken, audio=speech("Okapi.")))
    script.script(stall := Stall())
    script.otherwise = "Anew."
    watch.say("Third.")
    assert stall.reached.wait(30)
    saved = call(watch, "correct", **(again := {"id": new_id(), "note": spoken, "text": "Tapir."}))
    stall.release()
    notebook = settled(watch, saved)
    assert (texts(notebook), notebook.summary) == (["Typed.", "Tapir.", "Third."], "Anew.")
    asked = script.requests[-1].said[0]
    assert "Typed.\n\nTapir.\n\nThird." in asked
    assert not any(word in asked.lower() for word in ("okapi", "released"))
    assert (is_found("okapi"), is_found("tapir"), notebook.is_summarised) == (False, True, True)
    assert [each.text for each in watch.items(Said)][:3] == texts(notebook)

    for id in notebook.notes:
        saved = call(watch, "correct", note=id)
    call(watch, "correct", **again)
    for notebook in (settled(watch, saved), recent(watch, 1)):
        assert (any(texts(notebook)), notebook.summary, notebook.is_summarised) == (False, "", True)
    assert not is_found("tapir")
    with pytest.raises(MeshError, match="no note"):
        call(begin(mind), "correct", note=typed, text="Astray.")


def test_a_word_in_an_attached_text_is_found(mind, script):
    watch = begin(mind)
    send = {"id": new_id(), "text": "Shopping", "conversation": watch.id}
    saved = mind.request("attach", send=send, files=[{"name": "list.txt", "data": b"zebrafilet"}])
    settled(watch, saved)
    (match,) = mind.request("search", words="zebrafilet")["matches"]
    assert (match["conversation"], match["seq"]) == (watch.id, saved["seq"])


def test_no_server_gets_more_than_it_may_hear(mind, script, whisper):
    watch = begin(mind)
    with pytest.raises(MeshError, match="Only a WAV"):
        call(watch, "dictate", audio=b"OggS of any length")
    whisper.script("One.", " [BLANK_AUDIO]", "Three.")
    call(watch, "dictate", audio=wav(b"\0\x10" * 100 * 60, rate=100))
    notebook = settled(watch, call(watch, "dictate", audio=b"OggS", short=True))
    assert texts(notebook) == ["One. Three.", "Heard."]
    assert all(len(each["file"]) < 2 * 100 * 30 for each in whisper.requests)


def test_no_words_are_made_up_for_silence(mind, script, whisper):
    watch, hiss, loud = begin(mind), b"\x40\0\xc0\xff" * 50, b"\0\x10" * 100
    call(watch, "dictate", audio=wav(hiss * 5, rate=100)[:-1])
    notebook = settled(watch, call(watch, "dictate", audio=wav(hiss * 65 + loud, rate=100)))
    assert (texts(notebook), len(whisper.requests)) == (["", "Heard."], 1)


def test_a_search_finds_only_what_was_said(mind, script, whisper):
    watch, note = begin(mind), new_id()
    settled(watch, call(watch, "dictate", id=note, audio=speech("Okapi.")))
    call(watch, "correct", note=note, text="Zebra.")
    settled(watch, call(watch, "resume"))
    found = {
        word: len(mind.request("search", words=word, conversation=watch.id)["matches"])
        for word in ("dictation", "correction", "resume", "zebra")
    }
    assert found == {"dictation": 0, "correction": 0, "resume": 0, "zebra": 1}


def test_dictation_outlasts_a_crash_with_nothing_set_and_is_found_and_erased(new_device):
    def on_disk(words):
        return any(words in file.read_bytes() for file in desk.state.glob("mind.db*"))

    desk = new_device("desk")
    with Mind(desk) as mind, ScriptedWhisper() as whisper:
        watch, spoken = begin(mind), {"id": new_id(), "audio": speech("Zebra crossing.")}
        notebook = settled(watch, saved := call(watch, "dictate", **spoken))
        assert "meshd notes server" in notebook.problem.message
        assert not notebook.head.undelivered  # With no model, each checkpoint would hold them all.
        whisper.install(desk.state)
        whisper.script(stall := Stall())
        (desk.state / "model.toml").write_text("Not even TOML")
        watch.say("Typed.")
        with pytest.raises(MeshError, match="no conversation 'last'"):
            mind.ask("A question is no note.", conversation="last")
        assert stall.reached.wait(30)
        watch = restarted(desk, watch)
        assert call(watch, "dictate", **spoken) == saved
        with pytest.raises(MeshError, match="other input"):
            call(watch, "dictate", id=spoken["id"], audio=speech("Else."))
        notebook = settled(watch, call(watch, "resume"))
        assert (texts(notebook), notebook.problem) == (["Zebra crossing.", "Typed."], None)
        assert [m["conversation"] for m in mind.request("search", words="zebra")["matches"]] == [
            watch.id
        ]
        call(watch, "dictate", audio=speech("Quagga " * 50_000), hold=True)
        assert 350_000 < mind.request("sizes")["largest"][0]["size"] < 400_000
        assert on_disk(b"Quagga")
        watch.request("delete")
        assert not on_disk(b"Quagga")
        assert not on_disk(b"Zebra")
