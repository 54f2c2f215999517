import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.crypto.pairing import KeyExchange, PairingCode
from meshd_protocol.crypto.words import WORDS
from meshd_protocol.errors import MeshError, ProtocolError

CODE = PairingCode(7, "amber-tiger")


def keys(typed):
    offerer, joiner = KeyExchange(CODE, offerer=True), KeyExchange(typed, offerer=False)
    return offerer.finish(joiner.element), joiner.finish(offerer.element)


def test_two_words_give_at_least_20_bits():
    assert len(set(WORDS)) == len(WORDS) >= 2**10
    assert all(re.fullmatch("[a-z]+", word) for word in WORDS)


@given(st.sets(st.integers(1, 150), max_size=150))
def test_a_drawn_code_has_a_free_number_and_reads_back(taken):
    code = PairingCode.draw(taken)
    assert code.number not in taken
    assert PairingCode.parse(str(code)) == code


@given(
    st.lists(st.text(" -_.\t\n\N{EN DASH}\N{NO-BREAK SPACE}", min_size=1), min_size=4, max_size=4),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_case_spaces_and_dashes_do_not_matter(gaps, case):
    assert PairingCode.parse(case("{}7{}amber{}tiger{}".format(*gaps))) == CODE


@pytest.mark.parametrize("typed", ["", "7", "7-amber", "amber-tiger-7", "7-a-b-c", "9" * 5000])
def test_what_is_not_a_code_is_refused_with_an_example(typed):
    with pytest.raises(MeshError, match="such as 7-amber-tiger"):
        PairingCode.parse(typed)


@given(st.text())
def test_any_text_gives_a_code_or_a_clear_error(typed):
    with suppress(MeshError):
        assert PairingCode.parse(typed).number < 10**6


def test_the_right_code_gives_both_sides_the_same_fresh_keys():
    offerer, joiner = keys(CODE)
    assert offerer == joiner
    assert len({*offerer, *keys(CODE)[0]}) == 8


@pytest.mark.parametrize("typed", [PairingCode(7, "amber-zebra"), PairingCode(8, "amber-tiger")])
def test_a_wrong_code_shares_no_key(typed):
    offerer, joiner = keys(typed)
    assert not set(offerer[:3]) & set(joiner[:3])


@pytest.mark.parametrize("element", [b"", b"A", b"A" + bytes(32), b"A\1" + bytes(31), None])
def test_an_invalid_or_reflected_element_is_refused(element):
    offerer = KeyExchange(CODE, offerer=True)
    with pytest.raises(ProtocolError):
        offerer.finish(b"A" + offerer.element[1:] if element is None else element)
