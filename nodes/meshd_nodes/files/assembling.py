"""Putting one arriving file together from bytes, holes and chunks of its older version."""

import os
from collections import Counter
from contextlib import suppress
from typing import Any, Final

from meshd_nodes.files.delta import Basis
from meshd_nodes.files.exchange import CopyAborted, CopyExchange
from meshd_nodes.files.opening import open_file
from meshd_nodes.files.reading import Reading
from meshd_nodes.files.replacing import write_all
from meshd_protocol.errors import MeshError
from meshd_protocol.wire import copy
from meshd_protocol.wire.copy import DATA, DESCRIBE, DROP, FILE, HOLE, REUSE, WHOLE, Want

_CONTENT: Final = (DATA, FILE, HOLE, DESCRIBE, REUSE)
_WITHIN_FILE: Final = (WHOLE, DROP, *_CONTENT)


class Assembly:
    """Takes the messages of one file, from its FILE up to its WHOLE or DROP.

    `kind` and `body` are those of the last message, and `header` is the last FILE's.
    """

    def __init__(
        self, exchange: CopyExchange, want: Want, header: Any, counts: Counter[str]
    ) -> None:
        self.kind, self.body, self.header = FILE, header, header
        self._exchange = exchange
        self._want = want
        self._counts = counts
        self._old: int | None = None
        self._basis: Basis | None = None

    def write(self, part: int, folder: int, name: str, *, is_empty: bool) -> None:
        """Write to `part`. The older version is `name` in `folder`. If it raises, `pass_over`."""
        if not is_empty or self.header[0]:
            self._start(part, self.header)
        try:
            while self._next():
                if self.kind == DATA:
                    write_all(part, self.body)
                    self._counts["bytes"] += len(self.body)
                elif self.kind == FILE:
                    self._start(part, self.body)
                elif self.kind == HOLE:
                    self._require_room(part, self.body[0])
                    os.ftruncate(part, os.lseek(part, self.body[0], os.SEEK_CUR))
                    self._counts["sparse"] += self.body[0]
                elif self.kind == DESCRIBE:
                    self._describe(folder, name)
                else:
                    self._reuse(part, *self.body)
        finally:
            self._close_old()

    def pass_over(self) -> None:
        """Take the rest of the file's messages, and write nothing."""
        while self.kind in _CONTENT and self._next():
            if self.kind == DESCRIBE:
                self._exchange.say(copy.CHUNKS, b"")

    def _next(self) -> bool:
        self.kind, self.body = self._exchange.hear(*_WITHIN_FILE)
        return self.kind in _CONTENT

    def _start(self, part: int, header: Any) -> None:
        if header[0] not in (0, self._want.size):
            raise CopyAborted(copy.malformed("a file starts at the wrong offset"))
        self.header = header
        os.ftruncate(part, os.lseek(part, header[0], os.SEEK_SET))

    def _describe(self, folder: int, name: str) -> None:
        self._close_old()
        if self._want.old > 0:
            with suppress(OSError, MeshError):  # What cannot be read is sent.
                old = Reading(*open_file(folder, name), self._exchange.check)
                self._old = old.file
                self._basis = Basis(old, self.header[1], self._want.old)
        self._exchange.say(copy.CHUNKS, self._basis.hashes if self._basis else b"")

    def _close_old(self) -> None:
        if self._old is not None:
            os.close(self._old)
        self._old = self._basis = None

    def _reuse(self, part: int, first: int, count: int) -> None:
        if not self._basis:
            raise CopyAborted(copy.malformed("it names a chunk that was not listed"))
        for piece in self._basis.pieces(first, count):
            self._exchange.check()
            self._require_room(part, len(piece))
            write_all(part, piece)
            self._counts["reused"] += len(piece)

    def _require_room(self, part: int, length: int) -> None:
        if not 0 < length <= min(self.header[1], 2**62) - os.lseek(part, 0, os.SEEK_CUR):
            raise CopyAborted(copy.malformed("a file goes past its size"))
