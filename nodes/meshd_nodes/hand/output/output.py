"""A run's stdout and stderr, kept within limits and held for the readers that must see it all."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from meshd_nodes.changes import Changes
from meshd_nodes.hand.output.order import Order
from meshd_nodes.hand.output.screen import Screen
from meshd_nodes.hand.output.spool import Spool
from meshd_nodes.hand.output.store import OutputStore
from meshd_nodes.home import private
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.splitter import Bytes
from meshd_protocol.wire.streams import STDERR, STDOUT, WINDOW

LANES: Final = (STDOUT, STDERR)
_INLINE: Final = 32 * 1024  # Output this short needs no file: it goes into the journal.
_LAST_WORDS: Final = 4096


class RunOutput:
    """The two output streams of one run, and how far each named reader has used them.

    What such a reader still needs is never dropped: a writer waits in `room` instead. With no
    reader, the middle of a long output is dropped to stay within the limits. A writer also waits
    for a reader that sets `keeps_up`, as it would for a terminal of its own.
    """

    def __init__(
        self, store: OutputStore, name: str, changes: Changes, *, held: bool, terminal: bool = False
    ) -> None:
        self._folder = folder = f"{store.folder}{os.sep}{name}"
        self.spools = {STDOUT: Spool(folder, STDOUT), STDERR: Spool(folder, STDERR)}
        self.order = Order()
        self.transient = False  # Kept only until it is delivered, and never on disk.
        # For each named reader, the offsets that it has used. "" waits for the first reader.
        self.holds: dict[str, list[int]] = {"": [0, 0]} if held else {}
        self.present: set[str] = set()
        self.skipping: set[str] = set()  # Readers that would take a redraw, so nothing is held.
        self.keeps_up: Callable[[], bool] | None = None
        self.screen = Screen(self.spools[STDOUT]) if terminal else None
        self._name = name
        self._order_file = f"{folder}{os.sep}order"  # Until the run ends, and the journal has it.
        self._store = store
        self._changes = changes
        self._has_spilled = False

    @property
    def sizes(self) -> list[int]:
        return [self.spools[STDOUT].tail.end, self.spools[STDERR].tail.end]

    @property
    def delivered(self) -> list[int]:
        """For each stream, the offset up to which every named reader has had it."""
        return [min(offsets) for offsets in zip(*self.holds.values(), strict=True)] or [0, 0]

    def last_words(self) -> str:
        """The end of each stream, as far as it is kept."""
        said = bytearray()
        for spool in self.spools.values():
            offset, data = spool.read(max(0, spool.size - _LAST_WORDS))
            while data:
                said += data
                offset, data = spool.read(offset + len(data))
            said += b"\n"
        return said.decode(errors="replace")

    def append(self, lane: int, data: Bytes) -> None:
        """Add output at once, whatever the limits. `write` waits for room first."""
        spool = self.spools[lane]
        # The newest chunk stays in memory, where a reader that keeps up finds it.
        if len(spool.tail) > _INLINE:
            self._spill(spool)
        spool.tail.append(data)
        if lane == STDERR:
            self.order.note_stderr(*self.sizes)
        if self.screen:
            self.screen.read_on()
        self._changes.announce()

    async def room(self) -> None:
        """Wait while the only way to stay within the limits is to drop what a reader needs."""
        await self._changes.until(self._make_room)

    async def write(self, lane: int, data: Bytes) -> None:
        await self.room()
        self.append(lane, data)

    def spill(self) -> None:
        """Move what is in memory to the disk."""
        unsaved = [spool for spool in self.spools.values() if spool.tail]
        for spool in unsaved:
            self._spill(spool)
        if unsaved and all(self.sizes) and not self.transient:
            with suppress(OSError), open(self._order_file, "wb", opener=private) as file:
                file.write(self.order.pack())

    def hold(self, reader: str, offsets: list[int]) -> None:
        """Keep what lies past `offsets`, which the reader goes on to update.

        A new reader takes over from those that have gone.
        """
        if reader not in self.holds:
            self.holds = {name: held for name, held in self.holds.items() if name in self.present}
        self.holds[reader] = offsets
        self.present.add(reader)
        self._store.readers.add((self._folder, reader))
        self._changes.announce()

    def release(self, reader: str, *, has_all: bool) -> None:
        """Note that a reader has gone. Its hold stays, since it may come back."""
        self.present.discard(reader)
        self._store.readers.discard((self._folder, reader))
        if has_all:
            self._store.awaited.discard(self._folder)

    @property
    def result_is_awaited(self) -> bool:
        """Whether the run's result lies in a file, and no reader has had it yet."""
        return self._store.result_folder(self._name) in self._store.awaited

    def release_result(self) -> None:
        self._store.awaited.discard(self._store.result_folder(self._name))

    def close(self) -> bytes | None:
        """End the output, and return what the journal must keep for `recover`."""
        if not any(self.sizes):
            return None
        for spool, used in zip(self.spools.values(), self.delivered, strict=True):
            if self.transient:
                spool.tail.drop_before(used if self.holds else spool.size)
            elif len(spool.tail) > _INLINE:
                self._spill(spool)
        if on_disk := self._on_disk():
            awaited = bool(self.holds) and self.delivered != self.sizes
            self._store.finished(self._folder, on_disk, awaited=awaited)
            # A slow run's few lines were spilled only to outlive a crash.
            if max(self.sizes) <= _INLINE and all(map(Spool.take_back, self.spools.values())):
                self._store.delete(self._folder)
        return self._for_journal()

    def close_again(self) -> bytes:
        """As `close`, for a full disk: without the long stretches that have been delivered."""
        for spool, used in zip(self.spools.values(), self.delivered, strict=True):
            if len(spool.tail) > _INLINE:
                spool.tail.drop_before(used)
        return self._for_journal()

    def _for_journal(self) -> bytes:
        tails = [[spool.tail.start, b"".join(spool.tail.chunks)] for spool in self.spools.values()]
        return pack([tails, self.delivered, self.order.pack()])

    def recover(self, kept: bytes | None, sizes: list[int] | None) -> None:
        """Take up what `close` gave, and the files. `sizes` is None if it was never closed."""
        tails: list[Any] = [[size, b""] for size in sizes] if sizes else [[None, b""]] * 2
        if kept:
            tails, self.holds[""], *order = unpack(kept)
            self.order = Order(*order)
        else:
            self._recover_order()
        for spool, (start, tail) in zip(self.spools.values(), tails, strict=True):
            spool.recover(start, tail)

    def adopt(self, tails: list[bytes], sizes: list[int], holds: dict[str, list[int]]) -> None:
        """Go on with a live run's output. Its `tails` were in the last daemon's memory."""
        self.holds = holds
        self._recover_order()
        for spool, tail, size in zip(self.spools.values(), tails, sizes, strict=True):
            if size:
                spool.recover(size - len(tail), tail)
                spool.on_disk = sum(end - start for start, end in spool.segments)
        if on_disk := self._on_disk():
            self._has_spilled = True
            self._store.adopt(self._folder, on_disk)

    def _recover_order(self) -> None:
        with suppress(OSError), open(self._order_file, "rb") as file:
            self.order = Order(file.read())

    def _on_disk(self) -> int:
        return self.spools[STDOUT].on_disk + self.spools[STDERR].on_disk

    def _spill(self, spool: Spool) -> None:
        if not self.transient:
            if not self._has_spilled:  # A journal that was restored or wiped frees ids.
                self._has_spilled = True
                self._store.delete(self._folder)
            before = spool.on_disk
            spool.spill(self._store.segment_size)
            self._store.used += spool.on_disk - before

    def _make_room(self) -> bool:
        if self.keeps_up and not self.keeps_up():
            return False
        held = [offsets for reader, offsets in self.holds.items() if reader not in self.skipping]
        floors = [min(offsets) for offsets in zip(*held, self.sizes, strict=True)]
        spools = list(zip(self.spools.values(), floors, strict=True))
        for spool, floor in spools:
            if len(spool.tail) > WINDOW or self.transient:  # Else it is on its way to the disk.
                self._spill(spool)
                spool.tail.drop_before(floor)
                if len(spool.tail) > WINDOW:
                    return False
        store = self._store
        while (on_disk := self._on_disk()) > 4 * store.segment_size:
            if on_disk <= store.run_limit - store.segment_size and store.has_room():
                break
            start = store.run_limit // 4 if store.has_room() else store.segment_size
            if not any(spool.drop_segment(after=start, before=floor) for spool, floor in spools):
                return floors == self.sizes
            store.used -= on_disk - self._on_disk()
        return True
