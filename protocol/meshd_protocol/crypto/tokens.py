"""An invitation's token: all that a device needs to find the inviter and pair with it."""

import base64
import binascii
import hashlib
import re
from typing import Final, NamedTuple, Self

from meshd_protocol.errors import Code, MeshError

SECRET_SIZE: Final = 16
ID_DIGITS: Final = 12
_PREFIX: Final = "meshd1"
_KEY_END: Final = SECRET_SIZE + 32
_ID_END: Final = _KEY_END + ID_DIGITS // 2


class Token(NamedTuple):
    """`str` gives one word of letters and digits, which `parse` reads."""

    secret: bytes
    link_key: bytes  # The inviter's.
    inviter: str  # The first digits of its id, by which discovery finds it.
    addresses: list[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Find the token in `text`, whatever its case and line breaks. Raises `bad_code`."""
        if found := re.search(f"{_PREFIX}([a-z2-7]+)", "".join(text.lower().split())):
            try:
                data = base64.b32decode(found[1].upper() + "=" * (-len(found[1]) % 8))
                body = data[:-4]
                if len(body) >= _ID_END and data[-4:] == _checksum(body):
                    keys = body[:SECRET_SIZE], body[SECRET_SIZE:_KEY_END]
                    return cls(*keys, body[_KEY_END:_ID_END].hex(), body[_ID_END:].decode().split())
            except ValueError:
                pass
        raise MeshError(
            Code.BAD_CODE,
            "The token is mistyped or cut short. Copy all that `meshd invite` printed: one long "
            f"word that starts with {_PREFIX}.",
        )

    def __str__(self) -> str:
        where = bytes.fromhex(self.inviter) + " ".join(self.addresses).encode()
        body = self.secret + self.link_key + where
        return _PREFIX + base64.b32encode(body + _checksum(body)).decode().rstrip("=").lower()


def is_meant_as_token(text: str) -> bool:
    """Whether what was typed is a token, even a damaged one, and not a short pairing code."""
    return len(text) > 60 or _PREFIX in text.lower()


def hash_of(secret: bytes) -> str:
    """What the inviter stores. It cannot be used to pair."""
    return hashlib.sha256(b"meshd invitation 1" + secret).hexdigest()


def _checksum(body: bytes) -> bytes:
    return binascii.crc32(body).to_bytes(4)
