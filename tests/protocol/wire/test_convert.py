import tracemalloc
from contextlib import suppress
from datetime import date

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.crypto.pairing import Challenge, Guess
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.links import Grant, Hello, Problem
from meshd_protocol.messages.runs import Status, Watch
from meshd_protocol.methods import METHODS
from meshd_protocol.states import State
from meshd_protocol.tools import Run
from meshd_protocol.wire.codec import pack, unpack
from meshd_protocol.wire.convert import ShapeError, structure, unstructure

RECORDS = [Hello, Guess, Challenge, *(method.request for method in METHODS.values())]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("record", "value", "location", "message"),
    [
        (Grant, {"approver": "false"}, ("approver",), "'approver' must be true or false, not text"),
        (Hello, {"version": 1, "epoch": 10**8}, ("epoch",), "must be bytes, not a whole number"),
        (Hello, {"version": True}, ("version",), "must be a whole number, not true or false"),
        (Hello, {"version": None}, ("version",), "not empty"),
        (Hello, {"version": date(2020, 1, 1)}, ("version",), "not a date"),
        (Hello, {}, ("version",), "'version' is missing"),
        (Hello, [], (), "must be a table"),
        (
            Hello,
            {"version": 1, "refusal": {"code": 1, "message": ""}},
            ("refusal", "code"),
            "must be text",
        ),
        (Grant, {"share": "folder"}, ("share",), "must be a list, not text"),
        (Grant, {"share": ["a", 2]}, ("share", 1), "'share' must be text"),
        (Grant, {"access": "admn"}, ("access",), "Did you mean 'admin'?"),
        (Status, {"state": "runing"}, ("state",), "Did you mean 'running'?"),
        (Run, {"argv": ["a"], "env": {"A": 1}}, ("env", "A"), "'A' must be text"),
        (Run, {"argv": ["a"], "env": {b"A": "1"}}, ("env", b"A"), "must be text, not bytes"),
        (Watch, {"offsets": [-1, 0]}, ("offsets",), "must be two offsets"),
    ],
)
def test_nothing_is_coerced_and_the_refusal_says_where(record, value, location, message):
    with pytest.raises(ShapeError) as refusal:
        structure(value, record)
    assert message in refusal.value.message
    assert refusal.value.location == location


def test_unknown_keys_are_ignored_unless_the_record_is_closed():
    assert structure({"code": "a", "message": "b", "new": 1}, Problem) == Problem("a", "b")
    with pytest.raises(ShapeError, match=r"Unknown key 'mesage'\. Did you mean 'message'"):
        structure({"code": "a", "mesage": "b"}, Problem, closed=True)


@pytest.mark.parametrize(
    "args", [{"argv": [0] * 20_000}, {"env": dict.fromkeys(map(str, range(20_000)), 0)}]
)
def test_many_wrong_items_cost_no_more_than_one(args):
    structure({"argv": ["first use"], "env": {"compiles": "the hooks"}}, Run)
    tracemalloc.start()
    try:
        with pytest.raises(ShapeError):
            structure(args, Run)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@given(
    st.builds(
        Status,
        st.sampled_from(State),
        exit_code=st.none() | st.integers(0, 255),
        error=st.none() | st.builds(Problem, st.text(), st.text()),
        sizes=st.lists(st.integers(0, 2**63 - 1)),
        stale=st.booleans(),
    )
)
def test_a_record_survives_the_wire(status):
    assert structure(unpack(pack(unstructure(status))), Status) == status


@given(st.sampled_from(RECORDS), st.data())
def test_any_values_give_a_record_or_a_shape_error(record, data):
    fields = dict.fromkeys(attrs.fields_dict(record), values)
    with suppress(ShapeError):
        assert (
            type(structure(data.draw(st.fixed_dictionaries({}, optional=fields)), record)) is record
        )


@given(st.binary() | st.sampled_from([b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\x81\x90\0"]))
def test_any_bytes_give_a_record_or_a_mesh_error(data):
    with suppress(MeshError):
        assert type(structure(unpack(data), Guess)) is Guess
