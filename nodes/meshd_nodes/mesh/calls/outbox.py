"""The calls that this device has made, and what it last heard of each."""

import time
from enum import IntEnum
from typing import Any, Final

from attrs import define, evolve

from meshd_nodes.storage.database import Database
from meshd_protocol.crypto.digests import summary
from meshd_protocol.errors import Code
from meshd_protocol.messages.links import Problem
from meshd_protocol.messages.runs import Call, Signal, Status
from meshd_protocol.states import TERMINAL, State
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
    """
]
_MESSAGE_KEPT: Final = 1000


class StopKind(IntEnum):
    NO = 0
    IF_INPUT_OPEN = 1
    YES = 2


@define
class Sent:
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
        status = self.status or Status(State.QUEUED)
        if self.settled:
            return status
        state = State.STOPPING if self.stop is StopKind.YES else status.state
        return evolve(status, state=state, stale=stale)


class Outbox:
    """An unsettled call has one `Sent`, which all who follow that call share."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.unsettled = {(sent.peer, sent.id): sent for sent in self._stored("WHERE NOT settled")}

    def find(self, peer: str, id: str) -> Sent | None:
        if sent := self.unsettled.get((peer, id)):
            return sent
        return next(iter(self._stored("WHERE id = ? AND peer = ?", id, peer)), None)

    def with_id(self, id: str) -> list[Sent]:
        stored = self._stored("WHERE id = ?", id)
        return [self.unsettled.get((sent.peer, id), sent) for sent in stored]

    def recent(self, limit: int) -> list[Sent]:
        stored = self._stored("ORDER BY rowid DESC LIMIT ?", limit)
        every = {sent.row: sent for sent in (*stored, *self.unsettled.values())}
        return [every[row] for row in sorted(every)]

    def add(
        self, peer: str, call: Call, digest: bytes, epoch: bytes, *, detached: bool, piped: bool
    ) -> Sent | None:
        """None if the id is taken."""
        facts = (call.id, peer, digest, epoch, call.tool, summary(call), time.time())
        cursor = self.database.write(
            "INSERT INTO calls (id, peer, digest, epoch, tool, summary, created, detached, piped,"
            " call) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(*facts, detached, piped, encode(call)),
        )
        if not cursor.rowcount:
            return None
        sent = Sent(cursor.lastrowid or 0, *facts, detached, piped, call)
        self.unsettled[peer, call.id] = sent
        return sent

    def forestall(self, peer: str, id: str) -> None:
        """A cancel that overtakes its call leaves a record for the call to find."""
        early = Problem(Code.CANCELLED, "Cancelled before it was sent.")
        self.database.settle(
            "INSERT INTO calls (id, peer, epoch, tool, summary, created, detached, piped, settled,"
            " status) VALUES (?, ?, x'', '', '', ?, 0, 0, 1, ?)",
            *(id, peer, time.time(), encode(Status(State.CANCELLED, error=early))),
        )

    def heard(self, sent: Sent, status: Status) -> None:
        """Keep the Hand's word, without the result. The first terminal state stays."""
        if status.result is not None or status.error:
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

    def stop(self, sent: Sent, stop: StopKind) -> None:
        sent.stop = max(sent.stop, stop)
        self.database.settle("UPDATE calls SET stop = ? WHERE rowid = ?", sent.stop, sent.row)

    def _stored(self, which: str, *values: object) -> list[Sent]:
        return self.database.load(_sent, f"SELECT rowid, * FROM calls {which}", *values)


def shortened(status: Status) -> Status:
    """What is kept of a status for good. Its size has a bound."""
    error = status.error
    if error and len(error.message) > _MESSAGE_KEPT:
        error = Problem(error.code, error.message[:_MESSAGE_KEPT] + "…")
    return evolve(status, result=None, error=error)


def _sent(row: Any) -> Sent:
    return Sent(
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
