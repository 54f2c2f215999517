import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.crypto.identity import Identity, proven_from
from meshd_protocol.crypto.tokens import Token, is_meant_as_token
from meshd_protocol.errors import MeshError

TOKEN = Token(bytes(range(16)), bytes(range(32)), "0123456789ab", ["10.0.0.2:7420", "[fd00::2]:1"])
TEXT = str(TOKEN)


@pytest.mark.parametrize(
    "saved",
    [
        f"{TEXT}\r\n",
        TEXT.upper(),
        f"{TEXT[:80]}\n  {TEXT[80:]}",
        f'{{"token": "{TEXT}", "uses": 1}}',
        f"# For the shed\nTOKEN='{TEXT}'\n",
    ],
)
def test_a_token_is_read_as_people_save_it(saved):
    assert Token.parse(saved) == TOKEN


@given(st.integers(0, len(TEXT) - 2), st.sampled_from(["", "a", "7", "1", "é", "aa"]))
def test_a_mistyped_token_is_named_as_such_and_not_repeated(at, typed):
    if (text := TEXT[:at] + typed + TEXT[at + 1 :]).endswith(TEXT):
        return
    assert is_meant_as_token(text)
    with pytest.raises(MeshError, match="mistyped") as refusal:
        Token.parse(text)
    assert text[10:30] not in refusal.value.message


def test_a_succession_needs_both_keys_and_no_gap():
    third = Identity(b"c" * 64 + b"b" * 64 + b"a" * 64)
    second, first = third.retired
    chain = third.successions
    assert proven_from(first.id, chain) == chain
    assert proven_from(second.id, chain) == chain[1:]
    assert (chain[-1].new, chain[-1].link_key) == (third.id, third.public_link_key)
    (foreign,) = Identity(b"e" * 64 + b"d" * 64).successions
    for forged in (
        [chain[0], foreign],
        [evolve(chain[0], link_key=foreign.link_key)],
        [evolve(chain[0], by_new=chain[0].by_old)],
        [evolve(foreign, old=first.id)],
    ):
        assert proven_from(first.id, forged) == []
