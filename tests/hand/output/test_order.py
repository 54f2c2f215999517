"""A late reader gets stdout and stderr in the order in which they came."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd import Output
from meshd_nodes.hand.output.order import Order
from meshd_protocol.wire.streams import STDERR, STDOUT
from tests.devices import eventually


def noted(lanes):
    """The order of single bytes on these lanes, as it is after being stored, and the sizes."""
    order, sizes = Order(), [0, 0]
    for lane in lanes:
        sizes[lane == STDERR] += 1
        if lane == STDERR:
            order.note_stderr(*sizes)
    return Order(order.pack()), sizes


def replay(order, sent, ends):
    lanes = []
    while due := order.next(sent, ends):
        lane, end = due
        assert end > sent[lane == STDERR]
        lanes += [lane] * (end - sent[lane == STDERR])
        sent[lane == STDERR] = end
    return lanes


@given(st.lists(st.sampled_from([STDOUT, STDERR])), st.integers(0, 20), st.integers(0, 40))
def test_any_part_is_replayed_as_it_came(lanes, start, end):
    sent, ends = noted(lanes[:start])[1], noted(lanes[:end])[1]
    assert replay(noted(lanes)[0], sent, ends) == lanes[start:end]


@given(st.binary(), st.integers(0, 99), st.integers(0, 99))
def test_a_damaged_or_missing_order_loses_no_byte(packed, out, err):
    assert sorted(replay(Order(packed), [0, 0], [out, err])) == [STDOUT] * out + [STDERR] * err


def test_endless_changes_take_bounded_room_and_the_latest_stay_exact():
    lanes = [STDOUT, STDERR] * 50_000
    order, sizes = noted(lanes)
    assert len(order.pack()) <= 256 * 1024
    assert replay(order, [0, 0], sizes)[-16_000:] == lanes[-16_000:]


def test_the_order_outlasts_the_run_a_restart_and_a_crash(new_device):
    box = new_device("box")
    steps = ["echo a", "echo b >&2", "seq 30000", "echo d >&2", "echo e"]
    line = "".join(f"{step}; read go; " for step in steps)

    def late(id):
        with box.connect() as mesh:
            run = mesh.follow(id, "local", holds=False, until="now")
            pieces = [each for each in run if isinstance(each, Output)]
        return [b"".join(p.data for p in same)[-2:] for _, same in groupby(pieces, lambda p: p[0])]

    expected = [b"a\n", b"b\n", b"0\n", b"d\n", b"e\n"]
    for id, last in (("ended", "true"), ("live", "sleep 600")):
        with box.connect() as mesh:
            args = {"command": line + last}
            run = mesh.start("local", "run", args, id=id, feeds=True, piped=False)
            for end in expected:  # Each step waits until the last has been read.
                next(each for each in run if isinstance(each, Output) and each.data.endswith(end))
                run.write(b"\n")
            if id == "ended":
                run.wait()
    eventually(lambda: late("live") == expected)
    box.cli("restart", check=True)
    assert late("ended") == late("live") == expected
    box.kill()
    box.up()
    assert late("live") == expected


@pytest.mark.parametrize("start", ["", "sleep 0.02; "], ids=["quick", "later"])
@pytest.mark.parametrize("line", ["echo a; echo b >&2", "echo a >&2; echo b"])
def test_a_line_just_after_one_on_the_other_stream_comes_after_it(laptop, study, start, line):
    with laptop.connect() as mesh:
        for _ in range(5):
            run = mesh.start("study", "run", {"command": f"{start}{line}; {start}"})
            assert b"".join(e.data for e in run if isinstance(e, Output)).split() == [b"a", b"b"]
