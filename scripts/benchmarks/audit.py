"""A search through the long audit trails of many Hands."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from random import Random

from benchmarks.timing import cpu_seconds, in_turns, within
from meshd_protocol.crypto.digests import summary
from meshd_protocol.messages.runs import Call
from meshd_protocol.wire.codec import pack
from tests.devices import eventually

HANDS, ENTRIES = 20, 100_000
COMMANDS = (
    "git -C projects/site-{0} log --oneline -n {1}",
    "make -C build/target-{0} test JOBS={1}",
    "rsync -a /srv/data/{0}/ /mnt/backup/{0}-{1}/",
    "python scripts/report.py --customer {0} --out reports/{1}.csv",
    "grep -rn Übersicht-{1} docs/{0}",
)


def _past_calls():
    """Rows of a journal. Only the oldest is about a certificate."""
    random, now = Random(0), time.time()
    for n in range(ENTRIES):
        line = random.choice(COMMANDS).format(random.randrange(10**6), random.randrange(1000))
        call = Call(random.randbytes(11).hex(), "run", {"command": line if n else "certbot renew"})
        yield call.id, summary(call), pack(call.args), now - ENTRIES + n


def fill_journal(hand):
    """Add them as copies of the real run that its journal has, and wait until they are indexed."""
    hand.cli("down", check=True)
    with closing(sqlite3.connect(hand.state / "journal.db")) as db, db:
        same = "caller, digest, origin, tool, state, mark, approved_by, status"
        db.executemany(
            f"INSERT INTO runs (id, summary, args, created, ended, {same})"
            f" SELECT ?1, ?2, ?3, ?4, ?4, {same} FROM runs WHERE rowid = 1",
            _past_calls(),
        )
    hand.up()
    eventually(lambda: _is_idle([hand]))


def _is_idle(hands):
    before = sum(cpu_seconds(hand.pid) for hand in hands)
    time.sleep(1)
    return sum(cpu_seconds(hand.pid) for hand in hands) - before < 0.05


def rows(rig):
    hands = [rig.hand(f"hand{number}") for number in range(HANDS)]
    rig.meshd("run", "@all", "true")()
    first, *others = hands
    fill_journal(first)
    for hand in hands:
        rig.meshd("down", device=hand)()
    for hand in others:
        shutil.copy(first.state / "journal.db", hand.state)
    for hand in hands:
        hand.up()
    eventually(lambda: all(map(rig.laptop.sees, hands)) and _is_idle(hands))
    for kind, words, count in (
        ("a word that only the oldest has", "certbot", HANDS),
        ("a common word", "rsync", 50),
        ("two common words that never meet", "rsync übersicht", 0),
    ):
        command = ("audit", "--on", "@all", "--search", words)
        assert len(json.loads(rig.laptop.cli(*command, "--json", check=True).stdout)) == count
        (times,) = in_turns(rig.meshd(*command), rounds=5)
        yield within(f"audit search, {HANDS} Hands with {ENTRIES:,} entries each: {kind}", times, 1)
