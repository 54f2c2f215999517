"""Requests of the right shape with odd values get an answer or a clear refusal, never a bug."""

from enum import EnumType
from types import NoneType
from typing import Literal, get_args, get_origin

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshd import MeshError
from meshd_protocol.methods import METHODS

NAMES = [
    *("call.submit", "call.resume", "call.stop", "call.list", "run.nudge"),
    *("targets", "tag", "unpair", "answer", "audit", "policy.check"),
]
SCALARS = {
    str: st.sampled_from(["local", "info", "local", "a", "", "\0", "\udcff", "@", ",", "x" * 999]),
    int: st.sampled_from([0, 1, -1, 2**63, 2**64 - 1, -(2**63)]),
    float: st.sampled_from([0.0, -1.0, 1e308, float("inf"), float("nan")]),
    bool: st.booleans(),
}
SOMETIMES_VALID = {"peer": "local", "id": "id", "tool": "info"}


def values(declared):
    origin, parts = get_origin(declared), get_args(declared)
    if origin is Literal or isinstance(declared, EnumType):
        return st.sampled_from([*map(str, parts or declared)])
    if origin is list:
        return st.lists(values(parts[0]), max_size=2)
    if origin is dict:
        return st.dictionaries(SCALARS[str], values(parts[1]), max_size=1)
    if NoneType in parts:
        return values(parts[0])
    if not attrs.has(declared):
        return SCALARS.get(declared, st.one_of(*SCALARS.values()))
    required, optional = {}, {}
    for field in attrs.fields(declared):
        valid = [st.just(SOMETIMES_VALID[field.name])] if field.name in SOMETIMES_VALID else []
        group = required if field.default is attrs.NOTHING else optional
        group[field.name] = st.one_of(*valid, values(field.type))
    return st.fixed_dictionaries(required, optional=optional)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=150)
@given(data=st.data())
def test_odd_values_never_hit_a_bug(laptop, name, data):
    try:
        laptop.request(name, data.draw(values(METHODS[name].request)))
    except MeshError as error:
        assert error.code not in ("internal", "no_daemon", "storage"), error
