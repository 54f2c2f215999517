"""The sending end of a copy."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from meshd_nodes.files import delta
from meshd_nodes.files.delta import Stretch
from meshd_nodes.files.digests import Digests
from meshd_nodes.files.drives import Drives
from meshd_nodes.files.exchange import (
    CopyAborted,
    CopyExchange,
    CopyPipe,
    identity,
    lasting_identity,
)
from meshd_nodes.files.lookalikes import real_name_hint
from meshd_nodes.files.opening import Cursor, Guard, kind_of, open_seen
from meshd_nodes.files.permissions import mode_to_send
from meshd_nodes.files.reading import Reading
from meshd_nodes.files.selection import CopyOptions, CopySource, Selection, SourceTree
from meshd_nodes.files.walking import Failure, explained
from meshd_nodes.home import Home
from meshd_nodes.platforms.files import fs
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import Entry, Want

_ATTEMPTS: Final = 3

Offered = list[tuple[str, Entry]]  # With real paths.


def send(
    pipe: CopyPipe,
    sources: Sequence[CopySource],
    options: CopyOptions,
    guard: Guard,
    home: Home | None,
) -> dict[str, Any]:
    """Send the sources, less what `guard` refuses, and return the receiver's summary. It blocks.

    The summary comes once all is on the receiver's disk. Digests and drives are kept in `home`.
    """
    drives = Drives(home, [source.real for source in sources])
    with Cursor() as cursor, Digests(home) as digests:
        try:
            sender = _Sender(CopyExchange(pipe), cursor, digests, drives, options, guard)
            return sender.send(sources)
        except CopyAborted as aborted:
            raise aborted.cause from None


class _Sender:
    """Offers entries in batches, and sends the files that the receiver asks for."""

    def __init__(
        self,
        exchange: CopyExchange,
        cursor: Cursor,
        digests: Digests,
        drives: Drives,
        options: CopyOptions,
        guard: Guard,
    ) -> None:
        self._exchange = exchange
        self._cursor = cursor
        self._digests = digests
        self._drives = drives
        self._options = options
        self._selection = Selection(options)
        self._guard = guard
        self._answers: deque[list[Want]] = deque()  # That came while something else was awaited.

    def send(self, sources: Sequence[CopySource]) -> dict[str, Any]:
        chosen = set(self._selection.among("", [source.name for source in sources]))
        found = (each for s in sources if s.name in chosen for each in self._entries(s))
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
        return self._conclude({source.name: source for source in sources})

    def _conclude(self, sources: dict[str, CopySource]) -> dict[str, Any]:
        """Say which of the paths that the receiver would delete are excluded, until it is done."""
        trees: dict[str, SourceTree] = {}
        doubts: list[str] = []

        def is_spared(path: str) -> bool:
            if (name := path.partition("/")[0]) not in sources:
                raise copy.malformed("it asks about a source that was not offered")
            if name not in trees:
                how = (self._options, self._selection, self._guard)
                trees[name] = SourceTree(sources[name], *how, lambda real, _: doubts.append(real))
            return trees[name].leaves_out(path.removesuffix("/"), path[-1] == "/") or bool(doubts)

        while (message := self._hear(copy.DONE, copy.SURPLUS))[0] == copy.SURPLUS:
            self._exchange.say(copy.SPARE, [path for path in message[1] if is_spared(path)])
        summary: dict[str, Any] = message[1][0]
        return summary

    def _hear(self, *kinds: int) -> tuple[int, Any]:
        """The next message of these kinds. Answers to offers are set aside."""
        while (message := self._exchange.hear(*kinds, copy.WANT, copy.CHANGE))[0] not in kinds:
            if message[0] == copy.WANT:
                if len(self._answers) == copy.AHEAD:
                    raise CopyAborted(copy.malformed("it answers what was not offered"))
                self._answers.append(message[1][1])
        return message

    def _entries(self, source: CopySource) -> Iterator[tuple[str, Entry]]:
        def omit(real: str, error: Failure) -> None:
            hint = real_name_hint(real, self._guard) if real == source.real else ""
            self._skip(real, error, hint)

        tree = SourceTree(source, self._options, self._selection, self._guard, omit)
        for real, path, facts in tree.walk():
            is_top = real == source.real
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
        if kind == "file":
            detail = self._digests.recall(facts).hex() or copy.UNKNOWN
        elif kind == "link":
            folder, name = self._cursor.at(real)
            detail = fs.readlink(name, dir_fd=folder)
        elif kind == "folder":
            if not self._options.recursive:
                raise MeshError(Code.INVALID, "It is a folder. To copy it, add -r.")
            self._drives.note(real)
            if self._options.delete:
                self._drives.require_mounted(real)
            if is_top:
                detail = identity(facts)
                detail += f" {lasting_identity(facts)}" if self._options.delete else ""
        else:
            raise MeshError(Code.INVALID, f"It is a {kind}, which cannot be copied.")
        mode = mode_to_send(real, facts)
        return Entry(path, kind, mode, facts.st_mtime_ns, facts.st_size, 0, detail)

    def _skip(self, real: str, error: Failure, hint: str = "") -> None:
        why = explained(real, error)
        self._exchange.say(copy.SKIP, real, why.code, why.message + hint)

    def _serve(self, batch: Offered) -> None:
        for want in self._answers.popleft() if self._answers else self._hear(copy.WANT)[1][1]:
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
            reading = Reading(*open_seen(*self._cursor.at(real)), self._exchange.check)
            try:
                if self._is_same(reading, entry, want):
                    return self._exchange.say(copy.SAME)
                if self._options.dry_run:
                    return self._exchange.say(copy.DIFFERENT)
                is_worth_it = self._digests.is_worth_having(reading.file, reading.facts)
                remembers = is_worth_it and reading.witness()
                self._send_file(real, reading, want)
                if reading.is_consistent():
                    if remembers:
                        self._digests.of(reading)
                    return self._exchange.say(copy.WHOLE)
            finally:
                os.close(reading.file)
            want = Want(want.number, "none", old=want.old)
        raise MeshError(Code.CONFLICT, "It kept changing while it was read. Copy it when it rests.")

    def _is_same(self, reading: Reading, entry: Entry, want: Want) -> bool:
        return (
            want.has == "all"
            and (reading.size, reading.facts.st_mtime_ns) == (entry.size, entry.mtime)
            and self._digests.of(reading) == want.digest
            and reading.is_untouched()
        )

    def _send_file(self, real: str, reading: Reading, want: Want) -> None:
        exchange, facts, size = self._exchange, reading.facts, reading.size
        resumes = want.has == "start" and 0 < want.size <= size
        offset = want.size if resumes and reading.digest(want.size) == want.digest else 0
        exchange.say(copy.FILE, offset, size, mode_to_send(real, facts), facts.st_mtime_ns)
        for start, end, first, chunks in self._stretches(reading, offset, want.old):
            if offset < start:
                exchange.say(copy.HOLE, start - offset)
            if chunks:
                exchange.say(copy.REUSE, first, chunks)
                exchange.flush()
            else:
                for piece in reading.pieces(start, end):
                    exchange.say_data(piece)
            offset = end
        if offset < size:
            exchange.say(copy.HOLE, size - offset)

    def _stretches(self, reading: Reading, start: int, old_size: int) -> Iterable[Stretch]:
        if old_size < 0:  # Release 0.1.0 knows no holes.
            return [Stretch(start, reading.size)]
        if not delta.is_worthwhile(reading.size - start, old_size):
            return (Stretch(*extent) for extent in reading.extents(start, reading.size))
        self._exchange.say(copy.DESCRIBE)
        self._exchange.flush()  # Both ends cut at the same time.
        try:
            average = copy.chunk_size(reading.size, old_size)
            ours = [chunk for chunk, _ in delta.cut(reading, start, average)]
        finally:
            theirs = self._hear(copy.CHUNKS)[1][0]
        return delta.stretches(ours, theirs)
