"""Edits and diffs, as logic."""

import re

from hypothesis import assume, given
from hypothesis import strategies as st

from meshd_nodes.diffs import diff
from meshd_nodes.hand.tools.edit_file import edited
from meshd_protocol.tools import EditFile

texts = st.text("ab\n", max_size=12)
mixed = st.lists(st.sampled_from(["a", "\n", "\r\n"]), max_size=8).map("".join)


def edit(text, old, new, **options):
    return edited(text.encode(), EditFile("f", old, new, **options), 2**20)[0].decode()


@given(texts, texts.filter(bool), texts, texts)
def test_a_crlf_file_is_edited_like_its_lf_twin(before, old, new, after):
    text = before + old + after
    assume("\n" in text)
    expected = text.replace(old, new)
    assert edit(text, old, new, all=True) == expected
    assert edit(text.replace("\n", "\r\n"), old, new, all=True) == expected.replace("\n", "\r\n")


@given(texts, texts, texts, texts)
def test_one_bare_line_end_changes_nothing_for_the_other_lines(before, old, new, after):
    old = f"a{old}"
    text = f"{before}{old}{after}-\n".replace("\n", "\r\n")
    assert edit(f"{text}-\n", old, new, all=True) == edit(text, old, new, all=True) + "-\n"


@given(mixed, mixed, mixed, mixed)
def test_mixed_line_ends_stay_even_inside_the_passage(before, left, right, after):
    old = f"{left}X{right}".replace("\r", "")
    text = f"{before}{left}X{right}{after}"
    assert edit(text, old, old.replace("X", "Y")) == text.replace("X", "Y")


def test_a_spelt_out_carriage_return_is_taken_exactly():
    assert edit("a\r\nb\r\n", "\r\n", "\n", all=True) == "a\nb\n"


common = st.sampled_from(["a\n", "b\n", "@@ -1 +1 @@\n", "\r\n"])
lines = st.lists(common | st.integers(0, 12).map("{}\n".format), max_size=20)


@given(lines, lines, lines, st.sampled_from([1, 1, 1, 700]))
def test_a_diff_holds_the_whole_change(start, old, new, times):
    before, after = start + old * times, start + new
    patched, used = [], 0
    shown = diff("".join(before).encode(), "".join(after).encode())
    for line in re.findall(r"[^\n]*\n", shown):
        if hunk := re.match(r"@@ -(\d+)", line):
            first = max(0, int(hunk[1]) - 1)
            patched, used = patched + before[used:first], first
            continue
        if line[0] in " -":
            assert before[used] == line[1:]
            used += 1
        if line[0] in " +":
            patched.append(line[1:])
    assert patched + before[used:] == after
