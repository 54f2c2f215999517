"""The calls that this device has made, and what it last heard of each."""

import time
from enum import IntEnum
from typing import Any, Final

from attrs import define, evolve, frozen

from meshd_nodes.storage.database import Database
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Signal, Status
from meshd_protocol.states import TERMINAL, State
from meshd_protocol.text import well_formed
from meshd_protocol.wire.convert import decode, encode

MIGRATIONS: Final = [
    """
    CREATE TABLE calls (
        id TEXT NOT NULL,
        peer TEXT NOT NULL,
        digest BLOB,
        epoch BLOB NOT NULL,     -- the Hand's, when the call was first sent
        tool TEXT NOT NULL,
        summary TEXT NOT NULL,
        created REAL NOT NULL,
        detached INTEGER NOT NULL,
        piped INTEGER NOT NULL,
        stop INTEGER NOT NULL DEFAULT 0,
        settled INTEGER NOT NULL DEFAULT 0,
        status BLOB,             -- NULL until the Hand has answered
        call BLOB,               -- NULL once it has
        UNIQUE (id, peer)
    );
    CREATE INDEX unsettled ON calls (settled) WHERE NOT settled
    """,
    "ALTER TABLE calls ADD COLUMN scope TEXT NOT NULL DEFAULT ''",
]
ERASED: Final = "(its conversation was deleted)"
_MESSAGE_KEPT: Final = 1000


@frozen
class Erasure:
    """The calls of deleted conversations: those with one of these scopes or ids.

    The ids are for the calls that 0.1.0 stored, which have no scope.
    """

    scopes: set[str]
    ids: set[str]

    def covers(self, scope: str, id: str) -> bool:
        return scope in self.scopes or (not scope and id in self.ids)


def scope_of(call: Call) -> str:
    """The scope with which a call is erased. A person's diff or undo quotes its conversation."""
    work = call.args.get("work") if call.tool in ("show_changes", "apply_changes") else None
    return call.scope or (well_formed(work[:256]) if isinstance(work, str) else "")


class StopKind(IntEnum):
    """Whether a call is to be cancelled. A higher value overrides a lower one."""

    NO = 0
    IF_INPUT_OPEN = 1
    YES = 2


@define
class SentCall:
    """The record of one call. It is settled once a terminal state has been heard."""

    row: int
    id: str
    peer: str
    digest: bytes | None  # None for a call that was cancelled before it was made.
    epoch: bytes
    tool: str
    summary: str
    created: float
    detached: bool
    piped: bool
    call: Call | None
    stop: StopKind = StopKind.NO
    status: Status | None = None
    signal: Signal = "TERM"  # That a stop begins with, whichever task sends it first.

    @property
    def settled(self) -> bool:
        return self.status is not None and self.status.state in TERMINAL

    def shown(self, *, stale: bool) -> Status:
        """The status for a client. `stale` means that the Hand cannot be asked now."""
        status = self.status or Status(State.QUEUED)
        if self.settled:
            return status
        state = State.STOPPING if self.stop is StopKind.YES else status.state
        return evolve(status, state=state, stale=stale)


class Outbox:
    """The records of calls, in `calls.db`. It commits, and leaves syncing to its user.

    An unsettled call has one `SentCall`, which all who follow that call share.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.unsettled = {(sent.peer, sent.id): sent for sent in self._stored("WHERE NOT settled")}

    def find(self, peer: str, id: str) -> SentCall | None:
        if sent := self.unsettled.get((peer, id)):
            return sent
        return next(iter(self._stored("WHERE id = ? AND peer = ?", id, peer)), None)

    def with_id(self, id: str) -> list[SentCall]:
        stored = self._stored("WHERE id = ?", id)
        return [self.unsettled.get((sent.peer, id), sent) for sent in stored]

    def recent(self, limit: int) -> list[SentCall]:
        """The last `limit` calls and all that are unsettled, oldest first."""
        stored = self._stored("ORDER BY rowid DESC LIMIT ?", limit)
        every = {sent.row: sent for sent in (*stored, *self.unsettled.values())}
        return [every[row] for row in sorted(every)]

    def add(
        self, peer: str, call: Call, digest: bytes, epoch: bytes, *, detached: bool, piped: bool
    ) -> SentCall | None:
        """Store a new call and return its record, or None if the id is taken on that peer."""
        facts = (call.id, peer, digest, epoch, call.tool, summary(call), time.time())
        cursor = self.database.write(
            "INSERT INTO calls (id, peer, digest, epoch, tool, summary, created, detached, piped,"
            " call, scope) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(*facts, detached, piped, encode(call), scope_of(call)),
        )
        if not cursor.rowcount:
            return None
        sent = SentCall(cursor.lastrowid or 0, *facts, detached, piped, call)
        self.unsettled[peer, call.id] = sent
        return sent

    def cancel_in_advance(self, peer: str, id: str) -> None:
        """Store a call that has not been submitted as cancelled, so that it never is sent."""
        early = Problem(Code.CANCELLED, "Cancelled before it was sent.")
        self.database.settle(
            "INSERT INTO calls (id, peer, epoch, tool, summary, created, detached, piped, settled,"
            " status) VALUES (?, ?, x'', '', '', ?, 0, 0, 1, ?)",
            *(id, peer, time.time(), encode(Status(State.CANCELLED, error=early))),
        )

    def heard(self, sent: SentCall, status: Status) -> None:
        """Store the status that the Hand reported, without its result.

        The first terminal state stays, whatever is heard later.
        """
        if sent.summary == ERASED:
            status = erased(status)
        elif status.result is not None or status.error:
            status = shortened(status)
        if sent.settled or status == sent.status:
            return
        sent.status, sent.call = status, None
        self.database.settle(
            "UPDATE calls SET status = ?, settled = ?, call = NULL WHERE rowid = ?",
            *(encode(status), sent.settled, sent.row),
        )
        if sent.settled:
            del self.unsettled[sent.peer, sent.id]

    def stop(self, sent: SentCall, stop: StopKind) -> None:
        """Store that the call is to be cancelled. If that fails, `sent` still says so."""
        sent.stop = max(sent.stop, stop)
        self.database.settle("UPDATE calls SET stop = ? WHERE rowid = ?", sent.stop, sent.row)

    def erase(self, erasure: Erasure) -> None:
        """Keep only the ids and outcomes of these calls. Those that have not ended are to stop."""
        rows = []
        for row, scope, id in self.database.read("SELECT rowid, scope, id FROM calls"):
            if erasure.covers(scope, id):
                (sent,) = self._stored("WHERE rowid = ?", row)
                sent = self.unsettled.get((sent.peer, id), sent)
                sent.summary, sent.call, sent.stop = ERASED, None, StopKind.YES
                sent.status = sent.status and erased(sent.status)
                rows.append((ERASED, sent.stop, sent.status and encode(sent.status), row))
        if rows:
            sql = "UPDATE calls SET summary = ?, stop = ?, status = ?, call = NULL WHERE rowid = ?"
            self.database.settle_together({sql: rows})
            self.database.rewrite()

    def move(self, old: str, new: str) -> None:
        """File the calls to a Hand under the id that it has now."""
        self.database.settle("UPDATE OR IGNORE calls SET peer = ? WHERE peer = ?", new, old)
        for key in [key for key in self.unsettled if key[0] == old]:
            sent = self.unsettled[new, key[1]] = self.unsettled.pop(key)
            sent.peer = new

    def _stored(self, which: str, *values: object) -> list[SentCall]:
        return self.database.load(_sent, f"SELECT rowid, * FROM calls {which}", *values)


def shortened(status: Status) -> Status:
    """A status as it is kept for good: with no result, and a message of bounded length."""
    error = status.error
    if error and len(error.message) > _MESSAGE_KEPT:
        error = Problem(error.code, error.message[:_MESSAGE_KEPT] + "…")
    return evolve(status, result=None, error=error)


def erased(status: Status) -> Status:
    """A status with no text in it."""
    error = status.error and Problem(status.error.code, ERASED)
    return evolve(status, result=None, error=error, reason="", blocked=[])


def _sent(row: Any) -> SentCall:
    return SentCall(
        row["rowid"],
        **{
            key: row[key] for key in ("id", "peer", "digest", "epoch", "tool", "summary", "created")
        },
        detached=bool(row["detached"]),
        piped=bool(row["piped"]),
        call=row["call"] and decode(row["call"], Call),
        stop=StopKind(row["stop"]),
        status=row["status"] and decode(row["status"], Status),
    )
