"""The record of every call: what keeps a call from running twice, and the audit trail."""

import binascii
import errno
import time
from collections import Counter
from collections.abc import Container
from typing import Any, Final

import trio

from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.hand.runs.expiry import Expiry
from meshd_nodes.hand.runs.run import Run, run_name
from meshd_nodes.mesh.calls.outbox import Erasure, scope_of
from meshd_nodes.storage.database import Database
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Status
from meshd_protocol.states import State
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.convert import decode, encode

MIGRATIONS: Final = [
    """
    CREATE TABLE runs (
        id TEXT NOT NULL,
        caller TEXT NOT NULL,
        digest BLOB,
        origin TEXT NOT NULL,
        tool TEXT NOT NULL,
        summary TEXT NOT NULL,
        created REAL NOT NULL,
        state TEXT NOT NULL,
        mark INTEGER,
        approved_by TEXT,
        ended REAL,
        refused INTEGER NOT NULL DEFAULT 0,
        status BLOB,
        -- These three expire.
        args BLOB,
        result BLOB,
        output BLOB,
        UNIQUE (id, caller)
    );
    CREATE INDEX unfinished ON runs (ended) WHERE ended IS NULL;
    CREATE INDEX refusals ON runs (caller) WHERE refused;
    CREATE TABLE expiry (
        done_before INTEGER NOT NULL,  -- earlier runs have expired, or are in `expiring`
        kept INTEGER NOT NULL          -- bytes that are yet to expire
    );
    INSERT INTO expiry VALUES (0, 0);
    CREATE TABLE expiring (run INTEGER PRIMARY KEY)
    """,
    "CREATE TABLE words (last INTEGER PRIMARY KEY, rows BLOB NOT NULL, lines BLOB NOT NULL)",
    "ALTER TABLE runs ADD COLUMN scope TEXT NOT NULL DEFAULT ''",
]
_ARGUMENTS_KEPT: Final = 64 * 1024
LARGE_RESULT: Final = 1024 * 1024  # The database would take several times as long as a file.
_IN_A_FILE: Final = b"\xc1"  # The one byte that is never msgpack. The file's checksum follows.
_EXPIRED: Final = "Its result has expired (limits.output_days and all_output_mib)."


class Journal:
    """Writes runs to the database, and makes a `Run` again from each row that is asked for.

    A method that writes raises MeshError if the disk refuses. It commits but does not sync: for
    that, wait for `database.synced`.
    """

    def __init__(self, database: Database, store: OutputStore, refusals_kept: int) -> None:
        self.database = database
        database.presize_log()
        self.expiry = Expiry(database, store.journal_limit)
        self._store = store
        self._unrecorded: dict[tuple[str, str], Run] = {}
        self._refusals_kept = refusals_kept
        self._new_refusals: Counter[str] = Counter()

    def find(self, caller: str, id: str) -> Run | None:
        found = self._runs("id = ? AND caller = ?", id, caller)
        return found[0] if found else self._unrecorded.get((caller, id))

    def with_id(self, id: str) -> list[Run]:
        return self._runs("id = ?", id)

    def scope(self, run: Run) -> str:
        """That of a stored run, whose `call` has only what a replay needs."""
        rows = self.database.read("SELECT scope FROM runs WHERE rowid = ?", run.entry.row)
        return str(rows[0][0])

    def unfinished(self) -> list[Run]:
        return self._runs("ended IS NULL")

    def unrecorded(self, caller: str, call: Call) -> Run:
        """Make a run that nothing starts: to be evaluated, or to be an entry of the audit."""
        return Run(caller, call, b"", self._store, held=False)

    def record(self, run: Run, state: State, mark: int | None = None) -> None:
        """Commit a step towards running. `mark` is what a command's processes will carry."""
        run.entry.mark = mark
        progress = (state, run.entry.mark, run.approval.decided_by)
        if run.entry.row is not None:
            sql = "UPDATE runs SET state = ?, mark = ?, approved_by = ? WHERE rowid = ?"
            self.database.write(sql, *progress, run.entry.row)
            return
        call, args = run.call, pack(run.call.args)
        args = args if len(args) <= _ARGUMENTS_KEPT else b""
        run.entry.row = self.database.write(
            "INSERT INTO runs (id, caller, digest, origin, tool, summary, created, args, state,"
            " mark, approved_by, scope) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(call.id, run.caller, run.digest, call.origin, call.tool, summary(call), time.time()),
            *(args or None, *progress, scope_of(call)),
        ).lastrowid
        self.expiry.add(len(args))

    async def set_aside(self, run: Run, result: bytes) -> bytes:
        """Put a large result on the disk. Returns what `conclude` takes in its place."""
        if await self._store.keep_result(run.name, result):
            return await trio.to_thread.run_sync(_reference, result)
        return result

    def conclude(self, run: Run, state: State, output: bytes | None, result: bytes | None) -> None:
        """Commit a run's end. `output` is from `RunOutput.close`, and `result` is packed."""
        # What a peer can cause with no grant at all is kept only within a bound.
        refused = run.entry.row is None
        if refused:
            self.record(run, State.QUEUED)
        status = encode(run.final_status(state))
        self.database.settle(
            "UPDATE runs SET state = ?, approved_by = ?, ended = ?, refused = ?, status = ?,"
            " result = ?, output = ? WHERE rowid = ?",
            *(
                state,
                run.approval.decided_by,
                time.time(),
                refused,
                status,
                result,
                output,
                run.entry.row,
            ),
        )
        self.expiry.add(len(status) + len(result or b"") + len(output or b""))
        if refused:
            self._bound_refusals(run.caller)

    def erase(self, callers: Container[str], erasure: Erasure) -> list[str]:
        """Keep only the ids and outcomes of these callers' ended runs, and of anyone's diffs.

        Returns the names of those runs.
        """
        sql = "SELECT rowid, scope, id, caller, tool FROM runs WHERE ended IS NOT NULL"
        if found := {
            row: run_name(caller, id)
            for row, scope, id, caller, tool in self.database.read(sql)
            if erasure.covers(scope, id) and (caller in callers or tool == "show_changes")
        }:
            self.expiry.erase([*found])
            self.database.rewrite()
            self.database.presize_log()
        return [*found.values()]

    def remember(self, run: Run) -> None:
        """Keep a refusal that the disk would not take, so that a repeat is refused too."""
        kept = Run(
            run.caller, Call(run.call.id, run.call.tool), run.digest, self._store, held=False
        )
        kept.state, kept.outcome.error = run.state, run.outcome.error
        self._unrecorded[run.caller, run.call.id] = kept
        if len(self._unrecorded) > self._refusals_kept:
            del self._unrecorded[next(iter(self._unrecorded))]

    def _bound_refusals(self, caller: str) -> None:
        if self._new_refusals[caller] % (self._refusals_kept // 10 + 1) == 0:
            self.expiry.forget_refusals(caller, self._refusals_kept)
        self._new_refusals[caller] += 1

    def _runs(self, which: str, *values: object) -> list[Run]:
        return self.database.load(self._run, f"SELECT rowid, * FROM runs WHERE {which}", *values)

    def _run(self, row: Any) -> Run:
        args = unpack(row["args"]) if row["args"] and row["tool"] == "run" else {}
        call = Call(row["id"], row["tool"], args, origin=row["origin"])
        run = Run(row["caller"], call, row["digest"], self._store, held=False)
        run.entry.row, run.entry.mark = row["rowid"], row["mark"]
        run.approval.credit(row["approved_by"])
        run.state = State(row["state"])
        if not row["status"]:
            run.output.recover(None, None)
            return run
        status = decode(row["status"], Status)
        run.outcome.exit_code, run.outcome.error = status.exit_code, status.error
        run.outcome.blocked = status.blocked
        if status.sizes:
            run.output.recover(row["output"], status.sizes)
        if row["result"] and row["result"][:1] == _IN_A_FILE:
            self._fetch_result(run, row["result"])
        elif row["result"]:
            run.outcome.result = unpack(row["result"])
        elif row["result"] is not None:
            run.outcome.error = Problem(Code.GAP, _EXPIRED)
        return run

    def _fetch_result(self, run: Run, reference: bytes) -> None:
        try:
            if _reference(result := self._store.result(run.name)) != reference:
                raise OSError(errno.EIO, "its file is damaged")
            run.outcome.result = unpack(result)
        except FileNotFoundError:
            run.outcome.error = Problem(Code.GAP, _EXPIRED)
        except OSError as error:  # The journal itself is sound.
            folder, cause = self._store.folder, error.strerror
            run.outcome.error = Problem(
                Code.GAP, f"Its result cannot be read from {folder}: {cause}."
            )


def _reference(result: bytes) -> bytes:
    return _IN_A_FILE + binascii.crc32(result).to_bytes(4)
