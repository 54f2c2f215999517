"""A program's output, as a terminal would leave it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshd_nodes.face.text.log import LINES_KEPT, Log
from meshd_nodes.face.web.log_view import log_view
from meshd_protocol.text import prose

PIECES = st.lists(
    st.sampled_from(
        [*"\x1b\x1b[];\\\r\n\b\x07\t\x9b\u202e0129ABCDEFGHJKmP<&é", "\x1b[", "\x1b]8;;", "\x1b[31m"]
    ),
    max_size=60,
).map("".join)


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("a\r\nb\r\r\n", "a\nb"),
        ("".join(f"\r{n}%" for n in range(101)) + "\ndone", "100%\ndone"),
        ("50%\r", "50%"),
        ("longer\rab", "abnger"),
        ("longer\r\x1b[Kab", "ab"),
        ("longer\x1b[2K\x1b[Gab", "ab"),
        ("wait |\b/\b-", "wait -"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\nend", "a 2\nb 2\nend"),
        ("a\nb\nc\x1b[F\x1b[Jd", "a\nd"),
        ("\x1b]0;title\x07\x1b]52;c;eA==\x1b\\\x1b[6n\x1b[?25l\x1b(B\x1bP+q\x1b\\\x07a", "a"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("kept\x1b[2J\x1b[3J\x1bc\x1b[Hnew", "kept\nnew"),
        ("\x1b]never ended\nnext", "never ended\nnext"),
        ("\u202ea\x9b\x00", r"\u202ea\x9b\x00"),
        (f"\x1b[{'9' * 5000}ma\x1b[999999999Cb", f"{'a':200}b"),
    ],
    ids=range(15),
)
def test_it_reads_as_on_a_terminal(printed, shown):
    assert Log(printed).text().plain == shown


def test_colours_outlast_lines_and_redraws_and_hide_nothing():
    log = Log("\x1b[1;31mold\rred\nstill\x1b[m \x1b[38;2;0;200;0mgreen\x1b[0;8;44;34mseen\x1b[m")
    log.feed("<b>", stderr=True)
    assert (
        '<span class="bold ink1">red</span>\n<span class="bold ink1">still</span> '
        '<span class="ink2">green</span><span class="marked ink4">seen</span>'
        '<span class="stderr">&lt;b&gt;</span>'
    ) in log_view(log)
    assert not any(span.style.conceal or span.style.bgcolor for span in log.text().spans)


@pytest.mark.parametrize("text", ["line\n" * 3000, "line\n" * 90_000, "x" * 10**6], ids=range(3))
def test_only_the_end_of_a_long_log_is_kept_and_it_says_so(text):
    log = Log(text + "end")
    shown = log.text().plain
    assert shown.endswith("end") and len(shown) < 300_000 and shown.count("\n") <= LINES_KEPT
    assert "left out" in log_view(log) and "left out" not in log_view("short")


@given(PIECES, PIECES)
def test_nothing_gets_through_to_the_screen_wherever_the_output_is_split(first, second):
    log = Log(first)
    log.feed(second)
    shown = log.text().plain
    assert shown == prose(shown) and "\r" not in shown
    assert [*log.stretches()] == [*Log(first + second).stretches()]
