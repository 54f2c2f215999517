"""Finding the journal's entries that hold some words.

A row's words are too costly to index as each call is made, and the rows too large to read through
for each search. So the table `words` gets a compressed copy of them later, a block of rows at a
time. Refusals stay out of it: they are few, and are deleted again.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final
from unicodedata import normalize

import trio

from meshd_nodes.changes import Changes
from meshd_nodes.storage.database import Database
from meshd_protocol.errors import MeshError
from meshd_protocol.text import one_line
from meshd_protocol.wire.codec import pack, unpack

BLOCK: Final = 1000
_INDEX_DELAY: Final = 5.0
_LINE: Final = "tool || ' ' || summary"
_CUT: Final = "..."  # How a summary that was cut short ends, once it is folded.

_Block = tuple[list[int], str]  # Rowids in rising order, and a folded line for each.


def fold(text: str) -> str:
    """Text as it is compared: in one case and width, without accents or a shell's quoting of '."""
    text = text.replace("""'"'"'""", "'")
    if text.isascii():
        return text.lower()
    return normalize("NFC", re.sub("[\u0300-\u036f]", "", normalize("NFKD", text).casefold()))


def words_of(search: str) -> list[str]:
    """The words of a search, spelt as a summary would have them."""
    return [*dict.fromkeys(fold(" ".join(map(one_line, search.split()))).split())]


class WordIndex:
    """The table `words` of a journal. A search is right however far behind it is."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def keep_current(self, runs_change: Changes) -> None:
        """Index what is new, a little after runs have come or gone. It never returns."""
        while True:
            with suppress(MeshError):  # On a full disk, searches only get slower.
                while self._index_a_block():
                    await trio.sleep(0)
            await runs_change.next()
            await trio.sleep(_INDEX_DELAY)

    def candidates(self, search: str, before: int) -> Iterator[list[int]]:
        """Rowids below `before`, newest first, in a list for each short step of the work.

        They are the rows that hold all the words, those whose summary was cut short, and those
        with just this id. A part of an id does not count: any short word is in some random one.
        """
        sql = f"SELECT rowid, {_LINE} FROM runs INDEXED BY refusals WHERE refused"
        words, read = words_of(search), self._database.read
        named = (row for (row,) in read("SELECT rowid FROM runs WHERE id = ?", search.strip()))
        others = sorted({*named, *_matching(_block(read(sql)), words)})
        for block in self._blocks(before):
            found = {*_matching(block, words)}
            while others and others[-1] >= block[0][0]:
                found.add(others.pop())
            yield sorted((row for row in found if row < before), reverse=True)
        yield [row for row in reversed(others) if row < before]

    def _blocks(self, before: int) -> Iterator[_Block]:
        """All rows but refusals, newest first: those not indexed yet, and then the rest."""
        read, indexed = self._database.read, self._indexed()
        while rows := read(
            f"SELECT rowid, {_LINE} FROM runs WHERE rowid > ? AND rowid < ? AND NOT refused"
            " ORDER BY rowid DESC LIMIT ?",
            *(indexed, before, BLOCK),
        ):
            before = rows[-1][0]
            yield _block(rows[::-1])
        ((last,),) = read("SELECT min(last) FROM words WHERE last >= ?", before)
        last = min(last or indexed, indexed)
        sql = "SELECT rows, lines FROM words WHERE last <= ? ORDER BY last DESC LIMIT 1"
        while stored := self._database.load(_unpacked, sql, last):
            last = stored[0][0][0] - 1
            yield stored[0]

    def _indexed(self) -> int:
        """The last rowid in the index."""
        return self._database.read("SELECT max(last) FROM words")[0][0] or 0

    def _index_a_block(self) -> bool:
        """Returns False, and does nothing, if there are too few new rows for one."""
        indexed = self._indexed()
        if (self._database.read("SELECT max(rowid) FROM runs")[0][0] or 0) < indexed + BLOCK:
            return False
        sql = f"SELECT rowid, {_LINE} FROM runs WHERE rowid > ? AND NOT refused ORDER BY 1 LIMIT ?"
        rows, lines = _block(self._database.read(sql, indexed, BLOCK))
        if len(rows) < BLOCK:
            return False
        packed = zlib.compress(lines.encode(), 1)
        self._database.write("INSERT INTO words VALUES (?, ?, ?)", rows[-1], pack(rows), packed)
        return True


def _block(rows: Sequence[Any]) -> _Block:
    lines = "".join(row[1].replace("\n", " ") + "\n" for row in rows)
    return [row[0] for row in rows], fold(lines)


def _unpacked(stored: Any) -> _Block:
    try:
        return unpack(stored[0]), zlib.decompress(stored[1]).decode()
    except zlib.error as error:
        raise ValueError(error) from None


def _matching(block: _Block, words: Sequence[str]) -> list[int]:
    rows, lines = block
    if f"{_CUT}\n" not in lines and not all(word in lines for word in words):
        return []
    left = list(zip(rows, lines.split("\n"), strict=False))
    for word in words:
        left = [each for each in left if word in each[1] or each[1].endswith(_CUT)]
    return [row for row, _ in left]
