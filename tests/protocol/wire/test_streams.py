import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.errors import ProtocolError
from meshd_protocol.wire.streams import WINDOW, Receiver, Retained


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
