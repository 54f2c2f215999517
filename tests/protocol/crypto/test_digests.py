import hashlib

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.crypto.digests import approve, digest, is_genuine, summary
from meshd_protocol.crypto.identity import Identity, signed_by
from meshd_protocol.errors import MeshError
from meshd_protocol.messages.runs import Call
from meshd_protocol.wire.codec import canonical, pack, unpack

CALL = Call("id", "run", {"argv": ["ls"], "env": {"B": "2", "A": "1"}})
APPROVER = Identity(bytes(range(64)))
FACTS = {"call_digest": bytes(32), "hand": "hand", "epoch": b"epoch"}

file_names = st.binary(max_size=4).map(lambda name: name.decode(errors="surrogateescape"))
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.binary() | file_names,
    lambda inner: st.lists(inner) | st.dictionaries(file_names, inner),
    max_leaves=10,
)


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [*map(reordered, value)] if isinstance(value, list) else value


@given(values)
def test_the_canonical_form_keeps_the_value_and_ignores_the_order_of_keys(value):
    assert unpack(canonical(value)) == value
    assert canonical(unpack(pack(reordered(value)))) == canonical(value)


def test_the_digest_covers_the_bytes_that_the_specification_gives():
    covered = (
        b"\x97\xacmeshd call 1\xa6caller\xa2id\xa6direct\xa0\xa3run"
        b"\x82\xa4argv\x91\xa2ls\xa3env\x82\xa1A\xa11\xa1B\xa12"
    )
    assert digest("caller", CALL) == hashlib.sha256(covered).digest()


def test_every_part_of_a_call_changes_its_digest():
    calls = [
        CALL,
        *(evolve(CALL, **{part: "model"}) for part in ("id", "tool", "origin", "scope")),
        *(evolve(CALL, args={**CALL.args, key: "x"}) for key in ("cwd", "env", "stdin")),
    ]
    digests = {digest(caller, call) for call in calls for caller in ("one", "other")}
    assert len(digests) == 2 * len(calls)


def test_nesting_stops_at_32_levels():
    value = 0
    for _ in range(32):
        value = [value]
    assert canonical(value) == b"\x91" * 32 + b"\0"
    with pytest.raises(MeshError, match="32 levels"):
        canonical([value])


@pytest.mark.parametrize(
    "change",
    [
        {"allow": False},
        {"by": "auto"},
        {"lasts": 60.0},
        {"via": "web"},
        {"approver": Identity(bytes(64)).id},
        {"approver": "not hexadecimal"},
        {"approver": "00"},
        {"signature": b""},
        {"signature": bytes(64)},
    ],
)
def test_an_altered_approval_is_not_genuine(change):
    approval = approve(APPROVER, **FACTS)
    assert is_genuine(approval, **FACTS)
    assert not is_genuine(evolve(approval, **change), **FACTS)


@pytest.mark.parametrize("fact", FACTS)
def test_an_approval_is_for_one_call_hand_and_epoch(fact):
    assert not is_genuine(approve(APPROVER, **FACTS), **{**FACTS, fact: FACTS[fact] * 2})


def test_a_signature_is_for_one_domain():
    signature = APPROVER.sign("one", 1)
    assert signed_by(APPROVER.id, signature, "one", 1)
    assert not signed_by(APPROVER.id, signature, "other", 1)


@given(st.dictionaries(st.sampled_from(["argv", "command", "path"]), values))
def test_a_summary_is_printable_whatever_the_arguments(args):
    assert summary(Call("id", "run", args)).isprintable()


def test_a_search_by_name_is_not_summarised_as_a_copy():
    assert summary(Call("id", "grep", {"pattern": "a", "names": ["a"], "path": "site"})) == "site"
