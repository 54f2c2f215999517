"""A byte stream carried in Noise transport messages, each behind a two-byte length."""

from struct import Struct
from typing import Final

from meshd_protocol.crypto.noise import TAGLEN, CipherState
from meshd_protocol.wire.splitter import Bytes, Splitter

LENGTH: Final = Struct("!H")
MAX_RECORD: Final = 65535
_MAX_PLAIN: Final = MAX_RECORD - TAGLEN
_OVERHEAD: Final = LENGTH.size + TAGLEN


class Records:
    """Encrypts and decrypts all that one link carries after its handshake."""

    def __init__(self, sending: CipherState, receiving: CipherState) -> None:
        self._sending = sending
        self._receiving = receiving
        self._splitter = Splitter(LENGTH, MAX_RECORD)

    def seal(self, data: Bytes) -> bytearray:
        """Encrypt `data` as one or more records, which must be sent in this order."""
        plain = memoryview(data)
        starts = range(0, len(plain), _MAX_PLAIN)
        sealed = bytearray(len(plain) + len(starts) * _OVERHEAD)
        out = memoryview(sealed)
        for start in starts:
            piece = plain[start : start + _MAX_PLAIN]
            end = len(piece) + _OVERHEAD
            LENGTH.pack_into(out, 0, end - LENGTH.size)
            self._sending.encrypt_into(b"", piece, out[LENGTH.size : end])
            out = out[end:]
        return sealed

    def open(self, data: Bytes) -> bytearray:
        """Decrypt the records that `data` completes. A part of one is kept for the next call.

        Raises ProtocolError if a record was altered, replayed, dropped or reordered.
        """
        records = list(self._splitter.feed(data))
        plain = bytearray(max(0, sum(map(len, records)) - len(records) * TAGLEN))
        out = memoryview(plain)
        for record in records:
            size = len(record) - TAGLEN
            self._receiving.decrypt_into(b"", record, out[:size])
            out = out[size:]
        return plain
