"""Taking arguments, results and short output out of the journal, in the order the runs ended.

An index by end would cost every call a write. So a cursor walks the runs in the order they began,
and puts a batch at a time into `expiring`, where a long run stays until its own turn comes.
"""

import math
import time
from collections.abc import Iterable
from typing import Any, Final

from meshd_nodes.ages import Ages
from meshd_nodes.changes import Changes
from meshd_nodes.mesh.calls.outbox import ERASED, erased, shortened
from meshd_nodes.storage.database import Database
from meshd_protocol.messages.runs import Status
from meshd_protocol.wire.convert import decode, encode

_BATCH: Final = 500
_SIZE: Final = " + ".join(
    f"ifnull(length({each}), 0)" for each in ("args", "status", "result", "output")
)
_STAYS: Final = (
    "id, caller, digest, origin, tool, summary, created, state, approved_by, ended, refused, scope"
)


class Expiry:
    """Keeps the bulky columns of the journal within an age and within `limit` bytes.

    A run's id and outcome stay for good, so that it never runs again.
    """

    def __init__(self, database: Database, limit: int) -> None:
        self._database = database
        self._limit = limit
        self._uncounted = 0
        self._step = limit // 256
        self._grown = Changes()
        self._ages = Ages()

    def add(self, size: int) -> None:
        """Note that the journal has grown by `size` bytes that will expire."""
        self._ages.notice()
        self._uncounted += size
        if self._uncounted > self._step:
            self._grown.announce()

    async def growth(self) -> None:
        """Wait until the journal has grown enough to be worth an `advance`."""
        await self._grown.until(lambda: self._uncounted > self._step)

    def count(self) -> None:
        """Save the growth that `add` has noted."""
        if self._uncounted:
            self._database.settle("UPDATE expiry SET kept = kept + ?", self._uncounted)
            self._uncounted = 0

    def advance(self, seconds: float) -> bool:
        """Do one batch of what is too old, or over the limit. False when there is none."""
        self.count()
        read, cutoff = self._database.read, self._ages.cutoff(seconds)
        ((cursor, kept),) = read("SELECT done_before, kept FROM expiry")
        ahead = read("SELECT created FROM runs WHERE rowid >= ? ORDER BY rowid LIMIT 1", cursor)
        horizon = ahead[0][0] if ahead else math.inf  # No run beyond the cursor ended earlier.
        due, excess = [], kept - self._limit
        for run, ended, size in read(
            f"SELECT run, ended, {_SIZE} FROM expiring CROSS JOIN runs ON runs.rowid = run"
            " WHERE ended <= ? ORDER BY ended LIMIT ?",
            *(horizon, _BATCH),
        ):
            if ended >= cutoff and excess <= 0:
                break
            due.append(run)
            excess -= size
        if due:
            self._slim(due, kept - self._limit - excess)
        elif ahead and (excess > 0 or not cutoff <= horizon <= time.time()):
            # A run that began while the clock was ahead must not hold up those after it.
            self._move_cursor(cursor)
        else:
            return False
        return True

    def forget_refusals(self, caller: str, keep: int) -> None:
        """Delete all but a caller's newest `keep` refused calls."""
        old = self._database.read(
            f"SELECT rowid, {_SIZE} FROM runs WHERE caller = ? AND refused"
            " ORDER BY rowid DESC LIMIT -1 OFFSET ?",
            *(caller, keep),
        )
        if old:
            self.count()
            runs, freed = zip(*old, strict=True)
            self._database.settle_together(_deletion(runs, sum(freed)))

    def erase(self, runs: list[int]) -> None:
        """Take all text out of these ended runs now, with their summaries and their index."""
        self.count()
        sql, rows, freed = f"SELECT status, {_SIZE} FROM runs WHERE rowid = ?", [], 0
        for run in runs:
            ((status, size),) = self._database.read(sql, run)
            rows.append((ERASED, left := encode(erased(decode(status, Status))), run))
            freed += size - len(left)
        self._database.settle_together(
            {
                "UPDATE runs SET summary = ?, status = ?, args = NULL, output = NULL,"
                " result = CASE WHEN result IS NOT NULL THEN x'' END WHERE rowid = ?": rows,
                "UPDATE expiry SET kept = max(0, kept - ?)": [[freed]],
                "DELETE FROM words WHERE last >= ?": [[min(runs)]],  # They are indexed again.
            }
        )

    def _move_cursor(self, cursor: int) -> None:
        sql = "SELECT rowid FROM runs WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        runs = self._database.read(sql, cursor, _BATCH)
        self._database.settle_together(
            {
                "INSERT OR IGNORE INTO expiring VALUES (?)": runs,
                "UPDATE expiry SET done_before = ?": [[runs[-1][0] + 1]],
            }
        )

    def _slim(self, runs: list[int], freed: int) -> None:
        """Write these rows anew without what expires.

        An UPDATE would leave each of them alone in its old page.
        """
        rows = self._database.load(
            lambda row: (*row[:-1], encode(shortened(decode(row[-1], Status)))),
            f"SELECT rowid, {_STAYS}, CASE WHEN length(result) IS NOT NULL THEN x'' END, status"
            f" FROM runs WHERE rowid IN ({', '.join('?' * len(runs))})",
            *runs,
        )
        values = ", ".join("?" * len(rows[0]))
        insert = f"INSERT INTO runs (rowid, {_STAYS}, result, status) VALUES ({values})"
        self._database.settle_together({**_deletion(runs, freed), insert: rows})


def _deletion(runs: Iterable[int], freed: int) -> dict[str, list[Any]]:
    each = [[run] for run in runs]
    return {
        "DELETE FROM runs WHERE rowid = ?": each,
        "DELETE FROM expiring WHERE run = ?": each,
        "UPDATE expiry SET kept = max(0, kept - ?)": [[freed]],
    }
