"""What is left out of a list or a text is always said."""

from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.face.text.cuts import Window, cut


@given(st.text("ab\n", max_size=40), st.integers(1, 6), st.integers(1, 30))
def test_a_text_is_whole_or_says_how_much_follows(text, lines, characters):
    start, rest = cut(text, lines, characters)
    assert text.startswith(start) and len(start) <= characters and start.count("\n") < lines
    assert bool(rest) == (start.rstrip("\n") != text.rstrip("\n"))


def test_a_cut_counts_lines_if_it_ends_with_one():
    assert cut("a\nb\nc\n", 2, 99) == ("a\nb", "1 more line")
    assert cut("aaaa\nbbbb\ncccc", 9, 7) == ("aaaa", "2 more lines")
    assert cut("a" * 1500, 9, 300) == ("a" * 300, "1,200 more characters")


def test_a_window_widens_up_to_the_limit_of_its_query():
    window = Window(50, most=120)
    assert (window.left_out(50), window.left_out(51)) == ("", "50 shown, and there are more.")
    assert window.left_out(51, total=5000) == "50 of 5,000 shown."
    assert window.left_out(102) == window.left_out(51)  # As from two queries, each of them cut.
    while window.can_widen:
        window.shown = window.wider
    assert window.limit == 120 == Window(9999, most=120).limit
