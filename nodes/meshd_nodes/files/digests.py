"""Remembering the digests of files, so that one which has not changed need not be read."""

import os
import zlib
from contextlib import suppress
from struct import Struct, error
from typing import Final, Self

from meshd_nodes.files.reading import Reading
from meshd_nodes.home import Home, private
from meshd_nodes.platforms.files import fs

_KEY: Final = Struct("<QQQqq")  # Device, inode, size, modification time and change time.
_IDENTITY: Final = 16  # Of the key.
_SLOT: Final = _KEY.size + 32 + 4  # Then the digest, and a CRC of both.
_SLOTS: Final = 4  # In a bucket.
_BUCKETS: Final = 131_071  # A prime, since inodes come in strides. That makes 38 MiB at most.


class Digests:
    """A table of fixed size in the state folder, which the daemon and its clients all use at once.

    It needs no lock and no sync: a slot that is torn, lost or overwritten only costs a reading.
    Without a `home`, or if the table cannot be opened, nothing is remembered.
    """

    def __init__(self, home: Home | None) -> None:
        self._table: int | None = None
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
        try:
            bucket = fs.pread(self._table, _SLOTS * _SLOT, _place(facts))
            start = bucket.find(key := _key(facts))
        except (OSError, error):
            return b""
        digest = bucket[start + _KEY.size : start + _SLOT - 4]
        return digest if start >= 0 and bucket.startswith(_slot(key, digest), start) else b""

    def of(self, reading: Reading) -> bytes:
        """The digest of all of a file. It is remembered if no later write could go unnoticed."""
        if digest := self.recall(reading.facts):
            return digest
        is_settled = reading.is_settled
        digest = reading.digest(reading.size)
        if is_settled and reading.is_untouched():
            self._remember(reading.facts, digest)
        return digest

    def _remember(self, facts: os.stat_result, digest: bytes) -> None:
        if self._table is None:
            return
        with suppress(OSError, error):
            key, place = _key(facts), _place(facts)
            bucket = fs.pread(self._table, _SLOTS * _SLOT, place).ljust(_SLOTS * _SLOT, b"\0")
            owners = [bucket[n * _SLOT : n * _SLOT + _IDENTITY] for n in range(_SLOTS)]
            free = (
                owners.index(own) for own in (key[:_IDENTITY], bytes(_IDENTITY)) if own in owners
            )
            os.lseek(self._table, place + next(free, digest[0] % _SLOTS) * _SLOT, os.SEEK_SET)
            os.write(self._table, _slot(key, digest))


def _key(facts: os.stat_result) -> bytes:
    return _KEY.pack(
        facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    )


def _place(facts: os.stat_result) -> int:
    return (facts.st_ino + facts.st_dev * 7919) % _BUCKETS * _SLOTS * _SLOT


def _slot(key: bytes, digest: bytes) -> bytes:
    return key + digest + zlib.crc32(key + digest).to_bytes(4)
