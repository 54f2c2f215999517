"""The web page of a device with years behind it: many conversations and a long audit trail."""

import sqlite3
import time
from contextlib import closing
from itertools import accumulate
from random import Random

from benchmarks.audit import ENTRIES, fill_journal
from benchmarks.painting import PAINTED, opening
from benchmarks.timing import Times, within
from meshd_nodes.face.web.pages import PAGES
from meshd_nodes.mind.log.words import spaced
from tests.browsers import Web
from tests.mind.rig import Mind
from tests.scripted_model import ScriptedModel

CONVERSATIONS, TURNS = 5000, 5
QUESTION, ANSWER = "q" * 70, "a" * 700  # Each is replaced by as many bytes of prose.
DRAWN = {
    "chat": "main:has(#send) #conversations .row",
    "storage": "main:has(#usage .item) #largest .item",
}
LIVE = "main [id$=-problem] + [data-slot] > *"  # What a page's query has filled.


def rows(rig, context):
    device = rig.device("crowded")
    fill(device)
    web = rig.enter_context(closing(Web(device)))
    web.enter(context).close()
    size = f"{CONVERSATIONS:,} conversations and {ENTRIES:,} audit entries"
    for name in PAGES:
        url, drawn = f"{web.url}#/{name}", DRAWN.get(name, LIVE)
        times = Times(opening(context, url, drawn) for _ in range(7))
        yield within(f"the page `{name}` is usable, with {size}", times, 0.5)
    for name, kind, words, found in (
        ("chat", "a word that only the oldest has", "certbot", "certbot"),
        ("chat", "a word in every answer", "the", "the"),
        ("chat", "two common words", "invoice backup", "invoice"),
        ("chat", "a Japanese word", "東京", "東京"),
        ("audit", "a word that only the oldest has", "certbot", "certbot"),
        ("audit", "a common word", "rsync", "rsync"),
        ("audit", "two common words that never meet", "rsync übersicht", "No calls match"),
    ):
        times = Times(_searching(context, web, name, words, found) for _ in range(7))
        yield within(f"a search on the page `{name}`, with those: {kind}", times, 0.2)


def _searching(context, web, name, words, found):
    """From Enter, to the results painted."""
    with closing(context.new_page()) as page:
        page.goto(f"{web.url}#/{name}")
        page.locator(DRAWN.get(name, LIVE)).first.wait_for()
        page.get_by_role("searchbox").fill(words)
        results = "#conversations:has(mark)" if name == "chat" else '#audit[data-slot*="search="]'
        page.evaluate(PAINTED, [results, found])
        began = time.time()
        page.keyboard.press("Enter")
        return page.evaluate("painted") - began


def fill(device):
    """Give it copies of one real conversation with other words, and of one real run."""
    with ScriptedModel() as model, Mind(device, model) as mind:
        model.otherwise = lambda _: ANSWER
        (watch := mind.ask(QUESTION)).ended()
        for turn in range(2, TURNS + 1):
            watch.say(QUESTION)
            watch.ended(turn)
    device.cli("run", "local", "true", check=True)
    device.cli("down", check=True)
    with closing(sqlite3.connect(device.state / "mind.db")) as db, db:
        db.row_factory = sqlite3.Row
        events = [*map(dict, db.execute("SELECT * FROM events"))]
        columns = ", ".join(f":{name}" for name in events[0])
        db.executemany(f"INSERT INTO events VALUES ({columns})", _copies(events, watch.id))
    device.up()
    fill_journal(device)


def _copies(events, original):
    random = Random(0)
    rare = ("".join(random.choices("bdefgiklmnoprstu", k=7)) for _ in range(20_000))
    words = ["the", "and", "file", "invoice", "backup", "来週は東京で会議です", *rare]
    weights = [*accumulate(1 / rank for rank in range(1, len(words) + 1))]

    def prose(like, start=""):
        text = start + " ".join(random.choices(words, cum_weights=weights, k=len(like) // 4))
        return text.encode()[: len(like)].decode(errors="ignore").encode().ljust(len(like))

    for number in range(1, CONVERSATIONS):
        id, title = random.randbytes(6).hex(), prose(QUESTION, "certbot " * (number == 1))
        for event in events:
            changes = {original: id.encode(), QUESTION: title}
            if event["words"] and event["seq"] > 2:
                changes[event["words"]] = prose(event["words"])
            copy = {**event, "number": None, "conversation": id, "message": id + event["message"]}
            for old, new in changes.items():
                for column in ("record", "head"):
                    copy[column] = copy[column] and copy[column].replace(old.encode(), new)
            if event["words"]:
                copy["words"] = spaced(changes[event["words"]].decode())
            yield copy | {"at": event["at"] - CONVERSATIONS + number}
