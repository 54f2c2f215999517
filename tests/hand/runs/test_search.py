"""The index finds what reading every row would, however far behind it is."""

from contextlib import closing
from tempfile import TemporaryDirectory
from unittest.mock import patch

import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import wait_all_tasks_blocked

from meshd_nodes.changes import Changes
from meshd_nodes.hand.runs import journal, search
from meshd_nodes.storage.database import Database

ROWS = st.lists(st.tuples(st.text("abÄ ", max_size=4), st.booleans()), max_size=25)
INSERT = (
    "INSERT INTO runs (id, caller, origin, tool, summary, created, state, refused)"
    " VALUES (random(), '', '', '', ?, 0, '', ?)"
)


async def catch_up(index):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(index.keep_current, Changes())
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()


@settings(max_examples=60)
@given(ROWS, ROWS, st.sampled_from(["a", "B", "ä b", "ab"]), st.integers(1, 52))
def test_it_finds_the_rows_that_hold_all_the_words(indexed, later, text, before):
    with (
        patch.object(search, "BLOCK", 3),
        TemporaryDirectory() as folder,
        closing(Database(f"{folder}/journal.db", journal.MIGRATIONS)) as database,
    ):
        index = search.WordIndex(database)
        for row in indexed:
            database.write(INSERT, *row)
        trio.run(catch_up, index)
        for row in later:
            database.write(INSERT, *row)
        assert len(database.read("SELECT 1 FROM words")) == sum(not r for _, r in indexed) // 3
        steps = index.candidates(text, before)
        found = [row for step in steps for row in step]
    words = text.lower().replace("ä", "a").split()
    assert found[::-1] == [
        number
        for number, (summary, _) in enumerate([*indexed, *later][: before - 1], start=1)
        if all(word in summary.replace("Ä", "a") for word in words)
    ]
