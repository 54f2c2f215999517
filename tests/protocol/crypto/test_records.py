import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.crypto.noise import CipherState
from meshd_protocol.crypto.records import Records
from meshd_protocol.errors import ProtocolError


def end():
    return Records(CipherState(bytes(32)), CipherState(bytes(32)))


@given(
    st.lists(st.integers(0, 99) | st.sampled_from([65518, 65519, 65520, 131038]), max_size=5),
    st.lists(st.integers(0, 70000) | st.integers(0, 3)),
)
def test_bytes_arrive_whole_however_the_network_cuts_them(sizes, cuts):
    sender, receiver = end(), end()
    messages = [random.Random(size).randbytes(size) for size in sizes]
    wire, heard = b"".join(map(sender.seal, messages)), []
    for cut in [*cuts, len(wire)]:
        heard.append(receiver.open(wire[:cut]))
        wire = wire[cut:]
    assert b"".join(heard) == b"".join(messages)


@given(st.lists(st.integers(0, 3), min_size=1).filter(lambda order: order != [*range(len(order))]))
def test_nothing_is_heard_from_the_first_record_that_is_out_of_order(order):
    sender, receiver, heard = end(), end(), []
    records = [sender.seal(bytes([number])) for number in range(4)]
    with pytest.raises(ProtocolError):
        for number in order:
            heard.append(receiver.open(records[number]))
    in_order = next(place for place, number in enumerate(order) if place != number)
    assert heard == [bytes([number]) for number in range(in_order)]


@given(st.integers(2, 22), st.integers(1, 255))
def test_an_altered_record_is_refused(index, flip):
    record = bytearray(end().seal(b"hello"))
    record[index] ^= flip
    with pytest.raises(ProtocolError):
        end().open(record)
