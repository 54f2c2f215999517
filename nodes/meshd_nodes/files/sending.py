"""The sending end of a copy."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Final, NamedTuple

from meshd_nodes.files.exchange import CopyAborted, CopyExchange, CopyPipe, identity
from meshd_nodes.files.lookalikes import real_name_hint
from meshd_nodes.files.opening import Cursor, Guard, kind_of, open_seen, version
from meshd_nodes.files.permissions import mode_to_send
from meshd_nodes.files.replacing import is_part
from meshd_nodes.files.walking import Failure, explained, walk
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import Entry, Want

_ATTEMPTS: Final = 3


class CopySource(NamedTuple):
    real: str
    name: str  # At the destination.


Offered = list[tuple[str, Entry]]  # With real paths.


def send(
    pipe: CopyPipe, sources: Iterable[CopySource], guard: Guard, *, recursive: bool
) -> dict[str, Any]:
    """Send the sources, less what `guard` refuses, and return the receiver's summary. It blocks.

    The summary comes once all is on the receiver's disk.
    """
    with Cursor() as cursor:
        try:
            return _Sender(CopyExchange(pipe), cursor, guard, recursive).send(sources)
        except CopyAborted as aborted:
            raise aborted.cause from None


class _Sender:
    """Offers entries in batches, and sends the files that the receiver asks for."""

    def __init__(
        self, exchange: CopyExchange, cursor: Cursor, guard: Guard, recursive: bool
    ) -> None:
        self._exchange = exchange
        self._cursor = cursor
        self._guard = guard
        self._recursive = recursive

    def send(self, sources: Iterable[CopySource]) -> dict[str, Any]:
        found = (each for source in sources for each in self._entries(source))
        unanswered: deque[Offered] = deque()
        while batch := list(islice(found, copy.BATCH)):
            self._exchange.say(copy.OFFER, [entry for _, entry in batch])
            self._exchange.flush()
            unanswered.append(batch)
            if len(unanswered) == copy.AHEAD:
                self._serve(unanswered.popleft())
        while unanswered:
            self._serve(unanswered.popleft())
        self._exchange.say(copy.END)
        summary: dict[str, Any] = self._exchange.hear(copy.DONE)[1][0]
        return summary

    def _entries(self, source: CopySource) -> Iterator[tuple[str, Entry]]:
        def omit(real: str, error: Failure) -> None:
            hint = real_name_hint(real, self._guard) if real == source.real else ""
            self._skip(real, error, hint)

        skipped = len(source.real.rstrip(os.sep))
        for real, facts in walk(source.real, self._guard, omit, is_part):
            is_top = real == source.real
            path = source.name if is_top else source.name + real[skipped:].replace(os.sep, "/")
            try:
                entry = self._entry(real, path, facts, is_top)
            except (OSError, MeshError) as error:
                self._skip(real, error)
                if is_top:
                    return
            else:
                yield real, entry

    def _entry(self, real: str, path: str, facts: os.stat_result, is_top: bool) -> Entry:
        kind, detail = kind_of(facts), ""
        if len(path) > copy.LONGEST_PATH // 4 and len(os.fsencode(path)) > copy.LONGEST_PATH:
            raise MeshError(Code.TOO_LARGE, f"The path is over {copy.LONGEST_PATH} bytes.")
        if kind == "link":
            folder, name = self._cursor.at(real)
            detail = fs.readlink(name, dir_fd=folder)
        elif kind == "folder":
            if not self._recursive:
                raise MeshError(Code.INVALID, "It is a folder. To copy it, add -r.")
            detail = identity(facts) if is_top else ""
        elif kind != "file":
            raise MeshError(Code.INVALID, f"It is a {kind}, which cannot be copied.")
        mode = mode_to_send(real, facts)
        return Entry(path, kind, mode, facts.st_mtime_ns, facts.st_size, detail=detail)

    def _skip(self, real: str, error: Failure, hint: str = "") -> None:
        why = explained(real, error)
        self._exchange.say(copy.SKIP, real, why.code, why.message + hint)

    def _serve(self, batch: Offered) -> None:
        _, wants = self._exchange.hear(copy.WANT)[1]
        for want in wants:
            if not 0 <= want.number < len(batch) or batch[want.number][1].kind != "file":
                raise copy.malformed("it wants a file that was not offered")
            real, entry = batch[want.number]
            try:
                self._send_steady(real, entry, want)
            except (OSError, MeshError) as error:
                why = explained(real, error)
                self._exchange.say(copy.DROP, why.code, why.message)

    def _send_steady(self, real: str, entry: Entry, want: Want) -> None:
        """Start over when the file changes under our hands, or the copy would be a mixture."""
        for _ in range(_ATTEMPTS):
            file, facts = open_seen(*self._cursor.at(real))
            try:
                is_same = self._is_same(file, facts, entry, want)
                is_whole = is_same or self._send_file(real, file, facts, want)
                if is_whole and version(os.fstat(file)) == version(facts):
                    return self._exchange.say(copy.SAME if is_same else copy.WHOLE)
            finally:
                os.close(file)
            want = Want(want.number, "none")
        raise MeshError(Code.CONFLICT, "It kept changing while it was read. Copy it when it rests.")

    def _is_same(self, file: int, facts: os.stat_result, entry: Entry, want: Want) -> bool:
        return (
            want.has == "all"
            and (facts.st_size, facts.st_mtime_ns) == (entry.size, entry.mtime)
            and self._exchange.digest(file, facts.st_size) == want.digest
        )

    def _send_file(self, real: str, file: int, facts: os.stat_result, want: Want) -> bool:
        """False if a second reading differs. Nothing else shows a write through `mmap`."""
        exchange, size = self._exchange, facts.st_size

        def has_start() -> bool:
            return 0 < want.size <= size and exchange.digest(file, want.size) == want.digest

        start = want.size if want.has == "start" and has_start() else 0
        exchange.say(copy.FILE, start, size, mode_to_send(real, facts), facts.st_mtime_ns)
        end, sent = start, []
        for piece in exchange.pieces(file, start, size):
            exchange.say_data(piece)
            end += len(piece)
            # Quicker than SHA-256. A CRC would miss changes to blocks that hold their own CRC.
            sent.append(hash(piece))
        if end != size:  # Its size has changed, or /proc or /sys makes it up for each reading.
            return True
        return (not start or has_start()) and sent == [
            *map(hash, exchange.pieces(file, start, size))
        ]
