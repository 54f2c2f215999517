"""What a turn waits for, and its retry."""

import time

from attrs import evolve

from meshd_nodes.face.text.turns import MindClock, retry, waiting
from meshd_nodes.face.view import View, apply
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import TurnState


def said(id, **more):
    settings = {"mode": "normal", "model": "big", "tokens": 1, "seconds": 1}
    return events.Input(message=id, text="Do it", sender="", sender_name="", **settings, **more)


def after(*happened):
    view = View()
    for seq, event in enumerate(happened, start=1):
        view = apply(view, evolve(event, seq=seq, turn="a"))
    return view


def test_the_wait_counts_from_the_turns_last_step_and_not_from_queued_input():
    begun = said("a"), events.Started(message="a", at=100), said("b", at=170)
    assert waiting(after(*begun), 175) == "Waiting for big to answer · 1 min 15 s"
    calls = [events.Planned(id, "run", "study") for id in "xy"]
    calling = after(*begun, events.Reply(calls=calls, at=180))
    assert waiting(calling, 185) == "Waiting for run on study and 1 more · 5 s"
    cut = events.Progress(seq=9, message="x", tool="run", state="running", stale=True, at=190)
    assert waiting(apply(calling, cut), 190) == "Waiting for study, which is out of reach"
    part = events.Reply(calls=[events.Planned("z", "subtask", args={"agent": "writer"})])
    works = events.Progress(message="z", tool="subtask", state="running", subtask="abc")
    assert waiting(after(*begun, part, works), 0) == "Waiting for writer"


def test_the_wait_is_told_by_the_minds_clock():
    clock, tomorrow = MindClock(), time.time() + 86400
    clock.note(events.Current(at=tomorrow))
    assert tomorrow - 1 < clock.now() < tomorrow + 3600


def test_only_a_persons_turn_with_nothing_after_it_is_retried():
    ending = events.Started(message="a"), events.Ended(state=TurnState.FAILED, text="")
    assert retry(after(said("a"), *ending)).text == "Do it"
    assert retry(after(said("a"), *ending, said("b"))) is None
    assert retry(after(said("a", compact=True), *ending)) is None
    notes = events.Created(mode="normal", sender="", notes=True)
    assert retry(after(notes, said("a"), *ending)) is None


def test_the_pauses_before_one_reply_take_one_line():
    reasons = "500. The next try is in 1 s.", "without images.", "500. The next try is in 2 s."
    view = after(*(events.Retry(message="m", reason=each) for each in reasons))
    assert [item.text.partition(": ")[2] for item in view.items] == [reasons[2], reasons[1]]
