"""Searching conversations."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from meshd_nodes.mind.log.schema import open_database
from meshd_nodes.mind.log.words import phrases, spaced

SAMPLE = Path(__file__).parents[1] / "samples/0.1.0/mind.db"


def test_each_conversation_is_found_once_by_words_anywhere_in_it(mind, script, laptop):
    def found(words, **more):
        matches = mind.request("search", words=words, **more)["matches"]
        return [(each["conversation"], each["excerpt"]) for each in matches]

    script.script("The plumber is paid.", "来週は東京で会議があります。", *["Yes."] * 21)
    (old := mind.ask("Find the invoice")).ended()
    (trip := mind.ask("Plan the trip")).ended()
    (busy := mind.ask("invoice 0")).ended()
    for number in range(1, 21):
        busy.events.clear()
        busy.say(f"invoice {number}")
        busy.ended()
    assert found("invoice") == [(busy.id, "invoice 20"), (old.id, "Find the invoice")]
    assert len(found("invoice", conversation=busy.id, limit=50)) == 21
    assert found("invoices plumb") == [(old.id, "The plumber is paid.")]
    assert found("invoice 7") == [(busy.id, "invoice 7")]
    assert found("東京") == found("trip 会議") == [(trip.id, "来週は東京で会議があります。")]
    assert found("京東") == found("invoice trip") == []
    old.request("rename", title="Taxes résumé")
    assert found("taxes") == found("re\u0301sume\u0301") == [(old.id, "Taxes résumé")]

    listed = laptop.cli("history", "--search", "invoice", "--limit", "1", check=True)
    assert busy.id in listed.stdout and old.id not in listed.stdout
    assert listed.stderr == "1 shown, and there are more. --limit lists more.\n"

    trip.request("delete")
    # Not its reserve, whose random bytes may spell any one character.
    stored = b"".join((laptop.state / name).read_bytes() for name in ("mind.db", "mind.db-wal"))
    assert not any(character.encode() in stored for character in "東京会議")


def test_what_the_first_release_stored_is_indexed_anew(tmp_path):
    file = shutil.copy(SAMPLE, tmp_path)
    with closing(sqlite3.connect(file)) as old, old:
        old.execute(
            "INSERT INTO events"
            " (conversation, seq, type, message, at, is_root, busy, record, words)"
            " VALUES ('c', 1, 'reply', 'm', 0, 1, 0, x'', '来週は東京で会議')"
        )
    with closing(open_database(file)) as database:
        database.write("INSERT INTO said (said) VALUES ('integrity-check')")
        for word in ("東京", "Deliver"):
            (query,) = phrases([spaced(word)])
            assert len(database.read("SELECT rowid FROM said WHERE said MATCH ?", query)) == 1
