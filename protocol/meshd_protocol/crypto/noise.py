"""The Noise handshake, for the two patterns that meshd uses. Names follow the specification."""

import hashlib
import hmac
import struct
from typing import Final, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from meshd_protocol.errors import ProtocolError

DHLEN: Final = 32
TAGLEN: Final = 16
_nonce: Final = struct.Struct("<4xQ").pack


class Pattern(NamedTuple):
    """A handshake pattern: the tokens of each message, starting with the initiator's."""

    name: str
    responder_is_known: bool
    messages: tuple[tuple[str, ...], ...]


XK: Final = Pattern("XK", True, (("e", "es"), ("e", "ee"), ("s", "se")))
XXPSK3: Final = Pattern("XXpsk3", False, (("e",), ("e", "ee", "s", "es"), ("s", "se", "psk")))


class CipherState:
    """The key and the counter of one direction. Decrypting raises ProtocolError on a mismatch."""

    def __init__(self, k: bytes) -> None:
        self._cipher = ChaCha20Poly1305(k)
        self._n = 0

    def encrypt_into(self, ad: bytes, plaintext: bytes | memoryview, out: memoryview) -> None:
        self._cipher.encrypt_into(_nonce(self._n), plaintext, ad, out)
        self._n += 1

    def encrypt_with_ad(self, ad: bytes, plaintext: bytes) -> bytes:
        out = bytearray(len(plaintext) + TAGLEN)
        self.encrypt_into(ad, plaintext, memoryview(out))
        return bytes(out)

    def decrypt_into(self, ad: bytes, ciphertext: bytes | memoryview, out: memoryview) -> None:
        try:
            self._cipher.decrypt_into(_nonce(self._n), ciphertext, ad, out)
        except (InvalidTag, ValueError):
            raise ProtocolError("a message was altered, out of order or for another key") from None
        self._n += 1

    def decrypt_with_ad(self, ad: bytes, ciphertext: bytes) -> bytes:
        out = bytearray(max(0, len(ciphertext) - TAGLEN))
        self.decrypt_into(ad, ciphertext, memoryview(out))
        return bytes(out)


def hkdf(chaining_key: bytes, material: bytes, count: int) -> list[bytes]:
    temp_key = hmac.digest(chaining_key, material, "sha256")
    outputs = [b""]
    for index in range(1, count + 1):
        outputs.append(hmac.digest(temp_key, outputs[-1] + bytes([index]), "sha256"))
    return outputs[1:]


class SymmetricState:
    """The running hash and chaining key of a handshake."""

    def __init__(self, protocol_name: bytes) -> None:
        fits = len(protocol_name) <= 32
        self.h = protocol_name.ljust(32, b"\0") if fits else hashlib.sha256(protocol_name).digest()
        self.ck = self.h
        self.cipher: CipherState | None = None

    def mix_hash(self, data: bytes) -> None:
        self.h = hashlib.sha256(self.h + data).digest()

    def mix_key(self, material: bytes) -> None:
        self.ck, k = hkdf(self.ck, material, 2)
        self.cipher = CipherState(k)

    def mix_key_and_hash(self, material: bytes) -> None:
        self.ck, temp_h, k = hkdf(self.ck, material, 3)
        self.mix_hash(temp_h)
        self.cipher = CipherState(k)

    def encrypt_and_hash(self, plaintext: bytes) -> bytes:
        ciphertext = self.cipher.encrypt_with_ad(self.h, plaintext) if self.cipher else plaintext
        self.mix_hash(ciphertext)
        return ciphertext

    def decrypt_and_hash(self, ciphertext: bytes) -> bytes:
        plaintext = self.cipher.decrypt_with_ad(self.h, ciphertext) if self.cipher else ciphertext
        self.mix_hash(ciphertext)
        return plaintext


class HandshakeState:
    """One side of a handshake. Write and read in turn until it is `finished`, then `split`.

    `rs` is then the other side's static key. A message that does not fit raises ProtocolError.
    """

    def __init__(
        self,
        pattern: Pattern,
        *,
        initiator: bool,
        prologue: bytes,
        s: X25519PrivateKey,
        e: X25519PrivateKey | None = None,
        rs: bytes = b"",
        psk: bytes = b"",
    ) -> None:
        self.initiator = initiator
        self.rs = rs
        self._re = b""
        self._keys = {"s": s, "e": e or X25519PrivateKey.generate()}
        self._psk = psk
        self._messages = list(pattern.messages)
        self.writes_next = initiator
        self._state = SymmetricState(f"Noise_{pattern.name}_25519_ChaChaPoly_SHA256".encode())
        self._state.mix_hash(prologue)
        if pattern.responder_is_known:
            self._state.mix_hash(rs if initiator else self._public("s"))

    @property
    def finished(self) -> bool:
        return not self._messages

    @property
    def handshake_hash(self) -> bytes:
        return self._state.h

    def write_message(self, payload: bytes = b"") -> bytes:
        message = b""
        for token in self._next_tokens():
            if token == "e":
                message += self._mix_ephemeral(self._public("e"))
            elif token == "s":
                message += self._state.encrypt_and_hash(self._public("s"))
            else:
                self._mix_secret(token)
        return message + self._state.encrypt_and_hash(payload)

    def read_message(self, message: bytes) -> bytes:
        for token in self._next_tokens():
            if token == "e":
                self._re, message = self._mix_ephemeral(message[:DHLEN]), message[DHLEN:]
            elif token == "s":
                size = DHLEN + (TAGLEN if self._state.cipher else 0)
                self.rs, message = self._state.decrypt_and_hash(message[:size]), message[size:]
            else:
                self._mix_secret(token)
        return self._state.decrypt_and_hash(message)

    def split(self) -> tuple[CipherState, CipherState]:
        """This side's ciphers: for sending, then for receiving."""
        first, second = map(CipherState, hkdf(self._state.ck, b"", 2))
        return (first, second) if self.initiator else (second, first)

    def _next_tokens(self) -> tuple[str, ...]:
        self.writes_next = not self.writes_next
        return self._messages.pop(0)

    def _public(self, which: str) -> bytes:
        return self._keys[which].public_key().public_bytes_raw()

    def _mix_ephemeral(self, public: bytes) -> bytes:
        self._state.mix_hash(public)
        if self._psk:
            self._state.mix_key(public)
        return public

    def _mix_secret(self, token: str) -> None:
        if token == "psk":
            self._state.mix_key_and_hash(self._psk)
            return
        # A token names the initiator's key first.
        ours, theirs = (token[0], token[1]) if self.initiator else (token[1], token[0])
        try:
            public = X25519PublicKey.from_public_bytes(self._re if theirs == "e" else self.rs)
            self._state.mix_key(self._keys[ours].exchange(public))
        except ValueError:
            raise ProtocolError("a handshake message holds an invalid key") from None
