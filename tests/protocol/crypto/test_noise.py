import json

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from noise.connection import Keypair, NoiseConnection

from meshd_protocol.crypto.noise import XK, XXPSK3, HandshakeState
from meshd_protocol.errors import ProtocolError
from tests.devices import ROOT

VECTORS = ROOT.parent / "shared" / "noise-vectors.json"
PSK = bytes(range(32))
both_patterns = pytest.mark.parametrize("pattern", [XK, XXPSK3], ids=lambda each: each.name)


def protocol_name(pattern):
    return f"Noise_{pattern.name}_25519_ChaChaPoly_SHA256"


def public(key):
    return key.public_key().public_bytes_raw()


def two_ends(pattern, **responder_differs):
    key = X25519PrivateKey.generate()
    common = {"prologue": b"prologue", "psk": PSK if pattern is XXPSK3 else b""}
    known = public(key) if pattern is XK else b""
    return (
        HandshakeState(pattern, initiator=True, s=X25519PrivateKey.generate(), rs=known, **common),
        HandshakeState(pattern, initiator=False, **{"s": key, **common, **responder_differs}),
    )


def shake(writer, reader, on_the_way=lambda number, message: message):
    for number in range(3):
        reader.read_message(on_the_way(number, writer.write_message()))
        writer, reader = reader, writer


@pytest.mark.skipif(not VECTORS.exists(), reason=f"the published vectors are not at {VECTORS}")
@both_patterns
def test_the_published_vectors_pass(pattern):
    vectors = json.loads(VECTORS.read_text())["vectors"]
    (vector,) = (each for each in vectors if each["protocol_name"] == protocol_name(pattern))
    ends = [
        HandshakeState(
            pattern,
            initiator=side == "init",
            prologue=bytes.fromhex(vector[f"{side}_prologue"]),
            s=X25519PrivateKey.from_private_bytes(bytes.fromhex(vector[f"{side}_static"])),
            e=X25519PrivateKey.from_private_bytes(bytes.fromhex(vector[f"{side}_ephemeral"])),
            rs=bytes.fromhex(vector.get(f"{side}_remote_static", "")),
            psk=bytes.fromhex("".join(vector.get(f"{side}_psks", []))),
        )
        for side in ("init", "resp")
    ]
    messages = [
        (number % 2, bytes.fromhex(each["payload"]), bytes.fromhex(each["ciphertext"]))
        for number, each in enumerate(vector["messages"])
    ]
    for sender, payload, ciphertext in messages[:3]:
        assert ends[sender].write_message(payload) == ciphertext
        assert ends[1 - sender].read_message(ciphertext) == payload
    assert {end.handshake_hash.hex() for end in ends} == {vector["handshake_hash"]}
    ciphers = [end.split() for end in ends]
    assert messages[3:]
    for sender, payload, ciphertext in messages[3:]:
        assert ciphers[sender][0].encrypt_with_ad(b"", payload) == ciphertext
        assert ciphers[1 - sender][1].decrypt_with_ad(b"", ciphertext) == payload


@both_patterns
@pytest.mark.parametrize("we_start", [True, False])
@pytest.mark.filterwarnings("ignore:One of ephemeral keypairs")
def test_it_interoperates_with_noiseprotocol(pattern, we_start):
    our_key, their_key = X25519PrivateKey.generate(), X25519PrivateKey.generate()
    theirs = NoiseConnection.from_name(protocol_name(pattern).encode())
    (theirs.set_as_responder if we_start else theirs.set_as_initiator)()
    theirs.set_prologue(b"prologue")
    theirs.set_keypair_from_private_bytes(Keypair.STATIC, their_key.private_bytes_raw())
    if pattern is XXPSK3:
        theirs.set_psks(PSK)
    elif not we_start:
        theirs.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, public(our_key))
    theirs.start_handshake()
    ours = HandshakeState(
        pattern,
        initiator=we_start,
        prologue=b"prologue",
        s=our_key,
        rs=public(their_key) if pattern is XK and we_start else b"",
        psk=PSK if pattern is XXPSK3 else b"",
    )
    while not ours.finished:
        writer, reader = (ours, theirs) if ours.writes_next else (theirs, ours)
        assert reader.read_message(bytes(writer.write_message(b"payload"))) == b"payload"
    assert (ours.handshake_hash, ours.rs) == (theirs.get_handshake_hash(), public(their_key))
    sending, receiving = ours.split()
    for message in (b"", b"second", bytes(65519)):
        assert theirs.decrypt(sending.encrypt_with_ad(b"", message)) == message
        assert receiving.decrypt_with_ad(b"", theirs.encrypt(message)) == message


@both_patterns
@given(st.integers(0, 2), st.integers(0, 47), st.integers(0, 255))
def test_an_altered_or_shortened_message_fails_the_handshake(pattern, which, index, flip):
    def spoil(number, message):
        if number != which:
            return message
        rest = bytes([message[index] ^ flip]) + message[index + 1 :] if flip else b""
        return message[:index] + rest

    with pytest.raises(ProtocolError):
        shake(*two_ends(pattern), spoil)


@pytest.mark.parametrize(
    ("pattern", "differs"),
    [
        (XK, {"s": X25519PrivateKey.generate()}),
        (XK, {"prologue": b"another"}),
        (XXPSK3, {"psk": bytes(32)}),
    ],
)
def test_another_key_or_prologue_fails_the_handshake(pattern, differs):
    with pytest.raises(ProtocolError):
        shake(*two_ends(pattern, **differs))


def test_a_key_of_low_order_is_refused():
    with pytest.raises(ProtocolError, match="invalid key"):
        two_ends(XK)[1].read_message(bytes(48))
