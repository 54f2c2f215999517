"""Each of meshd's own parsers as a function of bytes. It may refuse them, and nothing else."""

import copy
from contextlib import suppress
from enum import EnumType
from functools import cache
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import attrs

from meshd_nodes.mesh.transport.addresses import Address
from meshd_protocol import tools
from meshd_protocol.conversation import events
from meshd_protocol.crypto import pairing
from meshd_protocol.crypto.digests import digest, summary
from meshd_protocol.crypto.identity import Identity, signed_by
from meshd_protocol.crypto.noise import XK, XXPSK3, CipherState, HandshakeState
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import MeshError, ProtocolError
from meshd_protocol.messages.admin import Login
from meshd_protocol.messages.approvals import Approval
from meshd_protocol.messages.links import Card, Grant, Hello, Problem
from meshd_protocol.messages.runs import Call
from meshd_protocol.methods import METHODS
from meshd_protocol.wire import frames
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.convert import decode, encode, structure
from meshd_protocol.wire.streams import Receiver

_KEY = bytes(32)
_LIMIT = 64
_KEYS = [Identity(bytes([number]) * 64).link_key for number in range(1, 5)]
_RECORDS = [
    *dict.fromkeys(kind for method in METHODS.values() for kind in (method.request, method.reply)),
    *(Call, Hello, Problem, Approval, Login),
    *(declared[0] for declared in tools.TOOLS.values()),
    *events.EVENTS.values(),
]
_OF_PAIRING = (pairing.Guess, pairing.Challenge, Card)


def _split(data):
    """The first byte is a choice, and the rest the input."""
    return (data[0], data[1:]) if data else (0, b"")


def _pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def _altered(data, mask):
    """An empty mask leaves it whole, so the fuzzer starts from what is valid."""
    size = max(len(data), len(mask))
    flipped = int.from_bytes(data.ljust(size, b"\0")) ^ int.from_bytes(mask.ljust(size, b"\0"))
    return flipped.to_bytes(size)


def fuzz_frames(data):
    """The frames are the same, however the bytes are cut into reads."""

    def read(pieces):
        reader, stream, found = frames.FrameReader(_LIMIT), Receiver(), []
        with suppress(ProtocolError):
            for piece in pieces:
                for kind, channel, payload in reader.feed(piece):
                    assert kind not in frames.MESSAGES or len(payload) <= _LIMIT
                    found.append((kind, channel, bytes(payload)))
                    if kind == frames.DATA:
                        offset = frames.POSITION.unpack_from(payload)[1]
                        stream.receive(offset, payload[frames.POSITION.size :])
                    elif kind == frames.END:
                        stream.end(frames.POSITION.unpack_from(payload)[1])
        return found

    size, data = _split(data)
    assert read([data]) == read(_pieces(data, size + 1))


def fuzz_records(data):
    """Whatever is changed on the way, what comes out is the start of what was sent."""
    size, mask = _split(data)
    sender, receiver = (Records(CipherState(_KEY), CipherState(_KEY)) for _ in range(2))
    sent = [b"one", b"the second", bytes(100)]
    sealed, opened = b"".join(map(sender.seal, sent)), b""
    with suppress(ProtocolError):
        for piece in _pieces(_altered(sealed, mask), size + 1):
            opened += receiver.open(piece)
    assert b"".join(sent).startswith(opened)
    assert _altered(sealed, mask) != sealed or opened == b"".join(sent)


def fuzz_handshakes(data):
    """A handshake in which one message was altered, cut short or replaced never completes."""
    choice, mask = _split(data)
    pattern, victim, how = (XK, XXPSK3)[choice % 2], choice // 2 % 3, choice // 6 % 3
    known = _KEYS[1].public_key().public_bytes_raw() if pattern is XK else b""
    common = {"prologue": b"fuzz", "psk": b"" if pattern is XK else _KEY}
    writer = HandshakeState(pattern, initiator=True, s=_KEYS[0], e=_KEYS[2], rs=known, **common)
    reader = HandshakeState(pattern, initiator=False, s=_KEYS[1], e=_KEYS[3], **common)
    is_whole = True
    try:
        for number in range(3):
            sent = arrives = writer.write_message(b"payload")
            if number == victim:
                arrives = (_altered(sent, mask), sent[: len(mask)], mask)[how]
                is_whole = arrives == sent
            reader.read_message(arrives)
            writer, reader = reader, writer
    except ProtocolError:
        assert not is_whole
    else:
        assert is_whole


@cache
def _exchange():
    return pairing.KeyExchange(pairing.PairingCode(7, "amber-tiger"), offerer=True)


def fuzz_pairing(data):
    choice, data = _split(data)
    text = data.decode(errors="surrogateescape")
    with suppress(MeshError):
        code = pairing.PairingCode.parse(text)
        assert pairing.PairingCode.parse(str(code)) == code
    with suppress(MeshError):
        Address.parse(text)
    with suppress(MeshError, ProtocolError):
        match decode(data, _OF_PAIRING[choice % len(_OF_PAIRING)]):
            case Card(id=id, proof=proof):
                assert not signed_by(id, proof, pairing.CARD_DOMAIN, b"a handshake's hash")
            case pairing.Guess(element=element):
                exchange = copy.copy(_exchange())  # Each is good for one guess.
                exchange._spake = copy.copy(exchange._spake)
                exchange.finish(element)


def fuzz_messages(data):
    """What is accepted can be stored, and read back."""
    choice, data = _split(data)
    kind = _RECORDS[choice % len(_RECORDS)]
    with suppress(MeshError):
        structure(unpack(data), kind, closed=True)
    try:
        record = decode(data, kind)
        if isinstance(record, Call):
            digest("caller", record)
            summary(record).encode()
        stored = encode(record)
    except MeshError:
        return
    assert encode(decode(stored, kind)) == stored


def _example(kind):
    """A plain value that fits a declared type, with every field."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _example(next(part for part in parts if part is not NoneType))
    if origin is Literal or isinstance(kind, EnumType):
        return next(iter(parts or kind))
    if origin in (list, dict):
        return [_example(parts[0])] * 2 if origin is list else {"argv": _example(parts[1])}
    if attrs.has(kind):
        return {each.name: _example(each.type) for each in attrs.fields(attrs.resolve_types(kind))}
    return {str: "a", int: 1, float: 1.5, bool: True, bytes: b"b"}.get(kind, ["any"])


def _examples(kinds):
    return [bytes([number]) + pack(_example(kind)) for number, kind in enumerate(kinds)]


def _some_frames():
    queue = frames.FrameQueue()
    for kind in range(frames.MORE, -1, -1):
        queue.put(kind, 1, position=frames.POSITION.pack(0, 0))
    return b"\3" + queue.take()


def _some_pairing():
    joiner = pairing.KeyExchange(pairing.PairingCode(7, "amber-tiger"), offerer=False)
    card = Card(Identity(bytes(64)).id, "study", 1, bytes(64), Grant())
    guess = b"\0" + encode(pairing.Guess(1, 7, joiner.element))
    return [*_examples(_OF_PAIRING), guess, b"\2" + encode(card), b"\0 7 Amber Tiger", b"\0[::1]:1"]


# Each with the valid inputs to start from.
TARGETS = {
    "frames": (fuzz_frames, lambda: [_some_frames()]),
    "records": (fuzz_records, lambda: [b"\0", b"\xff\0\0\1"]),
    "handshakes": (fuzz_handshakes, lambda: [bytes([choice]) for choice in range(18)]),
    "pairing": (fuzz_pairing, _some_pairing),
    "messages": (fuzz_messages, lambda: _examples(_RECORDS)),
}
