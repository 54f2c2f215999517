"""A conversation that goes from one model to another, and what it costs."""

import pytest

from meshd_nodes.home import Home
from meshd_nodes.mind.models import Usage
from meshd_nodes.mind.models.model_file import remove
from meshd_nodes.mind.models.settings import Price
from meshd_protocol.conversation.requests import Tokens
from meshd_protocol.errors import MeshError
from tests.devices import eventually
from tests.mind.test_terminal import Terminal
from tests.scripted_model import Call, Raw, Say, Stall, Status, Think


def test_a_conversation_crosses_the_formats_and_keeps_the_last_choice(mind, laptop, script):
    for provider in ("anthropic", "responses", "gemini"):
        script.add(laptop.state, provider, provider)
    order = ["", "anthropic", "responses", "gemini", "anthropic", ""]
    for number in range(len(order)):
        script.script(Say(Think(f"Thought{number}"), Call("devices")), f"Answer {number}.")
    watch = mind.ask()
    for number, name in enumerate(order[1:], 1):
        assert watch.ended(number)["state"] == "done"
        watch.say("Again.", model=name)
    assert watch.ended(len(order))["text"] == "Answer 5."
    asked = [each.body["model"] for each in script.requests[::2]]
    assert asked == ["scripted", *order[1:-1], "anthropic"]
    last = script.requests[-1]
    assert len(last.results) == len(order)
    assert [n for n in range(len(order)) if b"Thought%d" % n in last.raw] == [1, 4, 5]


def test_a_smaller_window_gets_a_summary_that_its_own_model_made(mind, laptop, script):
    script.add(laptop.state, "small", window=8000)
    script.script(*["word " * 3000] * 4)
    script.otherwise = "Short."
    watch = mind.ask()
    for number in range(1, 4):
        watch.ended(number)
        watch.say("More.")
    watch.ended(4)
    watch.say("And you?", model="small")
    assert watch.ended(5)["text"] == "Short."
    assert watch.of("compacted")
    assert {(each.body["model"], each.tokens < 8000) for each in script.requests[4:]} == {
        ("small", True)
    }


def test_no_other_model_stands_in_for_the_chosen_one(mind, laptop, script):
    script.add(laptop.state, "private")
    script.script("Kept here.")
    with pytest.raises(MeshError, match="Choose one of: scripted, private"):
        mind.ask(model="privat")
    watch = mind.ask(model="private", id="once")
    watch.ended()
    with pytest.raises(MeshError, match="other input"):
        mind.ask(model="scripted", id="once")
    remove(Home(laptop.state), "private")
    with pytest.raises(MeshError, match="No model called 'private'"):
        watch.say("And then?")
    assert len(script.requests) == 1


def test_a_project_and_a_schedule_take_a_model(mind, laptop, script):
    script.add(laptop.state, "other", "openai")
    script.otherwise = "Yes."
    laptop.cli("project", "add", "here", "local:.", check=True)
    laptop.cli("project", "ask", "here", "--model", "other", "Well?", check=True)
    words = ("schedule", "add", "once", "--every", "1s", "--runs", "1", "--ask", "Now?", "--model")
    assert "No model called 'othe'" in laptop.cli(*words, "othe").stderr
    laptop.cli(*words, "other", check=True)
    eventually(lambda: len(script.requests) == 2)
    assert [each.body["model"] for each in script.requests] == ["other", "other"]


def test_cost_comes_from_the_owner_or_else_the_server(mind, laptop, script):
    script.add(laptop.state, "large", price=Price(3, 15))
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000, "cost": 0.25}
    script.otherwise = Say("Yes.", Raw({"choices": [], "usage": usage}), usage=None)
    watch = mind.ask()
    assert watch.ended()["spent"]["cost"] == 0.25
    ended = laptop.json("ask", "-n", "--in", watch.id, "--model", "large", "Sure?")
    assert ended["spent"]["cost"] == pytest.approx(0.045)
    assert "large, normal mode, 22,000 tokens, $0.2" in laptop.cli("history", watch.id).stdout
    assert "COST" in laptop.cli("history").stdout


def test_a_reply_that_is_sent_back_is_paid_for(mind, script):
    usage = {"prompt_tokens": 900, "completion_tokens": 100, "cost": 0.25}
    paid = Raw({"choices": [], "usage": usage})
    script.script(*(Say(each, paid, usage=None) for each in (Think("Hm."), "Yes.")))
    watch = mind.ask()
    assert watch.ended()["spent"]["cost"] == watch.view.head.spent.cost == 0.5
    assert watch.view.head.context == 1000


def test_a_terminal_shows_all_of_an_answer_whose_reasoning_had_no_opening_tag(mind, laptop, script):
    stall = Stall()
    script.script(Say("Let me think it over.\n\n</think>\n\nFirst.\n\nSec", stall, "ond."))
    terminal = Terminal(laptop, "ask", "Well?")
    terminal.until(b"First.")
    stall.release()
    terminal.until(b"To go on")
    assert terminal.process.wait() == 0
    terminal.close()
    assert b"Second." in terminal.shown and b"does not count" in terminal.shown


def test_ask_tells_that_it_waits_for_a_rate_limit(mind, laptop, script):
    script.script(Status(429, "Please try again in 200ms."), "Now.")
    done = laptop.cli("ask", "-n", "Well?", check=True)
    assert "rate limit is reached" in done.stderr and "next try is in 0.2 s" in done.stderr
    assert done.stdout == "Now.\n"


def test_cached_tokens_have_their_own_prices():
    usage = Usage(1_000_000, 100_000, cached=600_000, written=200_000)
    assert Price(3, 15).of(usage) == pytest.approx(4.5)
    assert Price(3, 15, 0.3, 3.75).of(usage) == pytest.approx(0.6 + 0.18 + 0.75 + 1.5)


def test_a_cost_that_is_known_in_part_says_so():
    known, unknown = Tokens(9, 1, cost=0.0123, priced=10), Tokens(5)
    assert [each.text for each in (unknown, known, known + unknown)] == [
        "5 tokens",
        "10 tokens, $0.0123",
        "15 tokens, at least $0.0123",
    ]
