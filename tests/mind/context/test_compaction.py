"""A full context is summarised, and the log loses nothing."""

import pytest

from tests.scripted_model import Call, Say, Status, overflow

WINDOW = 8000
REQUIREMENT = "Read it all.  Never touch `prod`!"


@pytest.fixture
def reading(mind, laptop, study, script):
    """A model that reads two files at each of 14 steps. It summarises with `reading.summary`."""
    (study.shared / "long").write_text("word " * 300)
    script.window = WINDOW
    script.install(laptop.state)
    read = Call("read_file", device="study", path="long")
    steps = iter([Say(read, read)] * 14)

    def reply(request):
        return next(steps, "Finished.") if request.tools else reply.summary

    reply.summary, script.otherwise = "SUMMARY", reply
    return reply


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_it_compacts_whole_steps_and_keeps_the_users_words(mind, laptop, script, reading, provider):
    script.install(laptop.state, provider)
    watch = mind.ask(REQUIREMENT)
    assert watch.ended()["text"] == "Finished." and len(watch.of("compacted")) >= 2
    assert max(request.tokens for request in script.requests) < 0.9 * WINDOW
    preface = script.requests[-1].said[0]
    assert preface.count(REQUIREMENT) == 1 and "SUMMARY" in preface
    assert watch.states == ["succeeded"] * 28


def test_a_failed_summary_refuses_at_the_limit_and_loses_nothing(mind, script, reading):
    reading.summary = Status(400, "No summaries today")
    watch = mind.ask(REQUIREMENT)
    error = watch.ended()["error"]
    assert error["code"] == "context_full" and "No summaries today" in error["message"]
    assert "Could not compact" in watch.of("notice")[1]["text"] and not watch.of("compacted")
    reading.summary = "SUMMARY"
    watch.say("Go on")
    assert watch.ended(2)["text"] == "Finished." and watch.states == ["succeeded"] * 28


def test_a_window_that_is_smaller_than_was_set_is_learnt(mind, laptop, script, reading):
    script.install(laptop.state, window=100_001)
    assert mind.ask().ended()["text"] == "Finished."
    assert sum(request.tokens > WINDOW for request in script.requests) == 1


def test_compaction_on_request(mind, laptop, script):
    script.script("A long answer.", "SUMMARY", "Next.")
    watch = mind.ask(REQUIREMENT)
    watch.ended()
    assert "were summarised" in laptop.cli("compact", watch.id, check=True).stderr
    assert "nothing to compact" in laptop.cli("compact", watch.id, check=True).stderr
    watch.say("More")
    watch.ended(4)
    assert "A long answer." in script.requests[1].said[0]
    assert not script.requests[2].answers and REQUIREMENT in script.requests[2].said[0]


def test_a_question_that_cannot_fit_is_refused_and_does_not_block_the_next(mind, script, reading):
    script.script(overflow)
    assert mind.ask().ended()["error"]["code"] == "context_full"
    watch = mind.ask("word " * 20_000)
    assert watch.ended()["error"]["code"] == "context_full"
    watch.say("Never mind")
    assert watch.ended(2)["state"] == "done"


def test_words_that_take_a_token_a_byte_do_not_block_a_conversation(mind, laptop, script):
    def dense(request):
        if not request.tools:
            return "SUMMARY"
        return overflow(request, WINDOW) if "".join(request.said).count("7") > 3000 else "Fine."

    script.install(laptop.state, window=WINDOW)
    script.otherwise = dense
    watch = mind.ask("7" * 2000)
    watch.say("7" * 1500)
    watch.say("Go on")
    assert watch.ended(3)["state"] == "done"
