"""Pairing codes, and the SPAKE2 exchange that turns one into a key."""

import hmac
import re
import secrets
from collections.abc import Collection
from typing import Final, NamedTuple, Self

from attrs import frozen

from meshd_protocol.crypto.words import WORDS
from meshd_protocol.errors import Code, MeshError, ProtocolError
from meshd_protocol.messages.links import Problem
from meshd_protocol.wire.codec import canonical

ATTEMPTS: Final = 3
CARD_DOMAIN: Final = "meshd card 1"


class PairingCode(NamedTuple):
    """What one person reads from a device and types on another, such as `7-amber-tiger`."""

    number: int  # Selects the offer, and is public.
    words: str  # The password.

    @classmethod
    def draw(cls, taken: Collection[int]) -> Self:
        """A random code whose number is not among those `taken`."""
        free = [number for number in range(1, len(taken) + 100) if number not in taken]
        return cls(secrets.choice(free), f"{secrets.choice(WORDS)}-{secrets.choice(WORDS)}")

    @classmethod
    def parse(cls, typed: str) -> Self:
        """Read a code, whatever its case and separators. Raises `bad_code` if it is not one."""
        parts = re.findall(r"[0-9]{1,6}|[^\W\d_]+", typed.lower())
        if len(parts) != 3 or not parts[0].isdecimal():
            raise MeshError(
                Code.BAD_CODE,
                "That is not a pairing code. A code is a number and two words, such as "
                "7-amber-tiger, and `meshd pair` on the other device shows one.",
            )
        return cls(int(parts[0]), "-".join(parts[1:]))

    def __str__(self) -> str:
        return f"{self.number}-{self.words}"


@frozen
class Guess:
    """The first message of a pairing, from the device on which the code is typed."""

    version: int
    number: int
    element: bytes


@frozen
class Challenge:
    """The answer to a `Guess`, from the device that shows the code: its proof, or a refusal."""

    element: bytes = b""
    confirmation: bytes = b""
    attempts_left: int = 0
    refusal: Problem | None = None


class Keys(NamedTuple):
    """What SPAKE2 yields: each side's proof of the code, and the inputs of the Noise handshake."""

    offerer_confirmation: bytes
    joiner_confirmation: bytes
    psk: bytes
    prologue: bytes


class KeyExchange:
    """One side of SPAKE2. Each is good for one guess at the code."""

    def __init__(self, code: PairingCode, *, offerer: bool) -> None:
        from spake2 import SPAKE2_A, SPAKE2_B  # Most daemons never pair while they run.

        side = SPAKE2_B if offerer else SPAKE2_A
        self._spake = side(str(code).encode(), idA=b"meshd joiner", idB=b"meshd offerer")
        self._number = code.number
        self._offerer = offerer
        self.element: bytes = self._spake.start()

    def finish(self, theirs: bytes) -> Keys:
        """The keys for the other side's element. They match theirs only if the codes did."""
        try:
            key = self._spake.finish(theirs)
        except Exception as error:  # spake2 rejects bad elements with many types, asserts too.
            raise ProtocolError("the pairing message is not valid") from error
        elements = (theirs, self.element) if self._offerer else (self.element, theirs)
        transcript = canonical(["meshd pairing 1", self._number, *elements])
        offerer, joiner, psk = (
            hmac.digest(key, label + transcript, "sha256")
            for label in (b"offerer", b"joiner", b"psk")
        )
        return Keys(offerer, joiner, psk, transcript)
