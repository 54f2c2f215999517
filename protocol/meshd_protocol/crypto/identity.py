"""A device's keys. Its id is its Ed25519 public key, in hexadecimal."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from meshd_protocol.wire.codec import canonical

SECRET_SIZE = 64


class Identity:
    """This device's private keys, from `SECRET_SIZE` bytes: one signs, and one opens links."""

    def __init__(self, secret: bytes) -> None:
        self._signing = SigningKey(secret[:32])
        self.link_key = X25519PrivateKey.from_private_bytes(secret[32:])
        self.id = bytes(self._signing.verify_key).hex()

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
