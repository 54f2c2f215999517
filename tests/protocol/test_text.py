from hypothesis import given
from hypothesis import strategies as st

from meshd_protocol.text import printable


@given(st.text("a\\é\n\t\r\x1b\u202e\u00a0") | st.text(), st.sampled_from(["", "\n\t", "\u00a0a"]))
def test_each_invisible_character_is_spelt_out_unless_it_is_kept(text, keep):
    shown = (c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
    assert printable(text, keep) == "".join(shown)
