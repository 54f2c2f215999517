"""Remembering the digests of files, so that one which has not changed need not be read."""

import os
import time
import zlib
from contextlib import suppress
from struct import Struct, error
from typing import Final, Self

from meshd_nodes.files.reading import TICK, Reading, is_past
from meshd_nodes.home import Home, private
from meshd_nodes.platforms import host
from meshd_nodes.platforms.files import fs
from meshd_nodes.platforms.linux.writers import is_on_local_disk

_KEY: Final = Struct("<QQQqq")  # Device, inode, size, modification time and change time.
_IDENTITY: Final = 16  # Of the key.
_SLOT: Final = _KEY.size + 32 + 4  # Then the digest, and a CRC of both.
_INTACT: Final = 0x2144DF1C  # The CRC of anything that is followed by its own CRC.
_SLOTS: Final = 4  # In a bucket.
_BUCKETS: Final = 131_071  # A prime, since inodes come in strides. That makes 38 MiB at most.
_PAGE: Final = 16 * _SLOTS * _SLOT
_LARGEST_IN_PASSING: Final = 128 * 2**20  # Hashing more would slow a copy that may not be repeated.


class Digests:
    """A table of fixed size in the state folder, which the daemon and its clients all use at once.

    It needs no lock and no sync: a slot that is torn, lost or overwritten only costs a reading.
    Without a `home`, or if the table cannot be opened, nothing is remembered.
    """

    def __init__(self, home: Home | None) -> None:
        self._table: int | None = None
        self._is_local: dict[int, bool] = {}  # By device.
        self._page = -1, b""  # The last that was read. A folder's files have inodes close together.
        self._newest = 0  # The last change time of a file that we wrote.
        if home:
            with suppress(OSError):
                self._table = private(home.path("digests"), os.O_RDWR | os.O_CREAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._table is not None:
            os.close(self._table)

    def recall(self, facts: os.stat_result) -> bytes:
        """The digest of that very version of a file. Empty if it is not known."""
        if self._table is None:
            return b""
        number, offset = divmod(_place(facts), _PAGE)
        try:
            if number != self._page[0]:
                self._page = number, fs.pread(self._table, _PAGE, number * _PAGE)
            start = self._page[1].find(_key(facts), offset, offset + _SLOTS * _SLOT)
        except (OSError, error):
            return b""
        slot = self._page[1][start : start + _SLOT]
        return slot[_KEY.size : -4] if start >= 0 and zlib.crc32(slot) == _INTACT else b""

    def of(self, reading: Reading) -> bytes:
        """The digest of all of a file. It is remembered if no later write could go unnoticed."""
        if digest := self.recall(reading.facts):
            return digest
        is_witnessed = reading.witness()
        digest = reading.digest(reading.size)
        if is_witnessed and reading.is_untouched():
            self._remember(reading.facts, digest)
        return digest

    def is_worth_having(self, file: int, facts: os.stat_result) -> bool:
        """Whether to hash a file that is being copied, which spares the next copy reading it."""
        if self._table is None or facts.st_size > _LARGEST_IN_PASSING:
            return False
        if (device := facts.st_dev) not in self._is_local:
            self._is_local[device] = is_on_local_disk(file)
        return self._is_local[device]

    def written(self, facts: os.stat_result, digest: bytes) -> None:
        """Remember a file that we have only just given its name. Then call `settle`.

        A write within this tick of the clock would leave its change time as it is, but would move
        its modification time, which is the source's.
        """
        if is_past(facts.st_mtime_ns) and facts.st_ctime_ns % 10**9:
            self._remember(facts, digest)
            self._newest = facts.st_ctime_ns

    def settle(self) -> None:
        """Wait out that tick, so that whatever follows the copy moves the change time too."""
        time.sleep(max(0, min(TICK, self._newest + TICK - time.time_ns())) / 1e9)

    def _remember(self, facts: os.stat_result, digest: bytes) -> None:
        if self._table is None:
            return
        self._page = -1, b""
        with suppress(OSError, error):
            key, place = _key(facts), _place(facts)
            bucket = fs.pread(self._table, _SLOTS * _SLOT, place)
            start = bucket.find(key[:_IDENTITY])
            if start % _SLOT:  # It has no slot yet: take an empty one, or else any.
                used = -(-len(bucket.rstrip(b"\0")) // _SLOT)
                start = (used if used < _SLOTS else digest[0] % _SLOTS) * _SLOT
            host.write_at(self._table, _slot(key, digest), place + start)


def _key(facts: os.stat_result) -> bytes:
    return _KEY.pack(
        facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    )


def _place(facts: os.stat_result) -> int:
    return (facts.st_ino + facts.st_dev * 7919) % _BUCKETS * _SLOTS * _SLOT


def _slot(key: bytes, digest: bytes) -> bytes:
    return key + digest + zlib.crc32(key + digest).to_bytes(4, "little")
