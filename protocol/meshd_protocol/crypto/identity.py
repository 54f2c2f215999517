"""A device's keys. Its id is its Ed25519 public key, in hexadecimal."""

from functools import cached_property
from itertools import dropwhile, pairwise

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from meshd_protocol.messages.links import Succession
from meshd_protocol.wire.codec import canonical

SECRET_SIZE = 64
MOST_KEYS = 32  # Their successions must fit into one greeting.
_SUCCESSION = "meshd succession 1"


class Identity:
    """This device's private keys, from `SECRET_SIZE` bytes: one signs, and one opens links.

    Any further bytes are the keys that it had before, the latest first. They are `retired`.
    """

    def __init__(self, secret: bytes) -> None:
        self._signing = SigningKey(secret[:32])
        self.link_key = X25519PrivateKey.from_private_bytes(secret[32:SECRET_SIZE])
        self.id = bytes(self._signing.verify_key).hex()
        earlier = range(SECRET_SIZE, len(secret), SECRET_SIZE)
        self.retired = [Identity(secret[at : at + SECRET_SIZE]) for at in earlier]

    @property
    def public_link_key(self) -> bytes:
        return self.link_key.public_key().public_bytes_raw()

    @cached_property
    def successions(self) -> list[Succession]:
        """The way from its first key to the present one."""
        found = []
        for old, new in pairwise([*reversed(self.retired), self]):
            facts = (old.id, new.id, new.public_link_key)
            by_old, by_new = (each.sign(_SUCCESSION, *facts) for each in (old, new))
            found.append(Succession(*facts, by_old, by_new))
        return found

    def sign(self, domain: str, *facts: object) -> bytes:
        """Sign `facts`. `domain` names the purpose, so that the signature serves no other."""
        return self._signing.sign(canonical([domain, *facts])).signature


def signed_by(device: str, signature: bytes, domain: str, *facts: object) -> bool:
    """Whether the device with the id `device` made `signature` with `Identity.sign`."""
    try:
        VerifyKey(bytes.fromhex(device)).verify(canonical([domain, *facts]), signature)
    except (BadSignatureError, ValueError):
        return False
    return True


def proven_from(device: str, successions: list[Succession]) -> list[Succession]:
    """The successions from the id `device` on. None unless they join up, and all are genuine."""
    rest = [*dropwhile(lambda each: each.old != device, successions[-MOST_KEYS:])]
    genuine = (
        signed_by(signer, signature, _SUCCESSION, each.old, each.new, each.link_key)
        for each in rest
        for signer, signature in ((each.old, each.by_old), (each.new, each.by_new))
    )
    return rest if all(a.new == b.old for a, b in pairwise(rest)) and all(genuine) else []
