"""Live notes: storing one, and stopping while both servers are at work."""

import time

from benchmarks.timing import Times, timed, within
from meshd_nodes.client.run import new_id
from tests.mind.rig import Mind, Watch
from tests.scripted_model import ScriptedModel, Stall
from tests.scripted_whisper import ScriptedWhisper, speech

LINE = "The tiles are to come on Friday, and someone has to be at home."
EARLIER = 2000


def rows(rig):
    model, whisper = rig.enter_context(ScriptedModel()), rig.enter_context(ScriptedWhisper())
    mind = rig.enter_context(Mind(rig.laptop, model))
    whisper.install(rig.laptop.state)
    yield _stop(mind, model, whisper)
    model.otherwise = "A summary."
    notes = _begin(mind)
    notes.feed.abandon()
    times = [timed(lambda: notes.say(LINE)) for _ in range(EARLIER + 200)]
    yield within("A typed note, until it is on the disk", Times(times[:200]), 0.025)
    yield within(f"The same after {EARLIER:,} notes", Times(times[EARLIER:]), 0.025)
    piece = speech(" " * 320_000)
    times = Times(timed(lambda: _dictate(notes, piece)) for _ in range(30))
    yield within("Ten seconds of dictation, until they are on the disk", times, 0.05)


def _begin(mind):
    return Watch(mind, mind.mesh.request("notes.start", {"id": new_id()})["id"])


def _dictate(notes, audio):
    body = {"id": new_id(), "conversation": notes.id, "audio": audio}
    notes.mind.mesh.request("notes.dictate", body)


def _stop(mind, model, whisper):
    times = Times()
    for _ in range(15):
        model.script(thinking := Stall())
        whisper.script(hearing := Stall())
        notes = _begin(mind)
        notes.say(LINE)
        _dictate(notes, speech(LINE))
        thinking.reached.wait()
        hearing.reached.wait()
        whisper.closed.clear()
        began = time.perf_counter()
        mind.mesh.open("conversation.stop", {"conversation": notes.id})
        model.requests[-1].closed.wait()
        whisper.closed.wait()
        times.append(time.perf_counter() - began)
        notes.ended()
    return within("Stop, until the model and the transcriber see their requests closed", times, 0.1)
