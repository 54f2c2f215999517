"""The web page in Chromium: how soon it can be used, and how soon a token is on the screen."""

import time
from contextlib import closing

from benchmarks import crowded
from benchmarks.mind import Held
from benchmarks.painting import PAINTED, opening
from benchmarks.rig import program
from benchmarks.timing import Times, in_turns, within
from tests.browsers import Web, chromium
from tests.mind.rig import Mind
from tests.scripted_model import Call, Say, ScriptedModel, Stall

EVENTS = 10_000
TOKENS = 150
PARAGRAPH = "A **long** answer has `code`, a [link](https://example.com) and plain words. " * 4
LONG = "\n\n".join([PARAGRAPH] * 100)


def rows(rig):
    program("chromium")
    model = rig.enter_context(ScriptedModel())
    model.install(rig.laptop.state, window=100_000)
    mind = rig.enter_context(Mind(rig.laptop))
    short, long = (_conversation(mind, model, events) for events in (1, EVENTS))

    def start():
        web = Web(rig.laptop)
        web.request("/").close()
        started.append(web)

    started = []
    (times,) = in_turns(start, rounds=7, before=lambda: started and started[-1].close())
    yield within("`meshd web`, until it serves the page", times, 1)
    web = rig.enter_context(closing(started[-1]))
    browser = rig.enter_context(chromium(program="chromium"))  # The one that people use.
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    web.enter(context).close()
    for name, watch in (("a short conversation", short), (f"{EVENTS:,} events", long)):
        url = f"{web.url}#/chat?id={watch.id}"
        times = Times(
            opening(context, url, "main:has(#send)", "The last answer.") for _ in range(9)
        )
        yield within(f"the page is usable, on {name}", times, 1)
    page = context.new_page()
    page.goto(f"{web.url}#/chat?id={long.id}")
    for name, before in ((f"{EVENTS:,} events", ""), ("those and 30 kB of this answer", LONG)):
        times = _tokens(page, model, long, before)
        yield within(f"a token, from the model to the page, after {name}", times, 0.05)
    page.close()
    yield from crowded.rows(rig, context)


def _conversation(mind, model, events):
    """Real turns, each with a call and some Markdown."""

    def reply(request):
        is_question = request.tools and request.messages[-1]["role"] == "user"
        return Call("devices") if is_question else f"{PARAGRAPH}\n\n- one\n- two"

    model.otherwise = reply
    watch = mind.ask()
    while watch.ended()["seq"] < events:
        model.requests.clear()
        watch.events.clear()
        watch.say("Go on.")
    model.script("The last answer.")
    watch.events.clear()
    watch.say("Finish.")
    watch.ended()
    return watch


def _tokens(page, model, watch, before):
    gates = {f"token{number}": Held() for number in range(TOKENS)}
    parts = (part for token, gate in gates.items() for part in (gate, f"{token} "))
    model.script(Say(f"{before}\n\nReady ", *parts, end := Stall()))
    watch.events.clear()
    watch.say("Count.")
    page.locator("#draft").get_by_text("Ready").wait_for()
    times = Times()
    for token, gate in gates.items():
        page.evaluate(PAINTED, ["#draft > :last-child", token])
        began = time.time()
        gate.release()
        times.append(page.evaluate("painted") - began)
    end.release()
    watch.ended()
    return times
