import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.frames import ACK, DATA, END, MAX_CHUNK
from meshd_protocol.wire.streams import WINDOW, Acknowledger, Receiver, Retained, Sender


class Frames(list):
    """The frames that are on their way. Calling it emits one."""

    def __call__(self, kind, lane, offset, data):
        self.append((kind, lane, offset, bytes(data)))


@given(st.binary(), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 20))))
def test_bytes_that_are_sent_again_arrive_once(stream, steps):
    receiver = Receiver()
    for back, size in [*steps, (0, len(stream))]:
        offset = max(0, receiver.unread.end - back)
        receiver.receive(offset, stream[offset : offset + size])
    receiver.end(len(stream))
    assert receiver.ended
    assert b"".join(receiver.unread.chunks) == stream


@given(st.lists(st.binary(max_size=9)), st.data())
def test_what_is_retained_can_be_read_from_any_offset(chunks, data):
    retained, stream = Retained(), b"".join(chunks)
    for chunk in chunks:
        retained.append(chunk)
    retained.drop_before(start := data.draw(st.integers(0, len(stream))))
    offset, rest = data.draw(st.integers(start, len(stream))), b""
    while chunk := retained.at(offset + len(rest)):
        rest += chunk
    assert (len(retained), rest) == (len(stream) - start, stream[offset:])


def test_the_window_moves_only_as_bytes_are_used():
    receiver = Receiver()
    receiver.receive(0, bytes(WINDOW))
    with pytest.raises(ProtocolError, match="window"):
        receiver.receive(WINDOW, b"x")
    receiver.unread.drop_before(1)
    receiver.receive(WINDOW, b"x")
    assert len(receiver.unread) == WINDOW


def test_a_gap_breaks_the_protocol():
    with pytest.raises(ProtocolError, match="skips"):
        Receiver().receive(1, b"x")
    with pytest.raises(ProtocolError, match="wrong offset"):
        Receiver().end(1)


@given(
    st.binary(max_size=200),
    st.integers(1, 16),
    st.lists(st.sampled_from(["send", "deliver", "read", "hear", "drop"]), max_size=60),
    st.integers(1, 9),
)
def test_a_stream_arrives_whole_in_any_order_of_steps_and_across_dropped_links(
    stream, window, steps, most
):
    """The receiver raises if the sender ever skips a byte or overruns the window."""
    receiver, read = Receiver(window=window), b""
    enough = ["read", "hear", "send", "deliver"] * (2 * len(stream) + 2)
    for step in ["drop", *steps, *enough]:
        if step == "drop":
            forth, back, sender = Frames(), Frames(), None
            acknowledger = Acknowledger(0, start=None, step=max(1, window // 4))
        elif step == "send" and sender:
            sender.send(stream[sender.sent :])
            if sender.sent == len(stream):
                sender.end()
        elif step == "deliver" and forth:
            kind, _, offset, data = forth.pop(0)
            if kind == DATA:
                receiver.receive(offset, data)
            else:
                receiver.end(offset)
        elif step == "read":
            read += receiver.unread.take(most)
            acknowledger.report(back, receiver.unread.start)
        elif step == "hear" and back:
            offset = back.pop(0)[2]
            sender = sender or Sender(forth, 0, offset, window)
            sender.acknowledge(offset)
    assert (read, receiver.ended) == (stream, True)


@given(st.integers(0, 50), st.lists(st.tuples(st.binary(max_size=20), st.integers(0, 200))))
def test_no_ack_moves_the_window_back_or_past_what_was_sent(start, steps):
    sender = Sender(Frames(), 1, start, window=10)
    for data, offset in steps:
        room, before = sender.room, sender.acknowledged
        assert sender.send(data) == min(room, len(data))
        sender.acknowledge(offset)
        assert before <= sender.acknowledged <= sender.sent <= before + 10


def test_a_long_write_is_cut_into_frames_and_ends_once():
    sender = Sender(frames := Frames(), 2, start=5)
    sender.send(bytes(MAX_CHUNK) + b"rest")
    sender.end()
    sender.end()
    assert frames == [
        (DATA, 2, 5, bytes(MAX_CHUNK)),
        (DATA, 2, 5 + MAX_CHUNK, b"rest"),
        (END, 2, 9 + MAX_CHUNK, b""),
    ]


def test_a_gap_wider_than_the_window_is_told_and_the_stream_goes_on():
    sender, receiver = Sender(frames := Frames(), 1, window=10), Receiver(window=10)
    sender.send_chunk(100, b"late")
    assert sender.room == 0
    _, _, offset, data = frames.pop()
    assert [receiver.skip_to(offset), receiver.skip_to(offset - 1)] == [100, 0]
    receiver.receive(offset, data)
    assert receiver.unread.pop() == b"late"
    sender.acknowledge(receiver.unread.start)
    assert sender.room == 10


def test_an_ack_waits_for_a_whole_step_unless_it_is_wanted_at_once():
    acknowledger, frames = Acknowledger(1, step=4), Frames()
    for used, at_once in [(3, False), (4, False), (4, True), (5, True), (8, False), (9, False)]:
        acknowledger.report(frames, used, at_once=at_once)
    assert frames == [(ACK, 1, 4, b""), (ACK, 1, 5, b""), (ACK, 1, 9, b"")]
