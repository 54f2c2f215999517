"""A device written from spec/wire.md with other libraries, and none of meshd's code."""

import hashlib
import hmac
import socket
import struct
from contextlib import contextmanager

import pytest
from msgpack import packb, unpackb
from nacl.signing import SigningKey, VerifyKey
from noise.connection import Keypair, NoiseConnection
from spake2 import SPAKE2_A

IDENTITY, LINK_KEY = SigningKey(bytes(range(32))), bytes(range(32, 64))
ID = bytes(IDENTITY.verify_key).hex()
OPEN, REPLY, ERROR, DATA = 1, 3, 4, 6


def sign(*facts):
    return IDENTITY.sign(packb(facts)).signature


@contextmanager
def dial(device, preamble):
    address = ("127.0.0.1", device.port)
    with socket.create_connection(address, 60) as tcp, tcp.makefile("rb") as stream:
        tcp.sendall(preamble)
        yield (
            lambda message: tcp.sendall(len(message).to_bytes(2) + message),
            lambda: stream.read(int.from_bytes(stream.read(2))),
        )


def initiator(pattern, prologue):
    noise = NoiseConnection.from_name(b"Noise_%s_25519_ChaChaPoly_SHA256" % pattern)
    noise.set_as_initiator()
    noise.set_prologue(prologue)
    noise.set_keypair_from_private_bytes(Keypair.STATIC, LINK_KEY)
    return noise


@pytest.fixture(scope="module")
def hand(module_device):
    """A real daemon that has paired with us, and its link key."""
    device = module_device("study")
    with device.connect() as mesh, dial(device, b"meshd/P") as (send, receive):
        offer = mesh.open("pair", {"grant": {"access": "admin"}})
        code = next(mesh.events([offer]))[1]["code"]
        spake = SPAKE2_A(code.encode(), idA=b"meshd joiner", idB=b"meshd offerer")
        number, element = int(code.split("-")[0]), spake.start()
        send(packb({"version": 1, "number": number, "element": element}))
        challenge = unpackb(receive())
        key = spake.finish(challenge["element"])
        transcript = packb(["meshd pairing 1", number, element, challenge["element"]])
        assert challenge["confirmation"] == hmac.digest(key, b"offerer" + transcript, "sha256")
        send(hmac.digest(key, b"joiner" + transcript, "sha256"))
        noise = initiator(b"XXpsk3", transcript)
        noise.set_psks(hmac.digest(key, b"psk" + transcript, "sha256"))
        noise.start_handshake()
        send(noise.write_message())
        noise.read_message(receive())
        link_key = noise.noise_protocol.handshake_state.rs.public_bytes
        send(noise.write_message())
        card, hashed = unpackb(noise.decrypt(receive())), noise.get_handshake_hash()
        VerifyKey(bytes.fromhex(device.id)).verify(
            packb(["meshd card 1", hashed, False]), card["proof"]
        )
        with socket.socket() as unused:  # Bound and not listening, so its dials are refused.
            unused.bind(("127.0.0.1", 0))
            proof, port = sign("meshd card 1", hashed, True), unused.getsockname()[1]
            send(
                noise.encrypt(
                    packb({"id": ID, "name": "other", "port": port, "proof": proof, "gives": {}})
                )
            )
            assert noise.decrypt(receive()) == b""
            yield device, link_key


@contextmanager
def link(hand, version=1):
    """Yields the daemon's Hello, and a function that gives the frames that answer a request."""
    device, link_key = hand
    with dial(device, b"meshd/L") as (send, receive):
        noise = initiator(b"XK", b"meshd/L")
        noise.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, link_key)
        noise.start_handshake()
        send(noise.write_message())
        noise.read_message(receive())
        send(noise.write_message(packb({"version": version, "newer": "ignored"})))

        def ask(channel, method, request):
            payload = packb([method, request], unicode_errors="surrogateescape")
            stream, heard = b"", {}
            send(noise.encrypt(struct.pack("!IBQ", 9 + len(payload), OPEN, channel) + payload))
            while not heard.keys() & {REPLY, ERROR}:
                stream += noise.decrypt(receive())
                while len(stream) >= (end := 4 + int.from_bytes(stream[:4])):
                    heard[stream[4]], stream = stream[13:end], stream[end:]
            return heard

        yield unpackb(noise.decrypt(receive())), ask


def attach(epoch, id, word, origin="direct"):
    call = {"id": id, "tool": "run", "args": {"argv": ["echo", word]}, "origin": origin}
    return {"id": id, "epoch": epoch, "watch": {"offsets": [0, 0]}, "call": call}


def test_it_pairs_links_and_runs_a_call(hand):
    with link(hand) as (hello, ask):
        heard = ask(1, "run.attach", attach(hello["epoch"], "first", "hello"))
        other = ask(3, "run.attach", attach(hello["epoch"], "first", "other"))
    assert heard[DATA] == struct.pack("!BQ", 1, 0) + b"hello\n"
    assert unpackb(heard[REPLY]) == {"state": "succeeded", "exit_code": 0, "sizes": [6, 0]}
    assert unpackb(other[ERROR])["code"] == "conflict"


def test_it_signs_an_approval(hand):
    with link(hand) as (hello, ask):
        request = attach(epoch := hello["epoch"], "asks", "yes", "model")
        waiting = ask(1, "run.attach", request | {"watch": {"until": "start"}})
        facts = ["meshd call 1", ID, "asks", "model", "", "run", request["call"]["args"]]
        digest = hashlib.sha256(packb(facts)).digest()
        signature = sign("meshd approval 1", digest, hand[0].id, epoch, False, "person", 0.0, "")
        denial = {"approver": ID, "signature": signature, "allow": False}
        assert REPLY in ask(3, "approval.decide", {"caller": ID, "id": "asks", "approval": denial})
        ended = ask(5, "run.attach", request)
    assert [unpackb(each[REPLY])["state"] for each in (waiting, ended)] == ["waiting", "rejected"]


def test_a_call_from_another_epoch_is_lost_and_one_behind_its_cancel_never_starts(hand):
    with link(hand) as (hello, ask):
        old = ask(1, "run.attach", attach(bytes(16), "old", "ran"))
        ask(3, "run.cancel", {"id": "late", "epoch": hello["epoch"]})
        late = ask(5, "run.attach", attach(hello["epoch"], "late", "ran"))
    assert [unpackb(each[REPLY])["state"] for each in (old, late)] == ["lost", "cancelled"]
    assert DATA not in old | late


@pytest.mark.parametrize("method", ["status", "grant", "call.submit", "policy.add", "down"])
def test_local_methods_are_closed_to_a_peer(hand, method):
    with link(hand) as (_, ask):
        assert unpackb(ask(1, method, {})[ERROR])["code"] == "denied"


def test_another_major_version_is_refused_by_name(hand):
    with link(hand, version=2) as (hello, _):
        assert hello["refusal"]["code"] == "version"
        assert "version 2" in hello["refusal"]["message"]


def test_a_name_that_the_journal_cannot_hold_is_refused(hand):
    with link(hand) as (hello, ask):
        request = attach(hello["epoch"], "unnamed", "ran")
        request["call"]["tool"] = "\udcff"
        approval = {"approver": ID, "signature": b"", "via": "\udcff"}
        decision = {"caller": ID, "id": "unnamed", "approval": approval}
        assert unpackb(ask(3, "approval.decide", decision)[ERROR])["code"] == "invalid"
        assert unpackb(ask(1, "run.attach", request)[ERROR])["code"] == "invalid"
