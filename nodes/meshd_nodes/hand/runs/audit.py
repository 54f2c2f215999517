"""Reading the journal as an audit trail."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final

import trio
from attrs import evolve, frozen

from meshd_nodes.hand.policy.file import PolicyFile
from meshd_nodes.hand.runs.search import WordIndex, fold, words_of
from meshd_nodes.mesh.peers import Peers
from meshd_nodes.mesh.rpc.connection import ServerChannel
from meshd_nodes.storage.database import Database
from meshd_protocol.crypto.digests import subject
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.admin import AUDIT_PAGE, Audit, AuditEntry, AuditQuery
from meshd_protocol.messages.links import Grant
from meshd_protocol.messages.runs import Status
from meshd_protocol.states import State
from meshd_protocol.text import one_line
from meshd_protocol.wire.codec import unpack
from meshd_protocol.wire.convert import decode

_ROWS_AT_ONCE: Final = 2000  # Calls go on between such steps.


@frozen
class AuditApi:
    """The handler of `audit` and `audit.read`.

    A peer sees its own calls, and an approver all. The arguments of others' calls can hold secrets
    and files that are not shared, so they also need `admin`.
    """

    _database: Database
    _index: WordIndex
    _peers: Peers
    _policy: PolicyFile

    async def read(self, query: AuditQuery, channel: ServerChannel) -> Audit:
        """One page, newest first."""
        viewer, name = channel.caller.device, query.peer.casefold()
        grant = await self._grant(viewer)
        if grant.approver:
            entries = await self._find(query, self._callers(query.peer))
        elif viewer.startswith(name) or name == self._peers.name_of(viewer).casefold():
            entries = await self._find(query, [viewer])
        else:
            entries = []  # An error would tell which names this Hand knows.
        if grant.access != "admin":
            entries = [e if e.caller == viewer else evolve(e, args=None) for e in entries]
        return Audit(entries, only_own=not grant.approver, now=time.time())

    async def _grant(self, viewer: str) -> Grant:
        if viewer == self._peers.own.id:
            return Grant("admin", approver=True)
        with suppress(MeshError):  # Under a broken policy, a peer still sees its own calls.
            return await self._policy.of(viewer)
        return Grant()

    def _callers(self, name: str) -> list[str]:
        """The ids, or the start of one, that a query's `peer` stands for."""
        try:
            return self._peers.ever_named(name) if name else []
        except MeshError:
            if len(name) >= 12 and name.isalnum():  # A device with no known name shows as that.
                return [name]
            raise

    async def _find(self, query: AuditQuery, callers: list[str]) -> list[AuditEntry]:
        states = f" {' '.join(query.states)} " if query.states else None
        whose = "".join(f" {caller}" for caller in callers) or None
        conditions: dict[str, object] = {
            "created >= ?": query.since,
            "created <= ?": query.until,
            "instr(?, ' ' || state || ' ')": states,
            f"instr(?, ' ' || substr(caller, 1, {len(callers[0]) if callers else 0:d}))": whose,
        }
        used = {sql: value for sql, value in conditions.items() if value is not None}
        words, limit = words_of(query.search), min(query.limit, AUDIT_PAGE)
        found: list[AuditEntry] = []
        for rows in self._steps(query.search, query.before) if limit > 0 else ():
            entries = self._database.load(
                self._entry,
                "SELECT rowid, id, caller, origin, tool, summary, args, state, status, approved_by,"
                f" created, ended FROM runs WHERE {' AND '.join([rows, *used])}"
                " ORDER BY rowid DESC LIMIT ?",
                *(*used.values(), AUDIT_PAGE if words else limit),
            )
            found += (e for e in entries if e.id == query.search.strip() or _holds(e, words))
            if len(found) >= limit:
                break
            await trio.sleep(0)
        return found[:limit]

    def _steps(self, search: str, before: int | None) -> Iterator[str]:
        """Conditions on rowids that cover all that may match, newest first."""
        end = (self._database.read("SELECT max(rowid) FROM runs")[0][0] or 0) + 1
        end = end if before is None else min(end, before)
        if not search.strip():
            for top in range(end, 0, -_ROWS_AT_ONCE):
                yield f"rowid < {top} AND rowid >= {top - _ROWS_AT_ONCE}"
            return
        for rows in self._index.candidates(search, end):
            for start in range(0, len(rows) or 1, AUDIT_PAGE):
                yield f"rowid IN ({', '.join(f'{r:d}' for r in rows[start : start + AUDIT_PAGE])})"

    def _entry(self, row: Any) -> AuditEntry:
        status = decode(row["status"], Status) if row["status"] else Status(State(row["state"]))
        same = ("id", "caller", "origin", "tool", "summary", "state", "approved_by", "created")
        return AuditEntry(
            **{key: row[key] for key in same},
            number=row["rowid"],
            peer=self._peers.former_name(row["caller"]) or self._peers.name_of(row["caller"]),
            args=row["args"] and unpack(row["args"]),
            exit_code=status.exit_code,
            error=status.error,
            ended=row["ended"],
        )


def _holds(entry: AuditEntry, words: Sequence[str]) -> bool:
    """Whether it has all the words. Until its arguments expire, also past its summary's end."""
    if not words:
        return True
    whole = one_line(subject(entry.args or {})) if entry.summary.endswith("…") else ""
    text = fold(f"{entry.tool} {entry.summary} {whole}")
    return all(word in text for word in words)
