import random
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire import frames
from meshd_protocol.wire.frames import MAX_CHUNK, POSITION, FrameQueue, FrameReader

sizes = st.integers(0, 5000) | st.sampled_from([MAX_CHUNK, MAX_CHUNK + 1, 3 * MAX_CHUNK])


def read(reader, data):
    return [(kind, channel, bytes(payload)) for kind, channel, payload in reader.feed(data)]


def drain(queue):
    return b"".join(iter(queue.take, b""))


def frame(kind, channel, payload=b""):
    return struct.pack("!IBQ", 9 + len(payload), kind, channel) + payload


@given(
    st.lists(st.tuples(st.sampled_from(frames.MESSAGES), st.integers(1, 3), sizes, st.booleans())),
    st.lists(st.integers(0, 20) | st.integers(0, MAX_CHUNK)),
)
def test_each_channel_gets_its_messages_whole_and_in_order(plan, cuts):
    queue, reader, wire, sent, heard = FrameQueue(), FrameReader(2**24), b"", [], []
    for kind, channel, size, takes in plan:
        sent.append((kind, channel, random.Random(len(sent)).randbytes(size)))
        queue.put(*sent[-1])
        wire += queue.take() if takes else b""
    wire += drain(queue)
    for cut in [*cuts, len(wire)]:
        heard += read(reader, wire[:cut])
        wire = wire[cut:]
    assert queue.size == 0
    assert sorted(heard, key=lambda each: each[1]) == sorted(sent, key=lambda each: each[1])


def test_a_cancel_and_a_heartbeat_pass_bulk_data():
    queue = FrameQueue()
    for number in range(32):
        queue.put(frames.DATA, 1, bytes(MAX_CHUNK), POSITION.pack(1, number * MAX_CHUNK))
    queue.put(frames.OPEN, 3, b"cancel")
    queue.put(frames.PING, 0)
    first = read(FrameReader(2**24), drain(queue))[:2]
    assert first == [(frames.OPEN, 3, b"cancel"), (frames.PING, 0, b"")]


@pytest.mark.parametrize("limit", [100, MAX_CHUNK, 2 * MAX_CHUNK + 5])
def test_a_message_past_the_limit_is_reported_and_the_next_one_arrives(limit):
    queue = FrameQueue()
    for size in (limit + 1, limit, 4 * limit, 1):
        queue.put(frames.NOTE, 1, bytes(size))
    kinds = [kind for kind, *_ in read(FrameReader(limit), drain(queue))]
    assert kinds == [frames.OVERSIZED, frames.NOTE] * 2


@pytest.mark.parametrize(
    "data",
    [
        b"\0\0\0\1x",
        b"\xff\xff\xff\xff",
        frame(frames.DATA, 1, b"short"),
        frame(frames.MORE, 1) + frame(frames.MORE, 3),
    ],
)
def test_a_malformed_frame_breaks_the_protocol(data):
    with pytest.raises(ProtocolError):
        read(FrameReader(2**24), data)


@given(st.lists(st.builds(frame, st.integers(0, 12), st.integers(0, 2), st.binary()) | st.binary()))
def test_any_bytes_give_frames_within_the_limit_or_a_protocol_error(pieces):
    with suppress(ProtocolError):
        for kind, _, payload in read(FrameReader(8), b"".join(pieces)):
            assert kind not in frames.MESSAGES or len(payload) <= 8


@given(st.lists(sizes, min_size=1, max_size=4), st.floats(0, 1))
def test_another_reader_can_go_on_from_any_byte(lengths, share):
    queue = FrameQueue()
    for channel, size in enumerate(lengths):
        queue.put(frames.OPEN, channel, random.Random(channel).randbytes(size))
    wire, first = queue.take_all(), FrameReader(2**24)
    cut = round(share * len(wire))
    heard = read(first, wire[:cut]) + read(FrameReader(2**24), first.unfinished() + wire[cut:])
    assert heard == read(FrameReader(2**24), wire) and len(heard) == len(lengths)
