"""Reading the journal as an audit trail."""

from typing import Any

from meshd_nodes.mesh.peers import Peers
from meshd_nodes.storage.database import Database
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import Audit, AuditEntry, AuditQuery
from meshd_protocol.messages.runs import Status
from meshd_protocol.states import State
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.convert import decode


def audit(database: Database, peers: Peers, query: AuditQuery) -> Audit:
    """One page, newest first."""
    conditions: dict[str, object] = {
        "rowid < ?": query.before,
        "created >= ?": query.since,
        "created <= ?": query.until,
        "instr(?, ' ' || state || ' ')": f" {' '.join(query.states)} " if query.states else None,
        "instr(caller, ?) = 1": _caller(peers, query.peer) if query.peer else None,
    }
    used = {sql: value for sql, value in conditions.items() if value is not None}
    entries = database.load(
        lambda row: _entry(row, peers),
        "SELECT rowid, id, caller, origin, tool, summary, args, state, status, approved_by,"
        f" created, ended FROM runs WHERE {' AND '.join(used) or 1} ORDER BY rowid DESC LIMIT ?",
        *(*used.values(), min(query.limit, 100)),
    )
    return Audit(entries)


def _caller(peers: Peers, name: str) -> str:
    try:
        return peers.named(name).id
    except MeshError:
        if len(name) >= 12 and name.isalnum():  # An unpaired device shows as the start of its id.
            return name
        raise


def _entry(row: Any, peers: Peers) -> AuditEntry:
    status = decode(row["status"], Status) if row["status"] else Status(State(row["state"]))
    return AuditEntry(
        **{key: row[key] for key in ("id", "origin", "tool", "summary", "state", "approved_by")},
        number=row["rowid"],
        peer=peers.name_of(row["caller"]),
        args=row["args"] and unpack(row["args"]),
        exit_code=status.exit_code,
        error=status.error,
        created=row["created"],
        ended=row["ended"],
    )
